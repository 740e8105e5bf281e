package c10d

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/goc10d/goc10d/internal/flight"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// queue keeps a group's collectives in order. A blocking call that finds it
// idle runs on its own goroutine; all others run on one that lasts until the
// queue is empty again.
type queue struct {
	mu       sync.Mutex
	sequence uint32
	running  context.Context // of the call under way, or nil if the queue is idle
	waiting  []*queued
	calls    flight.Ring
	ref      backendRef
}

type queued struct {
	ctx     context.Context
	call    Call
	work    *Work
	unwatch func() bool
	started chan struct{}
}

// run performs a collective. Its path for an idle queue allocates nothing.
func (g *Group) run(ctx context.Context, call *Call) error {
	refusal := g.validate(ctx, call)
	g.queue.mu.Lock()
	g.number(call, true, refusal)
	switch {
	case refusal != nil:
		g.queue.mu.Unlock()
		return refusal
	case g.queue.running != nil:
		work := g.enqueue(ctx, call)
		g.queue.mu.Unlock()
		return work.Wait()
	}
	g.queue.running = ctx
	g.queue.mu.Unlock()

	err := g.perform(ctx, call)
	if next := g.queue.next(call.Sequence, err); next != nil {
		go g.drain(next)
	}
	return err
}

// start gives a collective its place in the order, and leaves it to run.
func (g *Group) start(ctx context.Context, call *Call) *Work {
	refusal := g.validate(ctx, call)
	g.queue.mu.Lock()
	defer g.queue.mu.Unlock()
	if refusal == nil && len(g.queue.waiting) >= maxPending {
		refusal = g.rejectFull(call, "collectives are queued")
	}
	g.number(call, false, refusal)
	switch {
	case refusal != nil:
		return newWork().finish(refusal)
	case g.queue.running != nil:
		return g.enqueue(ctx, call)
	}
	g.queue.running = ctx
	first := newQueued(ctx, call)
	go g.drain(first)
	return first.work
}

// maxPending bounds a group's queued collectives, and likewise its unfinished sends and receives.
const maxPending = 1 << 16

// rejectFull refuses a validated call for which there is no room.
func (g *Group) rejectFull(call *Call, what string) error {
	call.release()
	return g.opError(call.Kind.String(),
		fmt.Errorf("%w: %d %s, which is the limit: wait for some to finish", ErrUnavailable, maxPending, what))
}

var errNilContext = invalid("the context is nil")

// validate checks a call, and retains its tensors if it is good.
func (g *Group) validate(ctx context.Context, call *Call) error {
	if !g.usable() {
		return g.unusable(call.Kind.String())
	}
	var err error
	switch {
	case ctx == nil:
		err = errNilContext
	case call.Kind == KindSend || call.Kind == KindRecv:
		err = call.checkTransfer(g.Size())
	default:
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
	g.number(&Call{Kind: kind}, true, refusal)
	return refusal
}

func (g *Group) perform(ctx context.Context, call *Call) error {
	defer call.release()
	if !g.usable() {
		return g.unusable(call.Kind.String())
	}
	if ctx.Err() != nil {
		return g.fail(call.Kind.String(), interrupted(ctx, "before the call started"))
	}
	var err error
	if builtIn, ok := g.backend.(*native); ok {
		err = builtIn.run(ctx, call) // saves copying the call
	} else {
		err = g.backend.Run(ctx, *call)
	}
	if err != nil {
		return g.mapError(ctx, call.Kind, err)
	}
	return nil
}

// nextSequence skips 0, which the library takes for "not given".
func (q *queue) nextSequence() uint32 {
	q.sequence = max(q.sequence+1, 1)
	return q.sequence
}

func newQueued(ctx context.Context, call *Call) *queued {
	q := &queued{ctx: ctx, call: *call, work: newWork()}
	q.call.DstList, q.call.SrcList = slices.Clone(call.DstList), slices.Clone(call.SrcList)
	return q
}

// enqueue needs the queue's lock.
func (g *Group) enqueue(ctx context.Context, call *Call) *Work {
	q := newQueued(ctx, call)
	q.started = make(chan struct{})
	q.unwatch = context.AfterFunc(ctx, func() { g.cancelQueued(q) })
	g.queue.waiting = append(g.queue.waiting, q)
	return q.work
}

// cancelQueued breaks the group for a waiting call whose context has ended. It leaves
// that to a running call whose context ends too: only that one can name the late ranks.
func (g *Group) cancelQueued(q *queued) {
	for yield := true; yield; {
		select {
		case <-q.started:
			return
		case <-time.After(timeouts.Poll):
		}
		g.queue.mu.Lock()
		running := g.queue.running
		g.queue.mu.Unlock()
		yield = running == nil || running.Err() != nil
	}
	_ = g.fail(q.call.Kind.String(), interrupted(q.ctx, "waiting behind an earlier call")) // drain reports it
}

// next records how a call ended. It then takes the oldest waiting one, or marks the queue as idle.
func (q *queue) next(ended uint32, err error) *queued {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ref.endUse()
	q.calls.End(ended, err)
	if len(q.waiting) == 0 {
		q.running = nil
		return nil
	}
	next := q.waiting[0]
	q.waiting[0], q.waiting = nil, q.waiting[1:]
	q.running = next.ctx
	next.unwatch()
	close(next.started)
	return next
}

func (g *Group) drain(q *queued) {
	for q != nil {
		err := g.perform(q.ctx, &q.call)
		// In this order, a blocking call that follows Wait finds the queue idle.
		next := g.queue.next(q.call.Sequence, err)
		q.work.finish(err)
		q = next
	}
}
