package ddp

import (
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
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
	// Placement says that Value is this rank's part of a larger tensor. A part is broadcast and averaged
	// only among the ranks that hold the same part.
	Placement mesh.Placement
}

// A Buffer is state that has no gradient, such as the running mean of a batch norm. It is whole:
// list a part of such a tensor as a frozen Param with a Placement.
type Buffer struct {
	Name  string
	Value tensor.Tensor
}

// without returns a copy of m's lists, in which whatever cfg ignores has nothing but its name and place.
func (m Module) without(cfg Config) module.Module {
	kept, ignored := module.Of(m.Params, m.Buffers), cfg.ignored()
	for i, p := range kept.Params {
		if ignored[p.Name] {
			kept.Params[i] = module.Param{Name: p.Name}
		}
	}
	for i, b := range kept.Buffers {
		if ignored[b.Name] {
			kept.Buffers[i] = module.Buffer{Name: b.Name}
		}
	}
	return kept
}

// checkPresent makes sure that each entry is either usable or ignored, and each ignored name exists.
func checkPresent(m module.Module, cfg Config) error {
	if err := m.CheckValues(cfg.ignored()); err != nil {
		return err
	}
	names := map[string]bool{}
	for i := range len(m.Params) + len(m.Buffers) {
		names[m.Name(i)] = true
	}
	for _, name := range cfg.Ignore {
		if !names[name] {
			return fmt.Errorf("no parameter or buffer has the name %q, which Ignore lists", name)
		}
	}
	return nil
}

func checkGrads(m module.Module, cfg Config) error {
	if !m.Trains() {
		return module.ErrNothingToTrain
	}
	if err := m.CheckGrads(); err != nil {
		return err
	}
	for i, first := range tensorutil.Originals(m.Grads()) {
		a, b := m.Params[first].Grad, m.Params[i].Grad
		if cfg.BucketViews && (!a.Aliases(b) || !slices.Equal(a.Shape(), b.Shape())) {
			return fmt.Errorf("%s and %s share a gradient in two layouts, but BucketViews gives it one: list it once",
				m.Label(first), m.Label(i))
		}
	}
	return nil
}
