package rendezvous

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/c10d/store"
)

// Exchange returns s for ranks that have met and now swap addresses in it. If a
// Get runs out of time, its error holds a [*MissingError].
//
// The rank that should set a key may itself be waiting for another. So each rank
// notes which key it awaits, and those that await no absent key are the late ones.
func Exchange(s store.Store, rank, size int) store.Store {
	return &exchange{Store: s, notes: store.Prefixed(s, "exchange"), rank: rank, size: size}
}

type exchange struct {
	store.Store
	notes      store.Store
	rank, size int
}

func (e *exchange) Get(ctx context.Context, key string) (value []byte, err error) {
	if err = e.notes.Set(ctx, waitingKey(e.rank), []byte(key)); err == nil {
		value, err = e.Store.Get(ctx, key)
	}
	if err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return value, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if v, failure := e.giveUp(ctx); failure == nil && len(v.Missing) > 0 {
		return nil, fmt.Errorf("%w: %w", &MissingError{Ranks: v.Missing, Met: true}, err)
	}
	return nil, err
}

// giveUp has the first rank that calls it look for the late ones, as in a meeting.
func (e *exchange) giveUp(ctx context.Context) (v verdict, err error) {
	switch quitters, err := e.notes.Add(ctx, quittersKey, 1); {
	case err != nil:
		return v, err
	case quitters > 1:
		return decode[verdict](e.notes.Get(ctx, verdictKey))
	}
	for rank := range e.size {
		switch waiting, err := e.isWaiting(ctx, rank); {
		case err != nil:
			return v, err
		case !waiting && rank != e.rank:
			v.Missing = append(v.Missing, rank)
		}
	}
	return v, e.notes.Set(ctx, verdictKey, encode(v))
}

func (e *exchange) isWaiting(ctx context.Context, rank int) (bool, error) {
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
