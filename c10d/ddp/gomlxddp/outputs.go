package gomlxddp

import (
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
)

// outputs holds the variables through which gradients leave the trainer's graph, whose results an
// optimiser cannot add to. Between steps each has a scalar in place of its value, which is kept here, so
// that they add next to nothing to a checkpoint that GoMLX writes.
type outputs map[*model.Variable]*tensors.Tensor

// set makes the variable at path receive node whenever node's graph runs.
func (o outputs) set(store *model.Store, path string, node *graph.Node) *model.Variable {
	v := store.VariableWithNodeValue(path, node).SetTrainable(false)
	o[v] = nil
	return v
}

func (o outputs) attach() error {
	for v, value := range o {
		if value != nil {
			o[v] = nil
			if err := v.SetValue(value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o outputs) detach() error {
	for v, value := range o {
		if value != nil {
			continue
		}
		if v.HasValue() {
			o[v] = v.MustValue()
		} else { // A call that failed has consumed it.
			o[v] = tensors.FromShape(v.Shape())
		}
		if err := v.SetValuePreservingOld(tensors.FromScalar(false)); err != nil {
			return err
		}
	}
	return nil
}

// close frees the values that are kept here. The garbage collector does not see how full a GPU is.
func (o outputs) close() {
	for _, value := range o {
		if value != nil {
			release(value)
		}
	}
	clear(o)
}
