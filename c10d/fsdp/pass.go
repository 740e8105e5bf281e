package fsdp

import (
	"cmp"
	"context"
	"fmt"

	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// Forward calls pass with the whole parameters of a unit, in the order of its Params. They are for
// reading, and only until pass returns. Meanwhile the unit that is likely to come next is fetched, unless the shards
// are on the CPUs of one host. That is the one that came next in the last step, or else the next in order.
//
// Forward is collective, and is for a model from [New]. Shards that use their units in different
// orders all get [c10d.ErrMismatch], and nothing has changed. An error from pass breaks the model's groups.
func (m *Model) Forward(ctx context.Context, unit int, pass func(values []tensor.Tensor) error) error {
	if pass == nil {
		unit = -1
	}
	return m.lend(ctx, forward, unit, func(s *sharder, _ *lentUnit) error { return pass(s.lent[0]) })
}

// Backward is like [Model.Forward], and also lends whole gradients, which start as zeros. That of a
// frozen parameter is the zero Tensor. What pass leaves in them is averaged over the ranks, and added to
// the other backward passes since the last step. Nothing divides by their number: scale the loss.
func (m *Model) Backward(ctx context.Context, unit int, pass func(values, grads []tensor.Tensor) error) error {
	if pass == nil {
		unit = -1
	}
	return m.lend(ctx, backward, unit, func(s *sharder, u *lentUnit) error {
		if err := tensorutil.Zero(u.grads.memory); err != nil {
			return err
		}
		s.lent[1] = appendTensors(s.lent[1][:0], u.grads.fulls)
		if err := pass(s.lent[0], s.lent[1]); err != nil {
			return err
		}
		if err := u.noteUse(u.grads.fulls); err != nil {
			return err
		}
		if s.noSync == nil && !u.hasSums {
			return m.reduce(ctx, &u.unit, u.reduces, u.grads.fulls)
		}
		if err := s.addToSums(u); err != nil || s.noSync != nil {
			return err
		}
		return s.sendSums(ctx, u)
	})
}

var errInsidePass = invalid("a pass cannot call Forward, Backward, NoSync, Step or Close: list a parameter in each unit that needs it")

// A call is Forward or Backward, with its unit.
type call struct {
	method, unit int
	inNoSync     bool
}

const (
	forward = iota
	backward
)

// These are the numbers of the calls that lend no unit.
const (
	stepNumber    = -1
	refusedNumber = -2
)

func (c call) number() int {
	number := 4*c.unit + c.method
	if c.inNoSync {
		number += 2
	}
	return number
}

// agreeOnCall keeps one unit's tensors from being mixed with another's of the same size, and the shards of a
// parameter from being updated at different rates. A disagreement leaves the groups usable. A vote
// rides along, so that each call has one collective without model data.
func (m *Model) agreeOnCall(ctx context.Context, digest int, vote bool, describe func() []string) (anyVote bool, err error) {
	anyVote, err = agree.SameDigestAndAny(ctx, m.group, digest, describe, vote)
	if err != nil && m.group.Err() == nil {
		return false, fmt.Errorf("fsdp: %w", err)
	}
	return anyVote, m.abort("comparing the ranks' calls", err)
}

// agreeOnPass also tells all ranks if one may have written to its shards.
func (s *sharder) agreeOnPass(ctx context.Context, c call) error {
	mine := s.outdated.Swap(false)
	outdated, err := s.agreeOnCall(ctx, c.number(), mine, func() []string {
		line := fmt.Sprintf("called %s of unit %d (%q)", [...]string{"Forward", "Backward"}[c.method], c.unit, s.units[c.unit].name)
		if c.inNoSync {
			line += " inside NoSync"
		}
		return []string{line}
	})
	if outdated {
		s.forget()
	} else if mine { // the vote has failed, and the next call repeats it
		s.outdated.Store(true)
	}
	return err
}

// refuse takes part in the comparison of the calls, so that no peer waits for this rank.
func (s *sharder) refuse(ctx context.Context) error {
	_, err := s.agreeOnCall(ctx, refusedNumber, false, func() []string { return []string{"called a pass with a bad unit or no function"} })
	if err != nil && s.group.Err() != nil {
		return err
	}
	return invalid("a pass needs a function, and a unit from 0 to %d", len(s.units)-1)
}

func (m *Model) lend(ctx context.Context, method, unit int, use func(*sharder, *lentUnit) error) error {
	s, isSharded := m.mode.(*sharder)
	switch {
	case m.closed:
		return errClosed
	case !isSharded:
		return invalid("a model from Wrap has no units to lend: use the module's own tensors")
	case s.inPass:
		return errInsidePass
	case unit < 0 || unit >= len(s.units):
		return s.refuse(ctx)
	}
	c, u := call{method, unit, s.noSync != nil}, s.units[unit]
	var err error
	switch {
	case len(s.noSync) > 0 && s.outdated.Load():
		err = errStateInNoSync
	case s.noSync[c]:
		// The ranks do not meet, so nothing else would notice that the call cannot go on.
		err = cmp.Or(m.group.Err(), ctx.Err())
	default:
		if err := s.agreeOnPass(ctx, c); err != nil {
			return err
		}
		if err = s.fetch(ctx, c); c.inNoSync {
			s.noSync[c] = true
		}
	}
	if err == nil {
		s.inPass = true
		defer func() { s.inPass = false }()
		s.lent[0] = appendTensors(s.lent[0][:0], u.current.fulls)
		err = use(s, u)
	}
	if err != nil {
		return m.abort(fmt.Sprintf("unit %d (%q)", unit, u.name), err)
	}
	return nil
}
