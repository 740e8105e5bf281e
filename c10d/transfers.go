package c10d

import (
	"context"
	"errors"
	"runtime"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/fault"
)

// transfers holds a group's unfinished sends and receives, and is the engine of their driver.
type transfers struct {
	driver
	g        *Group
	library  *native // whose transfers need a driver; nil for a custom backend
	sequence uint32
	calls    flight.Ring

	slots     []*slot // by the ID that the library knows a transfer by
	free      []int
	blocking  posted // the transfer that the driver has passed to the library in run, if it is withdrawable
	withdraws bool   // the end of a transfer's context need not break the group
	givingUp  bool   // a cancellation is breaking the group
}

// A slot holds a transfer that the backend has. It is reused, because a new Pinner
// costs more than a small transfer.
type slot struct {
	posted // zero while it is free
	pins   runtime.Pinner
}

type posted struct {
	transfer
	id           uint64 // by which the library knows it
	work         *Work
	ctx          context.Context
	cancellation *cancellation // nil until its context has ended
}

func (ts *transfers) init(g *Group) {
	ts.g, ts.engine, ts.withdraws, ts.blocking.id = g, ts, g.traits.Withdraws, bindings.SendRecvID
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
		id, peer, failure := ts.library.group.Await(&ts.driver)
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

// run performs a blocking send, receive or both, and returns the rank that it received from.
// As the driver it makes one call of the library, and allocates nothing.
func (ts *transfers) run(ctx context.Context, op string, list ...transfer) (from int, err error) {
	g := ts.g
	err = g.validateTransfers(ctx, op, true, list)
	ts.mu.Lock()
	if err == nil && len(list) == 1 && list[0].kind == KindSend && ts.try(&list[0]) {
		ts.mu.Unlock()
		return noRank, nil
	}
	if err != nil || ts.library == nil || !g.usable() || !ts.tryDrive() {
		ts.mu.Unlock()
		return ts.postAndWait(ctx, op, list, err)
	}
	var described [2]bindings.Transfer
	for i := range list {
		ts.recordStart(&list[i], nil)
		list[i].describe(&described[i])
	}
	if ts.withdrawable(&list[0]) {
		ts.blocking.ctx, ts.blocking.transfer = ctx, list[0]
	} else {
		ts.running = ctx
	}
	ts.enterLibrary()
	ts.library.transfersGuard.Yield()
	from, err = ts.library.group.SendRecv(ts, described[:len(list)])
	ts.leaveLibrary()
	c, withdrawn := ts.blocking.cancellation, err == nil && from == bindings.Withdrawn
	if withdrawn {
		from, err = noRank, ts.withdrawn(&ts.blocking)
	}
	ts.running, ts.blocking = nil, posted{id: bindings.SendRecvID}
	switch {
	case c.breaks():
		ts.mu.Unlock()
		from, err = noRank, <-c.gaveUp
		ts.mu.Lock()
	case err != nil && !withdrawn:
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
	if refusal == nil && ts.try(t) {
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
	ts.calls.Detach()
	w := &Work{driver: &ts.driver, source: noRank, sequence: t.sequence}
	ts.postToBackend(ctx, t, w)
	return w
}

// sentWork stands for every send that has ended as it started.
var sentWork = finishedWork(nil)

// try spares a short send, or a receive whose message has come, its slot, its pin and a driver.
func (ts *transfers) try(t *transfer) bool {
	behindOthers := t.kind == KindRecv && ts.count() > 0
	if behindOthers || ts.library == nil || !ts.g.usable() {
		return false
	}
	var described bindings.Transfer
	if t.describe(&described); !ts.library.group.TryTransfer(&described) {
		return false
	}
	t.release()
	ts.recordInstant(t)
	return true
}

func (ts *transfers) postToBackend(ctx context.Context, t *transfer, w *Work) {
	if len(ts.free) == 0 {
		ts.free, ts.slots = append(ts.free, len(ts.slots)), append(ts.slots, new(slot))
	}
	id := ts.free[len(ts.free)-1]
	s := ts.slots[id]
	s.transfer, s.id, s.work, s.ctx = *t, uint64(id), w, ctx
	ts.free = ts.free[:len(ts.free)-1]

	ts.tickByTimer()
	err := ErrClosed
	switch {
	case !ts.g.usable():
	case ts.library != nil:
		described := bindings.Transfer{ID: s.id}
		t.describe(&described)
		err = ts.library.group.Post(described, &s.pins)
	default:
		err = ts.postToCustom(ctx, id, t)
	}
	switch {
	case err != nil:
		ts.complete(id, noRank, err)
	case ts.pending():
		ts.request(t.tensor.Bytes() >= longBytes)
	}
}

// postToCustom unlocks meanwhile, because the backend may hold a lock of its own both in Post and around done.
func (ts *transfers) postToCustom(ctx context.Context, id int, t *transfer) error {
	backend, withdrawable := ts.g.backend.(custom).backend, ts.withdrawable(t)
	ts.mu.Unlock()
	defer ts.mu.Lock()
	call := Call{Kind: t.kind, Dst: t.tensor, Peer: t.peer, Tag: t.tag}
	done := func(peer int, err error) {
		if withdrawable && err != nil && err == ctx.Err() { //nolint:errorlint // a wrapped one is a failure's cause
			peer, err = bindings.Withdrawn, nil
		}
		ts.mu.Lock()
		defer ts.mu.Unlock()
		ts.complete(id, peer, err)
	}
	if withdrawable {
		return backend.(withdrawer).PostContext(ctx, call, done)
	}
	return backend.Post(call, done)
}

// complete ends a transfer that the backend has let go of. After an error it unlocks meanwhile.
func (ts *transfers) complete(id, peer int, err error) {
	s := ts.slots[id]
	p := s.posted
	s.pins.Unpin()
	s.posted, ts.free = posted{}, append(ts.free, id)
	switch {
	case p.cancellation.breaks():
		go ts.finishGivenUp(p)
		return
	case err != nil:
		ts.mu.Unlock()
		peer, err = noRank, ts.g.mapError(p.ctx, p.kind.String(), err)
		ts.mu.Lock()
	case peer == bindings.Withdrawn:
		peer, err = noRank, ts.withdrawn(&p)
	}
	ts.finishTransfer(&p.transfer, p.work, peer, err)
}

func (ts *transfers) finishGivenUp(p posted) {
	err := <-p.cancellation.gaveUp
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
