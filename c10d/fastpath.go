package c10d

import (
	"context"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// This file is the fast path of [Group.run], for the commonest collectives of host
// memory on an idle group. Building and checking a Call costs more than moving a
// kilobyte, so these functions build none. They return done == false for any call
// that they cannot prove valid, and run then performs or refuses it.

// tryInPlaceFast tries a broadcast or an all-reduce.
func (g *Group) tryInPlaceFast(ctx context.Context, kind Kind, t tensor.Tensor, op ReduceOp, root int) (done bool, err error) {
	described, err := raw.Tensor(t).Binding()
	if err != nil || described.View != nil ||
		uint(root) >= uint(g.Size()) || !isPlain(op, t.DType()) || raw.Tensor(t).Retain() != nil {
		return false, nil
	}
	var call bindings.PlainCall
	call.Kind, call.Op, call.DType, call.Root = uint8(kind), uint8(op), described.DType, root
	call.Dst, call.DstCount = described.Data, described.Count
	done, err = g.tryRunFast(ctx, &call, t)
	raw.Tensor(t).Release()
	return done, err
}

// tryPartsFast tries an all-gather or a reduce-scatter, whose whole has a part for each rank.
func (g *Group) tryPartsFast(ctx context.Context, kind Kind, whole, part tensor.Tensor, op ReduceOp) (done bool, err error) {
	dst, wholeErr := raw.Tensor(whole).Binding()
	src, partErr := raw.Tensor(part).Binding()
	if wholeErr != nil || partErr != nil || dst.View != nil || src.View != nil ||
		dst.DType != src.DType || dst.Count != g.Size()*src.Count || !isPlain(op, part.DType()) {
		return false, nil
	}
	offset, bytes := int(address(part)-address(whole)), part.Bytes()
	apart := offset <= -bytes || offset >= g.Size()*bytes
	if !apart && offset != g.rank*bytes || raw.Tensor(whole).Retain() != nil {
		return false, nil
	}
	if raw.Tensor(part).Retain() == nil {
		if kind == KindReduceScatter {
			dst, src = src, dst
		}
		var call bindings.PlainCall
		call.Kind, call.Op, call.DType = uint8(kind), uint8(op), dst.DType
		call.Dst, call.DstCount, call.Src, call.SrcCount = dst.Data, dst.Count, src.Data, src.Count
		done, err = g.tryRunFast(ctx, &call, part)
		raw.Tensor(part).Release()
	}
	raw.Tensor(whole).Release()
	return done, err
}

func isPlain(op ReduceOp, t tensor.DType) bool {
	return op == Sum || op < preMulSumCode && op.check(t) == nil
}

// tryRunFast performs a valid call whose tensors are retained, unless the group is busy.
// The flight recorder notes the size of part.
func (g *Group) tryRunFast(ctx context.Context, call *bindings.PlainCall, part tensor.Tensor) (done bool, err error) {
	if ctx == nil || ctx.Err() != nil || !g.usable() {
		return false, nil
	}

	q := &g.queue
	q.mu.Lock()
	backend := q.ref.backend
	if backend == nil || q.running != nil {
		q.mu.Unlock()
		return false, nil
	}
	q.running, q.ref.inUse = ctx, true
	call.Sequence = q.nextSequence()
	e := q.calls.Begin(call.Sequence)
	e.Kind, e.Op, e.Peer = call.Kind, uint64(call.Op), call.Root
	e.Count, e.DType, e.Timed = part.Len(), call.DType, part.Bytes() >= timedBytes
	q.mu.Unlock()

	if err = backend.group.RunPlain(ctx, call); err != nil {
		q.mu.Lock()
		q.ref.endUse() // mapError may close the backend
		q.mu.Unlock()
		err = g.mapError(ctx, Kind(call.Kind), fromLibrary(err))
	}
	if next := q.next(call.Sequence, err); next != nil {
		go g.drain(next)
	}
	return true, err
}

// backendRef is a lasting read lock on the native backend. With it the fast path
// takes only the queue's lock, which guards the reference. A second lock would add
// a twentieth to the time of a tiny call.
type backendRef struct {
	backend        *native // read-locked; nil for any other backend, and once given back
	inUse, revoked bool
}

func newBackendRef(backend Backend) backendRef {
	builtIn, ok := backend.(*native)
	if ok {
		builtIn.alive.RLock()
	}
	return backendRef{backend: builtIn}
}

// revoke lets the backend close, as soon as it is not in use.
func (r *backendRef) revoke() {
	r.revoked = true
	if !r.inUse {
		r.endUse()
	}
}

func (r *backendRef) endUse() {
	r.inUse = false
	if r.revoked && r.backend != nil {
		r.backend.alive.RUnlock()
		r.backend = nil
	}
}
