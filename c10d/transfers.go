package c10d

import (
	"context"
	"errors"
	"runtime"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/flight"
)

// transfers holds a group's unfinished sends and receives, and is the engine of their progress.
type transfers struct {
	progress
	g        *Group
	library  *native // whose transfers need a driver; nil for a custom backend
	sequence uint32
	calls    flight.Ring

	slots    []*slot // by the ID that the library knows a transfer by
	free     []int
	givingUp bool
}

// A slot holds a transfer that the backend has. It is reused, because a new Pinner
// costs more than a small transfer.
type slot struct {
	posted // zero while it is free
	pins   runtime.Pinner
}

type posted struct {
	transfer
	work   *Work
	ctx    context.Context
	gaveUp chan error // nil until its context has ended
}

func (ts *transfers) init(g *Group) {
	ts.g, ts.engine = g, ts
	if ts.library, _ = g.backend.(*native); ts.library != nil {
		ts.library.group.OnCompletion(ts.completeInSendRecv)
	}
}

func (ts *transfers) count() int { return len(ts.slots) - len(ts.free) }

// A custom backend makes progress by itself.
func (ts *transfers) pending() bool { return ts.count() > 0 && ts.library != nil }

// A receive may be posted long before its sender comes, whatever its length.
func (ts *transfers) long() bool { return false }

func (ts *transfers) step() {
	var err error
	if ts.g.usable() {
		ts.enterLibrary()
		ts.library.transfersGuard.Yield()
		id, peer, failure := ts.library.group.Await(&ts.progress)
		ts.leaveLibrary()
		if err = failure; err == nil {
			ts.complete(int(id), peer, nil)
			return
		}
	} else {
		ts.mu.Unlock()
		ts.g.awaitEnd() // until then the library has the tensors
		ts.mu.Lock()
		err = ErrClosed
	}
	for id := 0; id < len(ts.slots); id++ {
		if ts.slots[id].work != nil {
			ts.complete(id, noRank, err)
		}
	}
}

// The first transfer whose context has ended breaks the group, which ends the others.
func (ts *transfers) checkContexts() bool {
	for i := 0; i < len(ts.slots) && !ts.givingUp; i++ {
		if s := ts.slots[i]; s.work != nil && s.ctx.Err() != nil {
			ctx, t, gaveUp := s.ctx, s.transfer, make(chan error, 1)
			s.gaveUp, ts.givingUp = gaveUp, true
			go func() { gaveUp <- ts.g.giveUp(ctx, t.kind.String(), &t) }()
		}
	}
	return ts.count() > 0
}

// run performs a blocking send, receive or both, and returns the rank that it received from.
// As the driver it makes one call of the library, and allocates nothing.
func (ts *transfers) run(ctx context.Context, op string, list ...transfer) (from int, err error) {
	g := ts.g
	err = g.validateTransfers(ctx, op, true, list)
	ts.mu.Lock()
	if err == nil && len(list) == 1 && list[0].kind == KindSend && ts.try(ctx, &list[0]) {
		ts.mu.Unlock()
		return noRank, nil
	}
	if err != nil || ts.library == nil || !g.usable() || ctx.Err() != nil || !ts.tryDrive() {
		ts.mu.Unlock()
		return ts.postAndWait(ctx, op, list, err)
	}
	var described [2]bindings.Transfer
	for i := range list {
		ts.recordStart(&list[i], nil)
		list[i].describe(&described[i])
	}
	ts.running = ctx
	ts.enterLibrary()
	ts.library.transfersGuard.Yield()
	from, err = ts.library.group.SendRecv(&ts.progress, described[:len(list)])
	ts.leaveLibrary()
	ts.running = nil
	if err != nil {
		ts.mu.Unlock()
		from, err = noRank, g.mapError(ctx, op, err)
		ts.mu.Lock()
	}
	for i := range list {
		list[i].release()
		ts.recordEnd(&list[i], from, err)
	}
	ts.stopDriving(ts.pending())
	ts.mu.Unlock()
	return from, err
}

// completeInSendRecv ends a posted transfer that the driver in run has moved along with its own.
func (ts *transfers) completeInSendRecv(id uint64, peer int) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.complete(int(id), peer, nil)
	ts.yield()
}

// postAndWait is run for a goroutine that cannot drive.
func (ts *transfers) postAndWait(ctx context.Context, op string, list []transfer, refusal error) (from int, err error) {
	first := ts.post(ctx, op, &list[0], refusal)
	if len(list) == 1 {
		err = first.Wait()
		return first.Source(), err
	}
	if refusal == nil && first.finished.Load() && first.err != nil {
		list[1].release()
		refusal = first.err
	}
	second := ts.post(ctx, op, &list[1], refusal)
	if refusal == nil && second.finished.Load() && fault.IsRefusal(second.err) {
		// The send cannot be taken back, and may never end without the receive.
		_ = ts.g.fail(op, errors.Unwrap(second.err))
		_ = first.Wait()
		return noRank, ts.g.unusable(op)
	}
	return noRank, renamed(op, WaitAll(first, second))
}

