package fsdp

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/internal/agree"
	"github.com/goc10d/goc10d/internal/module"
	"github.com/goc10d/goc10d/tensor"
)

// Forward calls pass with the whole parameters of a unit, in the order of its Params. They are for
// reading, and only until pass returns. Meanwhile the unit that is likely to come next is fetched: the one that
// did in the last step, or else the next in order.
//
// Forward is collective, and is for a model from [New]. Shards that use their units in different
// orders all get [c10d.ErrMismatch], and nothing has changed. An error from pass breaks the model's groups.
func (m *Model) Forward(ctx context.Context, unit int, pass func(values []tensor.Tensor) error) error {
	if pass == nil {
		unit = -1
	}
	return m.lend(ctx, forward, unit, func(u *fetched) error { return pass(tensorsOf(u.values)) })
}

// Backward is like [Model.Forward], and also lends whole gradients, which start as zeros. That of a
// frozen parameter is the zero Tensor. What pass leaves in them is averaged over the ranks, and added to
// the other backward passes since the last step. Nothing divides by their number: scale the loss.
func (m *Model) Backward(ctx context.Context, unit int, pass func(values, grads []tensor.Tensor) error) error {
	if pass == nil {
		unit = -1
	}
	return m.lend(ctx, backward, unit, func(u *fetched) error {
		grads := tensorsOf(u.grads)
		if err := zeroAll(grads); err != nil {
			return err
		}
		if err := pass(tensorsOf(u.values), grads); err != nil {
			return err
		}
		if err := u.noteUse(); err != nil {
			return err
		}
		return m.reduce(ctx, u.unit)
	})
}

// A call is one of the model's collective methods, with its unit.
type call struct{ method, unit int }

const (
	forward = iota
	backward
	step
	refused // a pass with bad arguments
	methods
)

// agreeOnCall keeps one unit's tensors from being mixed with another's of the same size, and the
// shards of a parameter from being updated at different rates. A disagreement leaves the groups usable.
func (m *Model) agreeOnCall(ctx context.Context, c call) error {
	var rate module.Rate
	if c.method == step {
		rate = m.rate
	}
	err := agree.SameDigest(ctx, m.group, agree.Mix(c.unit*methods+c.method, rate.Digest()), func() []string {
		return append([]string{m.describeCall(c)}, rate.Describe()...)
	}, nil)
	if err != nil && m.group.Err() == nil {
		return fmt.Errorf("fsdp: %w", err)
	}
	return m.abort("comparing the ranks' calls", err)
}

func (m *Model) describeCall(c call) string {
	if c.method >= step {
		return [...]string{step: "called Step", refused: "called a pass with a bad unit or no function"}[c.method]
	}
	return fmt.Sprintf("called %s of unit %d (%q)", [...]string{"Forward", "Backward"}[c.method], c.unit, m.units[c.unit].name)
}

func (m *Model) lend(ctx context.Context, method, unit int, use func(*fetched) error) error {
	l, c := m.lender, call{method, unit}
	switch {
	case m.closed:
		return errClosed
	case l == nil:
		return invalid("a model from Wrap has no units to lend: use the module's own tensors")
	case l.busy:
		return errInsidePass
	case unit < 0 || unit >= len(m.units):
		c = call{method: refused}
	}
	if err := m.agreeOnCall(ctx, c); c.method == refused && m.group.Err() == nil {
		return invalid("a pass needs a function, and a unit from 0 to %d", len(m.units)-1)
	} else if err != nil {
		return err
	}
	l.busy = true
	defer func() { l.busy = false }()
	u, err := m.fetch(ctx, c)
	if err == nil {
		err = use(u)
	}
	return m.abort(fmt.Sprintf("unit %d (%q)", unit, m.units[unit].name), err)
}
