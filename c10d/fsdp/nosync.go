package fsdp

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// NoSync calls passes and returns its error. Meanwhile the model gathers each unit once and sends no gradient, as
// suits the microbatches of one step. Whole gradients add up on each rank, in float32 or float64, and travel
// with their unit's next backward pass outside NoSync, or else in [Model.Step].
//
// The price is memory for the whole values and gradients of every unit that passes uses, which stays until Close.
// Only each unit's first Forward and first Backward are collective, so ranks may differ in their number of
// microbatches. passes must not call Step or Close, nor use [Model.State] or its tensors between two passes.
//
// A model from [Wrap] communicates only in Step anyway.
func (m *Model) NoSync(passes func() error) error {
	s, isSharded := m.mode.(*sharder)
	switch {
	case m.closed:
		return errClosed
	case passes == nil:
		return invalid("NoSync needs a function")
	case isSharded && s.inPass:
		return errInsidePass
	case isSharded && s.noSync == nil:
		s.noSync = map[call]bool{}
		defer func() { s.noSync = nil }()
	}
	return passes()
}

var errStateInNoSync = errors.New("the model's State was used inside NoSync, whose passes would miss a change to it: use it before or after")

// allocateViews gives a unit memory of its own, unless v has some.
func (s *sharder) allocateViews(v *views, u *lentUnit, typeOf func(*param) tensor.DType) error {
	if v.fulls != nil {
		return nil
	}
	memory, err := s.allocate(s.cfg.Device, tensor.Uint8, u.bytes(typeOf))
	if err != nil {
		return fmt.Errorf("the memory in which NoSync keeps it: %w", err)
	}
	*v, err = u.viewsIn(memory, typeOf)
	return err
}

func sumType(p *param) tensor.DType {
	if !p.trains {
		return 0
	}
	return widened(p.dtype)
}

// addToSums takes the gradients that a pass has just left.
func (s *sharder) addToSums(u *lentUnit) error {
	err := s.allocateViews(&u.sums, u, sumType)
	for i := 0; i < len(u.params) && err == nil; i++ {
		switch sum, grad := u.sums.fulls[i].flat, u.grads.fulls[i].flat; {
		case !tensorutil.IsSet(grad):
		case u.hasSums:
			err = s.add(sum, grad)
		default:
			err = tensor.Convert(sum, grad)
		}
	}
	u.hasSums = err == nil
	return err
}

// sendSums averages what NoSync has left of a unit's gradients, if anything.
func (s *sharder) sendSums(ctx context.Context, u *lentUnit) error {
	if !u.hasSums {
		return nil
	}
	u.hasSums = false
	for i, b := range u.reduces {
		from := u.sums.fulls
		// A tensor that travels alone has the bucket's type in the buffer of the passes.
		if only := b.members[0]; !b.isPacked() && from[only].DType() != b.dtype {
			if err := tensor.Convert(u.grads.fulls[only].Tensor, from[only].Tensor); err != nil {
				return err
			}
			from = u.grads.fulls
		}
		if err := s.reduce(ctx, &u.unit, u.reduces[i:][:1], from); err != nil {
			return err
		}
	}
	return nil
}
