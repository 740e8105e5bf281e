package gomlxddp

import (
	"slices"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
)

// buffers holds the variables that the forward pass changes, such as the running mean of a batch norm. They
// change before the step's collectives, so their values are saved until the update has been applied.
type buffers struct {
	variables []*model.Variable // sorted by path
	saved     map[*model.Variable]*tensors.Tensor
}

func (b *buffers) add(d *device, variables []*model.Variable) error {
	b.variables = append(b.variables, variables...)
	slices.SortFunc(b.variables, byPath)
	b.variables = slices.Compact(b.variables)
	return b.save(d)
}

// save copies the values that have not been saved since the last update, on the device.
func (b *buffers) save(d *device) error {
	unsaved := slices.DeleteFunc(slices.Clone(b.variables), func(v *model.Variable) bool { return b.saved[v] != nil })
	if len(unsaved) == 0 {
		return nil
	}
	copies, err := d.call("copy", func(_ *graph.Graph, values []*graph.Node) (copies []*graph.Node) {
		for _, value := range values {
			copies = append(copies, graph.Identity(value))
		}
		return copies
	}, valuesOf(unsaved))
	if err != nil {
		return err
	}
	if b.saved == nil {
		b.saved = map[*model.Variable]*tensors.Tensor{}
	}
	for i, v := range unsaved {
		b.saved[v] = copies[i]
	}
	return nil
}

func (b *buffers) commit() {
	for _, value := range b.saved {
		release(value)
	}
	clear(b.saved)
}

func (b *buffers) restore() error {
	for v, value := range b.saved {
		delete(b.saved, v)
		if err := v.SetValue(value); err != nil {
			return err
		}
	}
	return nil
}
