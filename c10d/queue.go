package c10d

import (
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/tensor"
)

// queue keeps a group's collectives in order, and is the engine of their driver.
type queue struct {
	driver
	g        *Group
	sequence uint32
	waiting  []*queued
	spare    *queued // reused, because allocating one takes a fifth of a small call
	calls    flight.Ring
	race     raceCheck
}

type queued struct {
	work *Work
	ctx  context.Context
	call Call
	long bool
}

func (q *queue) idle() bool    { return !q.driving && len(q.waiting) == 0 }
func (q *queue) pending() bool { return len(q.waiting) > 0 }
func (q *queue) long() bool    { return q.pending() && q.waiting[0].long }

func (q *queue) checkContexts() bool {
	for _, next := range q.waiting {
		if next.ctx.Err() != nil && q.g.usable() {
			op, cause := next.call.Kind.String(), interrupted(next.ctx, "waiting behind an earlier call")
			go func() { _ = q.g.fail(op, cause) }() // it waits for the driver, and the calls report it
			break
		}
	}
	return q.pending()
}

func (q *queue) step() {
	next := q.waiting[0]
	if q.waiting[0] = nil; len(q.waiting) == 1 {
		q.waiting = q.waiting[:0] // keeps the room for the next call
	} else {
		q.waiting = q.waiting[1:]
	}
	q.finish(next.work, q.perform(next.ctx, &next.call))
	*next, q.spare = queued{}, next
}

// perform runs a numbered call as the driver, and unlocks meanwhile.
func (q *queue) perform(ctx context.Context, call *Call) (err error) {
	g := q.g
	q.running = ctx
	if g.usable() && ctx.Err() == nil {
		q.enterLibrary()
		err = runOn(ctx, g.backend, &q.driver, call)
		q.leaveLibrary()
		if err != nil {
			q.mu.Unlock()
			err = g.mapError(ctx, call.Kind.String(), err)
			q.mu.Lock()
		}
	} else {
		q.mu.Unlock()
		err = g.tooLate(ctx, call.Kind.String())
		q.mu.Lock()
	}
	call.release()
	q.running = nil
	q.recordEnd(ctx, call.Sequence, err)
	return err
}

// run performs a collective. On an idle queue it allocates nothing.
func (g *Group) run(ctx context.Context, call *Call) error {
	err := g.validate(ctx, call)
	q := &g.queue
	q.mu.Lock()
	if err == nil && !q.race.isClear() {
		if err = q.race.check(ctx, call.Kind.String()); err != nil {
			call.release()
		}
	}
	if e := g.number(call, err); err == nil {
		q.race.inside, q.race.kind = true, call.Kind
		if q.idle() {
			q.driving = true
			err = q.perform(ctx, call)
			q.stopDriving(q.pending())
		} else {
			work := q.enqueue(ctx, call, e)
			q.mu.Unlock()
			err = work.Wait()
			q.mu.Lock()
		}
		q.race.inside = false
	}
	race := q.race.err
	q.mu.Unlock()
	if race != nil { // The first call fails too, since a peer may have taken the two in the other order.
		return g.fail(call.Kind.String(), race)
	}
	return err
}

// start gives a collective its place in the order, and leaves it to run.
func (g *Group) start(ctx context.Context, call *Call) *Work {
	refusal := g.validate(ctx, call)
	if refusal == nil && g.traits.waitsForEvents {
		if err := call.recordEvents(); err != nil {
			refusal = g.opError(call.Kind.String(), err)
		}
	}
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if refusal == nil && len(q.waiting) >= maxPending {
		call.release()
		refusal = g.opError(call.Kind.String(), errFull("collectives are queued"))
	}
	e := g.number(call, refusal)
	if refusal != nil {
		return finishedWork(refusal)
	}
	work := q.enqueue(ctx, call, e)
	q.request(q.long())
	return work
}

// maxPending bounds a group's queued collectives, and likewise its unfinished sends and receives.
const maxPending = 1 << 16

func errFull(what string) error {
	return fmt.Errorf("%w: %d %s, which is the limit: wait for some to finish", ErrUnavailable, maxPending, what)
}

var errNilContext = invalid("the context is nil")

// validate checks a call, and retains its tensors if it is good.
func (g *Group) validate(ctx context.Context, call *Call) error {
	if !g.usable() {
		return g.unusable(call.Kind.String())
	}
	err := errNilContext
	if ctx != nil {
		err = call.check(g.rank, g.Size())
	}
	if err == nil {
		err = call.retain()
	}
	if err != nil {
		return g.opError(call.Kind.String(), err)
	}
	return nil
}

// refuse spends a sequence number on a collective whose arguments make no Call.
func (g *Group) refuse(kind Kind, err error) error {
	if !g.usable() {
		return g.unusable(kind.String())
	}
	refusal := g.opError(kind.String(), err)
	g.queue.mu.Lock()
	defer g.queue.mu.Unlock()
	g.number(&Call{Kind: kind}, refusal)
	return refusal
}

// tooLate returns the error for a call whose group or context has ended before it could start.
func (g *Group) tooLate(ctx context.Context, op string) error {
	if !g.usable() {
		return g.unusable(op)
	}
	return g.fail(op, interrupted(ctx, "before the call started"))
}

// enqueue copies a call, which the flight recorder has as e.
func (q *queue) enqueue(ctx context.Context, call *Call, e *flight.Entry) *Work {
	e.Timed = true
	q.calls.Detach()
	next := q.spare
	if q.spare = nil; next == nil {
		next = new(queued)
	}
	next.work, next.ctx, next.call = &Work{driver: &q.driver, source: noRank, sequence: call.Sequence}, ctx, *call
	next.call.DstList, next.call.SrcList = slices.Clone(call.DstList), slices.Clone(call.SrcList)
	next.long = e.Count*max(tensor.DType(e.DType).Size(), 1) >= longBytes
	q.tickByTimer()
	q.waiting = append(q.waiting, next)
	return next.work
}
