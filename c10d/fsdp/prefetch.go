package fsdp

import (
	"context"
	"sync/atomic"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/agree"
)

// maxHistory bounds the calls that are remembered, for a model that only ever makes forward passes.
const maxHistory = 1 << 16

// A lender keeps track of the two buffers for whole values. All ranks make the same
// calls, so they also expect the same, and their gathers match.
type lender struct {
	busy bool // a pass is running

	expected call // whose unit is in the buffer, or on its way there
	buffer   int
	pending  []*c10d.Work // for each of that unit's gathers
	outdated atomic.Bool  // on this rank, the shards may have been loaded since

	history, lastStep []call
}

var noCall = call{method: step}

func newLender() *lender { return &lender{expected: noCall} }

// isBusy and drain take a nil lender too.
func (l *lender) isBusy() bool { return l != nil && l.busy }

// drain lets the pending gathers end. The next collective reports a failure of theirs.
func (l *lender) drain() {
	if l != nil {
		_ = c10d.WaitAll(l.pending...)
	}
}

// endStep forgets what was fetched, since the values are about to change.
func (l *lender) endStep() {
	l.drain()
	l.expected, l.pending = noCall, nil
	l.history, l.lastStep = l.lastStep[:0], l.history
}

// next records c, and guesses the call that follows it.
func (l *lender) next(c call, units int) call {
	at := len(l.history)
	if at < maxHistory {
		l.history = append(l.history, c)
	}
	switch repeats := at < len(l.lastStep) && l.lastStep[at] == c; {
	case repeats && at+1 < len(l.lastStep):
		return l.lastStep[at+1]
	case repeats, c.method == backward && c.unit == 0:
		return noCall
	case c.method == backward:
		return call{backward, c.unit - 1}
	case c.unit+1 < units:
		return call{forward, c.unit + 1}
	}
	return call{backward, c.unit}
}

// fetched is a unit whose whole values are in one of the buffers.
type fetched struct {
	*unit
	values []whole
}

// fetch completes the values for c, and starts on those for the call that it expects next.
func (m *Model) fetch(ctx context.Context, c call) (*fetched, error) {
	l, u := m.lender, m.units[c.unit]
	outdated, err := agree.Any(ctx, m.group, l.outdated.Swap(false))
	if err != nil {
		return nil, err
	}
	if outdated || c != l.expected {
		l.drain()
		if err := m.startGathers(ctx, u); err != nil {
			return nil, err
		}
	}
	values := u.values[l.buffer]
	for i, work := range l.pending {
		if err := finishGather(work, u.gathers[i], values); err != nil {
			l.drain()
			return nil, err
		}
	}
	l.pending, l.expected = nil, l.next(c, len(m.units))
	if l.expected != noCall && l.expected.unit != c.unit {
		// These outlast the call. The context of the next governs them, as its own collectives wait behind them.
		l.buffer = 1 - l.buffer
		if err := m.startGathers(context.WithoutCancel(ctx), m.units[l.expected.unit]); err != nil {
			return nil, err
		}
	}
	return &fetched{u, values}, nil
}

func (m *Model) startGathers(ctx context.Context, u *unit) error {
	l := m.lender
	l.pending = nil
	for _, b := range u.gathers {
		work, err := m.startGather(ctx, u, b, u.values[l.buffer])
		if err != nil {
			return err
		}
		l.pending = append(l.pending, work)
	}
	return nil
}
