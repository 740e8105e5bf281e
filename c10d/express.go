package c10d

import (
	"context"

	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// allReduceAtOnce is [Group.run] cut down for a small all-reduce of host memory
// on an idle group, where building and checking a Call costs more than moving
// the data. If anything is out of the ordinary it does nothing, and run says why.
func (g *Group) allReduceAtOnce(ctx context.Context, t tensor.Tensor, op ReduceOp) (done bool, err error) {
	n, builtIn := g.backend.(*native)
	described, err := raw.Tensor(t).Binding()
	if !builtIn || err != nil || described.View != nil || t.Bytes() >= timedBytes ||
		op >= preMulSumCode || op != Sum && op.check(t.DType()) != nil ||
		ctx == nil || ctx.Err() != nil || !g.usable() || raw.Tensor(t).Hold() != nil {
		return false, nil
	}

	q := &g.queue
	q.mu.Lock()
	if q.running != nil {
		q.mu.Unlock()
		raw.Tensor(t).Release()
		return false, nil
	}
	q.running = ctx
	sequence := q.nextSequence()
	e := q.calls.Begin(sequence)
	e.Kind, e.Op, e.Count, e.DType = uint8(KindAllReduce), uint64(op), described.Count, described.DType
	q.mu.Unlock()

	n.alive.RLock()
	if n.group == nil {
		err = ErrClosed
	} else {
		err = n.group.AllReduce(ctx, sequence, described, uint8(op))
	}
	n.alive.RUnlock()
	raw.Tensor(t).Release()

	if err != nil {
		err = g.settle(ctx, KindAllReduce, fromLibrary(err))
	}
	if next := q.next(sequence, err); next != nil {
		go g.drain(next)
	}
	return true, err
}