func (ts *transfers) start(ctx context.Context, op string, list ...transfer) *Work {
	return ts.post(ctx, op, &list[0], ts.g.validateTransfers(ctx, op, false, list))
}

// post hands a transfer to the backend, unless validating it gave a refusal.
func (ts *transfers) post(ctx context.Context, op string, t *transfer, refusal error) *Work {
	g := ts.g
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if refusal == nil && ts.count() >= maxPending {
		t.release()
		refusal = g.opError(op, errFull("sends and receives are pending"))
	}
	if refusal == nil && ts.try(ctx, t) {
		if t.kind == KindSend {
			return sentWork
		}
		w := finishedWork(nil)
		w.source = t.peer
		return w
	}
	ts.recordStart(t, refusal)
	if refusal != nil {
		return finishedWork(refusal)
	}
	w := &Work{progress: &ts.progress, source: noRank}
	if ctx.Err() == nil {
		ts.postToBackend(ctx, t, w)
		return w
	}
	ts.mu.Unlock()
	err := g.giveUp(ctx, op, t)
	ts.mu.Lock()
	ts.finishTransfer(t, w, noRank, err)
	return w
}

// sentWork stands for every send that has ended as it started.
var sentWork = finishedWork(nil)

// try spares a short send, or a receive whose message has come, its slot, its pin and a driver.
func (ts *transfers) try(ctx context.Context, t *transfer) bool {
	behindOthers := t.kind == KindRecv && ts.count() > 0
	if behindOthers || ts.library == nil || !ts.g.usable() || ctx.Err() != nil {
		return false
	}
	var described bindings.Transfer
	if t.describe(&described); !ts.library.group.TryTransfer(&described) {
		return false
	}
	t.release()
	ts.recordStart(t, nil)
	ts.recordInstant(t)
	return true
}

func (ts *transfers) postToBackend(ctx context.Context, t *transfer, w *Work) {
	if len(ts.free) == 0 {
		ts.free, ts.slots = append(ts.free, len(ts.slots)), append(ts.slots, new(slot))
	}
	id := ts.free[len(ts.free)-1]
	s := ts.slots[id]
	s.transfer, s.work, s.ctx = *t, w, ctx
	ts.free = ts.free[:len(ts.free)-1]

	ts.tickByTimer()
	err := ErrClosed
	switch {
	case !ts.g.usable():
	case ts.library != nil:
		described := bindings.Transfer{ID: uint64(id)}
		t.describe(&described)
		err = ts.library.group.Post(described, &s.pins)
	default:
		err = ts.postToCustom(id, t)
	}
	switch {
	case err != nil:
		ts.complete(id, noRank, err)
	case ts.pending():
		ts.request(t.tensor.Bytes() >= longBytes)
	}
}

// postToCustom unlocks meanwhile, because the backend may hold a lock of its own both in Post and around done.
func (ts *transfers) postToCustom(id int, t *transfer) error {
	ts.mu.Unlock()
	defer ts.mu.Lock()
	return ts.g.backend.(custom).backend.Post(Call{Kind: t.kind, Dst: t.tensor, Peer: t.peer, Tag: t.tag}, func(peer int, err error) {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		ts.complete(id, peer, err)
	})
}

// complete ends a transfer that the backend has let go of. After an error it unlocks meanwhile.
func (ts *transfers) complete(id, peer int, err error) {
	s := ts.slots[id]
	p := s.posted
	s.pins.Unpin()
	s.posted, ts.free = posted{}, append(ts.free, id)
	if p.gaveUp != nil { // the group breaks, so this call must not report success
		go ts.finishGivenUp(p)
		return
	}
	if err != nil {
		ts.mu.Unlock()
		peer, err = noRank, ts.g.mapError(p.ctx, p.kind.String(), err)
		ts.mu.Lock()
	}
	ts.finishTransfer(&p.transfer, p.work, peer, err)
}

func (ts *transfers) finishGivenUp(p posted) {
	err := <-p.gaveUp
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.finishTransfer(&p.transfer, p.work, noRank, err)
}

func (ts *transfers) finishTransfer(t *transfer, w *Work, peer int, err error) {
	t.release()
	if t.kind == KindRecv {
		w.source = peer
	}
	ts.recordEnd(t, peer, err)
	ts.finish(w, err)
}

// giveUp breaks the group for a transfer whose context has ended. After a deadline
// the peer may be waiting itself, and only the library can tell for whom.
func (g *Group) giveUp(ctx context.Context, op string, t *transfer) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		if explained := g.backend.expire(t.peer, t.waitingFor()); errors.Is(explained, context.DeadlineExceeded) {
			peer, cause := blamed(explained)
			return g.fail(op, fault.Blame(peer, withCause(ctx, cause)))
		}
	}
	return g.fail(op, fault.Blame(t.peer, interrupted(ctx, t.waitingFor())))
}
