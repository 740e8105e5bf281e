package c10d

import (
	"context"
	"errors"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// A cancellation deals with an unfinished transfer whose context has ended. There are three outcomes:
//
//   - The backend withdraws a transfer that no peer has seen or matched, and the group goes on.
//   - Any other may finish within its grace period. The call then succeeds, so that
//     a race with an arrival neither loses a message nor breaks the group.
//   - After that period, or at once if it is not withdrawable, the transfer breaks the group.
//
// The lock of the transfers guards its fields.
type cancellation struct {
	overdue time.Time  // the end of the grace period; zero while a deadline is being explained
	blamed  int        // the rank at the end of the chain of waits
	chain   string     // a clause about that chain
	gaveUp  chan error // nil unless it breaks the group; then it gets the call's error
}

// breaks reports whether the call must wait for gaveUp, whatever the backend has said. c may be nil.
func (c *cancellation) breaks() bool { return c != nil && c.gaveUp != nil }

func (ts *transfers) withdrawable(t *transfer) bool { return ts.withdraws && !t.paired }

// grace is short for a send, which may be waiting for a receive that never comes.
func (t *transfer) grace() time.Duration {
	if t.kind == KindSend {
		return timeouts.FinishSend
	}
	const slowLink = 10 << 20 // bytes a second
	return timeouts.FinishReceive + time.Duration(t.tensor.Bytes()/slowLink)*time.Second
}

// Err is the interrupt of a blocking transfer. It ends only one that is not withdrawable.
func (ts *transfers) Err() error {
	if ts.running != nil {
		return ts.running.Err()
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.checkContext(&ts.blocking)
	return nil
}

func (ts *transfers) checkContexts() bool {
	ts.checkContext(&ts.blocking) // a library that other transfers keep busy is slow to ask
	for _, s := range ts.slots {
		ts.checkContext(&s.posted)
	}
	return ts.count() > 0
}

// checkContext takes the next step of a transfer's cancellation, if its context has ended.
func (ts *transfers) checkContext(p *posted) {
	if p.ctx == nil || ts.givingUp || p.ctx.Err() == nil || !ts.g.usable() {
		return
	}
	if p.cancellation == nil {
		ts.startCancellation(p)
	}
	switch c := p.cancellation; {
	case !ts.withdrawable(&p.transfer):
		ts.giveUp(*p)
	case c.overdue.IsZero():
	case time.Now().After(c.overdue):
		ts.giveUp(*p)
	case ts.library != nil:
		// It asks on every tick, because the driver may not have passed a blocking transfer on yet.
		_ = ts.library.group.Withdraw(p.id) // only a backend that cannot withdraw refuses
	}
}

// startCancellation explains a deadline before the withdrawal, while the wait is still a part of the chain.
func (ts *transfers) startCancellation(p *posted) {
	c, peer := &cancellation{blamed: p.peer}, p.peer
	p.cancellation = c
	if ts.library == nil || !ts.withdrawable(&p.transfer) || peer == AnySource || !errors.Is(p.ctx.Err(), context.DeadlineExceeded) {
		c.overdue = time.Now().Add(p.grace())
		return
	}
	go func() {
		blamed, chain := ts.library.followWaits(peer)
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if p.cancellation == c { // or else the transfer has ended meanwhile
			c.blamed, c.chain, c.overdue = blamed, chain, time.Now().Add(p.grace())
			ts.checkContext(p)
		}
	}()
}

// withdrawn returns the error of a transfer that the backend has withdrawn.
func (ts *transfers) withdrawn(p *posted) error {
	peer, while := p.peer, p.waitingFor()
	if c := p.cancellation; c != nil { // a custom backend watches the context itself
		peer, while = c.blamed, while+c.chain
	}
	return ts.g.opError(p.kind.String(), fault.Blame(peer, fault.Withdrawal(interrupted(p.ctx, while))))
}

// giveUp starts to break the group, which ends the other transfers too. After a
// deadline the peer may be waiting itself, and only the library can tell for whom.
func (ts *transfers) giveUp(p posted) {
	g, gaveUp := ts.g, make(chan error, 1)
	p.cancellation.gaveUp, ts.givingUp = gaveUp, true
	go func() {
		cause := fault.Blame(p.peer, interrupted(p.ctx, p.waitingFor()))
		if errors.Is(p.ctx.Err(), context.DeadlineExceeded) {
			if explained := g.backend.expire(p.peer, p.waitingFor()); errors.Is(explained, context.DeadlineExceeded) {
				peer, err := blamed(explained)
				cause = fault.Blame(peer, withCause(p.ctx, err))
			}
		}
		gaveUp <- g.fail(p.kind.String(), cause)
	}()
}
