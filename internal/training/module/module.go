// Package module checks the tensors of a model, and compares them between ranks, for ddp, optim and fsdp.
package module

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// Param and Buffer have the fields of their namesakes in package ddp.
type (
	// A Param without a Grad is frozen.
	Param = struct {
		Name        string
		Value, Grad tensor.Tensor
		Placement   mesh.Placement
	}
	// A Buffer is state that has no gradient.
	Buffer = struct {
		Name  string
		Value tensor.Tensor
	}
)

// A Module is a copy of the lists in a ddp.Module.
type Module struct {
	Params  []Param
	Buffers []Buffer
}

// Of copies the lists.
func Of[P ~Param, B ~Buffer](params []P, buffers []B) (m Module) {
	for _, p := range params {
		m.Params = append(m.Params, Param(p))
	}
	for _, b := range buffers {
		m.Buffers = append(m.Buffers, Buffer(b))
	}
	return m
}

// Values returns the parameters, then the buffers.
func (m Module) Values() (ts []tensor.Tensor) {
	for _, p := range m.Params {
		ts = append(ts, p.Value)
	}
	for _, b := range m.Buffers {
		ts = append(ts, b.Value)
	}
	return ts
}

// Grads returns the gradient of each parameter.
func (m Module) Grads() (ts []tensor.Tensor) {
	for _, p := range m.Params {
		ts = append(ts, p.Grad)
	}
	return ts
}

// placement returns that of entry i of Values.
func (m Module) placement(i int) mesh.Placement {
	if i >= len(m.Params) {
		return mesh.Placement{}
	}
	return m.Params[i].Placement
}

// Label names entry i of Values in a message.
func (m Module) Label(i int) string {
	if b := i - len(m.Params); b >= 0 {
		return fmt.Sprintf("buffer %d (%q)", b, m.Buffers[b].Name)
	}
	return fmt.Sprintf("parameter %d (%q)", i, m.Params[i].Name)
}

// Name returns that of entry i of Values.
func (m Module) Name(i int) string {
	if b := i - len(m.Params); b >= 0 {
		return m.Buffers[b].Name
	}
	return m.Params[i].Name
}

// CheckValues makes sure that each entry is either usable or ignored.
func (m Module) CheckValues(ignored map[string]bool) error {
	for i, value := range m.Values() {
		switch err := raw.Tensor(value).Check(); {
		case ignored[m.Name(i)]:
		case !tensorutil.IsSet(value):
			return fmt.Errorf("%s has no Value", m.Label(i))
		case err != nil:
			return fmt.Errorf("%s: %w", m.Label(i), err)
		}
	}
	return nil
}

// CheckNames makes sure that the entries that have a value can be told apart in a checkpoint.
func (m Module) CheckNames() error {
	owners := map[string]int{}
	for i, value := range m.Values() {
		if first, taken := owners[m.Name(i)]; taken && tensorutil.IsSet(value) {
			return fmt.Errorf("%s and %s have one name: give each its own", m.Label(first), m.Label(i))
		} else if tensorutil.IsSet(value) {
			owners[m.Name(i)] = i
		}
	}
	return nil
}

// ErrNothingToTrain is for a module of which [Module.Trains] is false.
var ErrNothingToTrain = errors.New("no parameter has a Grad, so there is nothing to train")

// Trains reports whether any parameter has a gradient.
func (m Module) Trains() bool { return slices.ContainsFunc(m.Grads(), tensorutil.IsSet) }

// CheckGrads makes sure that the gradients fit their values, and are either shared or apart.
func (m Module) CheckGrads() error {
	for i, p := range m.Params {
		if !tensorutil.IsSet(p.Grad) {
			continue
		}
		if err := CheckGrad(p.Grad, p.Value); err != nil {
			return fmt.Errorf("%s: %w", m.Label(i), err)
		}
	}
	if i, j, found := tensorutil.PartialOverlap(m.Grads()); found {
		return fmt.Errorf("the gradients of %s and %s overlap in part", m.Label(i), m.Label(j))
	}
	return nil
}

// CheckGrad makes sure that grad can be the gradient of value.
func CheckGrad(grad, value tensor.Tensor) error {
	if err := raw.Tensor(grad).Check(); err != nil {
		return fmt.Errorf("its gradient: %w", err)
	}
	dtype := grad.DType()
	if dtype != value.DType() || grad.Device() != value.Device() || !slices.Equal(grad.Shape(), value.Shape()) {
		return fmt.Errorf("the gradient is %v, but the value is %v", grad, value)
	}
	if !dtype.IsFloat() && !dtype.IsComplex() {
		return fmt.Errorf("a gradient of %v cannot be averaged", dtype)
	}
	return nil
}

// Owners returns, for each parameter, the first that is tied to it, by which an optimiser
// updates that memory once. It fails for a module that an optimiser could not update rightly.
func (m Module) Owners() ([]int, error) {
	if err := m.CheckValues(nil); err != nil {
		return nil, err
	}
	if err := cmp.Or(m.CheckNames(), m.CheckGrads()); err != nil {
		return nil, err
	}
	values, grads := m.Values()[:len(m.Params)], m.Grads()
	owners, gradOwners := tensorutil.Originals(values), tensorutil.Originals(grads)
	var written []tensor.Tensor // each value that is updated, and its gradient
	var writers []int
	for i, p := range m.Params {
		trains := tensorutil.IsSet(p.Grad)
		switch first := owners[i]; {
		case trains != tensorutil.IsSet(grads[first]):
			return nil, fmt.Errorf("%s and %s are tied, but only one of them is frozen", m.Label(first), m.Label(i))
		case !trains:
		case gradOwners[i] != first:
			return nil, fmt.Errorf("%s and %s share either their value or their gradient: tied parameters must add into one Grad, and others each have their own",
				m.Label(min(first, gradOwners[i])), m.Label(i))
		case !p.Value.DType().IsFloat():
			return nil, fmt.Errorf("%s is %v, but an optimiser needs real floats", m.Label(i), p.Value.DType())
		case first == i:
			written, writers = append(written, p.Value, p.Grad), append(writers, i, i)
		}
	}
	if i, j, found := tensorutil.FindOverlap(written, nil); found {
		return nil, fmt.Errorf("the values or gradients of %s and %s overlap", m.Label(writers[i]), m.Label(writers[j]))
	}
	return owners, nil
}

// CheckMoved makes sure that value can take the place of old, whose memory may be gone.
func CheckMoved(value, old tensor.Tensor) error {
	if err := raw.Tensor(value).Check(); err != nil {
		return fmt.Errorf("its new value: %w", err)
	}
	if value.DType() != old.DType() || value.Device() != old.Device() || !slices.Equal(value.Shape(), old.Shape()) {
		return fmt.Errorf("the new value is %v, but the old one was %v", value, old)
	}
	return nil
}
