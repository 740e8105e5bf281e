package ddp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// A Module is one rank's replica of a model. All ranks list the same things in the same order.
type Module struct {
	Params  []Param
	Buffers []Buffer
	// Forward computes the model's outputs, for [DDP.Forward]. It is optional.
	Forward func(ctx context.Context, inputs ...tensor.Tensor) ([]tensor.Tensor, error)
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

func (m Module) name(i int) string {
	if b := i - len(m.Params); b >= 0 {
		return m.Buffers[b].Name
	}
	return m.Params[i].Name
}

// without returns a copy of m in which whatever cfg ignores has nothing but its name and place.
func (m Module) without(cfg Config) Module {
	m.Params, m.Buffers = slices.Clone(m.Params), slices.Clone(m.Buffers)
	ignored := cfg.ignored()
	for i, p := range m.Params {
		if ignored[p.Name] {
			m.Params[i] = Param{Name: p.Name}
		}
	}
	for i, b := range m.Buffers {
		if ignored[b.Name] {
			m.Buffers[i] = Buffer{Name: b.Name}
		}
	}
	return m
}

// checkPresent makes sure that each entry is either usable or ignored, and each ignored name exists.
func (m Module) checkPresent(cfg Config) error {
	names, ignored := map[string]bool{}, cfg.ignored()
	for i, value := range m.values() {
		names[m.name(i)] = true
		if ignored[m.name(i)] {
			continue
		}
		if !isSet(value) {
			return fmt.Errorf("%s has no Value", m.label(i))
		}
		if err := usable(value); err != nil {
			return fmt.Errorf("%s: %w", m.label(i), err)
		}
	}
	for _, name := range cfg.Ignore {
		if !names[name] {
			return fmt.Errorf("no parameter or buffer has the name %q, which Ignore lists", name)
		}
	}
	return nil
}

func (m Module) validate(cfg Config) error {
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
	for i, first := range originals(m.grads()) {
		a, b := m.Params[first].Grad, m.Params[i].Grad
		if cfg.BucketViews && (!a.Aliases(b) || !slices.Equal(a.Shape(), b.Shape())) {
			return fmt.Errorf("%s and %s share a gradient in two layouts, but BucketViews gives it one: list it once",
				m.label(first), m.label(i))
		}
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
	return raw.Tensor(t).Check()
}
