package ddp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/tensor"
)

// A Module is one rank's replica of a model. All ranks list the same things in the same order.
type Module struct {
	Params  []Param
	Buffers []Buffer
}

// A Param is a tensor that training updates. A tied parameter may be listed under several names.
type Param struct {
	Name  string // for errors, and for telling ranks that list parameters in different orders
	Value tensor.Tensor
	// Grad is where the backward pass leaves the gradient. It has the dtype, shape and device of
	// Value. Without one the parameter is frozen: New broadcasts it, and Sync leaves it alone.
	Grad tensor.Tensor
}

// A Buffer is state that has no gradient, such as the running mean of a batch norm.
type Buffer struct {
	Name  string
	Value tensor.Tensor
}

// values returns the parameters, then the buffers.
func (m Module) values() []tensor.Tensor {
	var ts []tensor.Tensor
	for _, p := range m.Params {
		ts = append(ts, p.Value)
	}
	for _, b := range m.Buffers {
		ts = append(ts, b.Value)
	}
	return ts
}

func (m Module) grads() []tensor.Tensor {
	var ts []tensor.Tensor
	for _, p := range m.Params {
		ts = append(ts, p.Grad)
	}
	return ts
}

// label names entry i of values.
func (m Module) label(i int) string {
	if b := i - len(m.Params); b >= 0 {
		return fmt.Sprintf("buffer %d (%q)", b, m.Buffers[b].Name)
	}
	return fmt.Sprintf("parameter %d (%q)", i, m.Params[i].Name)
}

func (m Module) validate() error {
	for i, value := range m.values() {
		if !isSet(value) {
			return fmt.Errorf("%s has no Value", m.label(i))
		}
		if err := usable(value); err != nil {
			return fmt.Errorf("%s: %w", m.label(i), err)
		}
	}
	for i, p := range m.Params {
		if !isSet(p.Grad) {
			continue
		}
		if err := checkGrad(p.Grad, p.Value); err != nil {
			return fmt.Errorf("%s: %w", m.label(i), err)
		}
	}
	if !slices.ContainsFunc(m.grads(), isSet) {
		return errors.New("no parameter has a Grad, so there is nothing to train")
	}
	if i, j, found := partialOverlap(m.grads()); found {
		return fmt.Errorf("the gradients of %s and %s overlap in part", m.label(i), m.label(j))
	}
	return nil
}

func checkGrad(grad, value tensor.Tensor) error {
	if err := usable(grad); err != nil {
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

func isSet(t tensor.Tensor) bool { return t.DType() != 0 }

// usable fails for the zero Tensor and for a freed one.
func usable(t tensor.Tensor) error {
	_, err := t.Binding()
	return err
}
