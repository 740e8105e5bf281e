package c10d

import (
	"context"

	"github.com/goc10d/goc10d/internal/fault"
)

// raceCheck notices a blocking collective that starts while another goroutine is inside one. Such calls may
// take their places in another order on each rank, and if they are alike, no comparison of calls shows it.
// The queue's lock guards it, which every call takes anyway.
type raceCheck struct {
	inside   bool      // a goroutine is in [Group.run]
	kind     Kind      // of that goroutine's call
	compound *compound // the one that is under way
	err      error     // the first race, with which [Group.run] breaks the group
}

// isClear is the whole check for a call that is neither in a race nor part of a compound.
func (r *raceCheck) isClear() bool { return !r.inside && r.compound == nil && r.err == nil }

// check returns an error unless a call with that context may start.
func (r *raceCheck) check(ctx context.Context, op string) error {
	switch {
	case r.err != nil:
	case r.compound != nil && ctx.Value(r.compound) == nil:
		r.err = errRace(op, r.compound.op)
	case r.inside:
		r.err = errRace(op, r.kind.String())
	}
	return r.err
}

func errRace(second, first string) error {
	return fault.Newf(ErrMismatch, "goroutines race to start collectives: %s began while another goroutine was in %s, "+
		"so the ranks may pair the wrong calls. Give each goroutine a group of its own with Split, "+
		"or have one goroutine start all the calls with their Async forms", second, first)
}

// A compound is a blocking call that is made of several collectives. Goroutines have no
// identity, so it is also the context by which those collectives are told from all others.
type compound struct {
	context.Context //nolint:containedctx // it is a context
	op              string
	queue           *queue
}

// beginCompound makes all that happens until the compound's end count as one blocking collective. Its parts
// take the returned context, or one derived from it. If the compound is in a race, its first part says so.
func (g *Group) beginCompound(ctx context.Context, op string) (context.Context, *compound) {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if ctx == nil || q.race.check(ctx, op) != nil || q.race.compound != nil {
		return ctx, nil // it is about to fail, or is itself part of a compound
	}
	c := &compound{ctx, op, q}
	q.race.compound = c
	return c, c
}

// end does nothing on nil.
func (c *compound) end() {
	if c != nil {
		c.queue.mu.Lock()
		c.queue.race.compound = nil
		c.queue.mu.Unlock()
	}
}

// Value has the compound under itself as the key, so that a context can be part of one on each of several groups.
func (c *compound) Value(key any) any {
	if key == c {
		return c
	}
	return c.Context.Value(key)
}
