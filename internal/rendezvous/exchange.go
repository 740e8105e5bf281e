package rendezvous

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d/store"
)

// Exchange is the store in which ranks that have met swap their addresses. It
// finds out who was late if they run out of time.
//
// The rank that should set a key may itself be waiting for another. So each rank
// notes which key it awaits, and those that await no absent key are the late ones.
type Exchange struct {
	store.Store
	notes      store.Store
	rank, size int
}

// NewExchange takes the group's own part of the store.
func NewExchange(s store.Store, rank, size int) *Exchange {
	return &Exchange{Store: s, notes: store.Prefixed(s, "exchange"), rank: rank, size: size}
}

// Get notes the key, and waits for it.
func (e *Exchange) Get(ctx context.Context, key string) ([]byte, error) {
	if err := e.notes.Set(ctx, waitingKey(e.rank), []byte(key)); err != nil {
		return nil, err
	}
	return e.Store.Get(ctx, key)
}

// GiveUp tells the others that this rank's time has run out. It returns the
// deadline error of the first rank to give up, which holds a [*MissingError], or
// nil if no late rank was found.
func (e *Exchange) GiveUp(ctx context.Context) error {
	return e.giveUp(ctx, func(ctx context.Context) verdict { return verdict{Missing: e.findLate(ctx)} })
}

// GiveUpOn is [Exchange.GiveUp] for a rank whose backend has said who is late, and in which words.
func (e *Exchange) GiveUpOn(ctx context.Context, late int, words string) {
	_ = e.giveUp(ctx, func(context.Context) verdict { return verdict{Missing: []int{late}, Words: words} })
}

func (e *Exchange) giveUp(ctx context.Context, judge func(context.Context) verdict) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if quitters, err := e.notes.Add(ctx, quittersKey, 1); err != nil || quitters > 1 {
		return e.awaitVerdict(ctx)
	}
	v := judge(ctx)
	v.Quitter, v.Met = &e.rank, true
	_ = e.notes.Set(ctx, verdictKey, encode(v)) // the others then keep their own errors
	return blameFor(v)
}

// EarlierDeadline is for a rank that lost a peer. If that peer only gave up, it
// returns what [Exchange.GiveUp] returned there.
func (e *Exchange) EarlierDeadline(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), newsDelay)
	defer cancel()
	return e.awaitVerdict(ctx)
}

func (e *Exchange) awaitVerdict(ctx context.Context) error {
	v, _ := decode[verdict](e.notes.Get(ctx, verdictKey)) // without one, nobody is blamed
	return blameFor(v)
}

func blameFor(v verdict) error {
	switch {
	case len(v.Missing) == 0:
		return nil
	case v.Words != "":
		return fmt.Errorf("%w (its backend said %q)", v.err(), v.Words)
	}
	return v.err()
}

// findLate finds nobody if the store fails.
func (e *Exchange) findLate(ctx context.Context) (late []int) {
	for rank := range e.size {
		switch waiting, err := e.isWaiting(ctx, rank); {
		case err != nil:
			return nil
		case !waiting && rank != e.rank:
			late = append(late, rank)
		}
	}
	return late
}

func (e *Exchange) isWaiting(ctx context.Context, rank int) (bool, error) {
	if noted, err := e.notes.Check(ctx, waitingKey(rank)); !noted {
		return false, err
	}
	key, err := e.notes.Get(ctx, waitingKey(rank))
	if err != nil {
		return false, err
	}
	present, err := e.Check(ctx, string(key))
	return !present, err
}
