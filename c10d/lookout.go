package c10d

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/rendezvous"
)

const lookoutInterval = 100 * time.Millisecond

// A lookout ends the forming of a group when a member goes away. The members
// wait in the store, which does not notice; the parent's backend does.
type lookout struct {
	parent  *Group
	members []int // as the parent numbers them

	own  atomic.Pointer[store.Store] // set once the members have met
	loss error                       // as the parent's backend reports it, if it ended meet
}

// formedKey says that a member has done its part, and may leave.
func formedKey(rank int) string { return "formed/" + strconv.Itoa(rank) }

// meet is a meetFunc.
func (l *lookout) meet(ctx context.Context, s store.Store, name string, rank, size int, terms string,
	link func(context.Context, store.Store) error,
) error {
	backend, canTell := l.parent.backend.(*native)
	watched, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	if canTell {
		watching.Go(func() { cancel(l.watch(watched, backend)) })
	}
	own, err := rendezvous.Meet(watched, s, name, rank, size, terms)
	if err == nil {
		l.own.Store(&own)
		err = link(watched, own)
	}
	// After the meeting, the loss may show as any error of the new backend. But a
	// member that left after its deadline is not the cause.
	_, spotted := errors.AsType[*rendezvous.LostError](context.Cause(watched))
	interrupted := spotted && (own != nil && !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled))
	cancel(nil)
	watching.Wait()

	switch {
	case !canTell:
	case err == nil:
		_ = own.Set(ctx, formedKey(rank), nil) // needless if the store has gone
	case interrupted || errors.Is(fromRendezvous(err), ErrPeerLost):
		_, l.loss = l.look(ctx, backend)
	}
	return err
}

// watch returns a *rendezvous.LostError, or nil once ctx has ended.
func (l *lookout) watch(ctx context.Context, backend *native) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(lookoutInterval):
		}
		if rank, err := l.look(ctx, backend); err != nil && l.parent.usable() {
			return &rendezvous.LostError{Rank: rank}
		}
	}
}

// look returns the first member that has gone while it was still needed, and why.
func (l *lookout) look(ctx context.Context, backend *native) (rank int, why error) {
	for rank, member := range l.members {
		if why := backend.checkPresent(member); why != nil && !l.hasFormed(ctx, rank) {
			return rank, why
		}
	}
	return noRank, nil
}

func (l *lookout) hasFormed(ctx context.Context, rank int) bool {
	own := l.own.Load()
	if own == nil {
		return false // no member can link without this one
	}
	formed, _ := (*own).Check(ctx, formedKey(rank)) // a lost store vouches for nobody
	return formed
}
