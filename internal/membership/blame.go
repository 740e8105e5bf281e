package membership

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// blame turns an outcome into this rank's error, which names the rank at fault.
// own is the error of a step that failed here, if one did.
func (r *Round) blame(caller context.Context, o outcome, own error) error {
	switch {
	case o.Kind <= formed || o.Kind > failed, own != nil && (!fault.IsEffect(own) || o.Origin == r.cfg.Rank):
		return own
	case own != nil && o.Kind == lost && o.Peer == r.cfg.Rank: // a peer saw this rank give up, before it could say why
		return own
	case o.Kind == mismatch || o.Kind == lost:
		return fault.Blame(o.Peer, fault.Newf(kindErrors[o.Kind], "%s", o.Message))
	case o.Kind != deadline && o.Kind != canceled:
		if o.Peer == fault.NoRank {
			o.Peer = o.Origin
		}
		return fault.Blame(o.Peer, fault.Newf(kindErrors[o.Kind], "%w: rank %d failed: %s", fault.ErrAborted, o.Origin, o.Message))
	}

	peer, err := o.Origin, fmt.Errorf("rank %d gave up: %w", o.Origin, cmp.Or(caller.Err(), kindErrors[o.Kind]))
	if len(o.late.Ranks) > 0 {
		peer, err = o.late.Ranks[0], fmt.Errorf("%s %s before %w", fault.Ranks(o.late.Ranks), o.late.How, err)
	}
	if o.Kind == canceled && caller.Err() == nil {
		peer, err = o.Origin, fmt.Errorf("%w: %w", fault.ErrAborted, err)
	}
	return fault.Blame(peer, err)
}

// lateRanks are those that held up a round.
type lateRanks struct {
	Ranks []int // ascending
	How   string
}

// findLate returns the same on all members. Deadlines tend to pass together, so
// only the origin of the outcome searches, and the others answer it and read the result.
//
// The late ranks are those that never arrived. After a deadline, if all did, they
// are those that no longer answer, as a stopped process does not. If all answer,
// they are those that were not waiting for another rank's key.
func (r *Round) findLate(ctx context.Context, o outcome) (late lateRanks) {
	if o.Kind != deadline && o.Kind != canceled {
		return late
	}
	waiting := r.keys.isWaiting(ctx)
	if o.Origin != r.cfg.Rank {
		// Whatever fails here, this rank still has the outcome to report.
		if waiting {
			_ = r.keys.Set(ctx, r.own(waitingKey), nil)
		}
		_ = r.keys.Set(ctx, r.own(aliveKey), nil)
		late, _ = rendezvous.Decode[lateRanks](r.keys.Get(ctx, lateKey))
		return late
	}

	late = lateRanks{r.missing(ctx, rankKey, 0, r.cfg.Size), "never arrived"}
	if len(late.Ranks) == 0 && o.Kind == deadline {
		answers, cancel := context.WithTimeout(ctx, timeouts.RootCause)
		defer cancel()
		key := waitingKey
		if r.keys.Wait(answers, r.keysOfOthers(aliveKey, 0, r.cfg.Size)...) != nil {
			key = aliveKey
		}
		late = lateRanks{r.missing(ctx, key, 0, r.cfg.Size), "arrived but did not finish connecting"}
		if len(late.Ranks) == 0 && !waiting {
			late.Ranks = []int{r.cfg.Rank}
		}
	}
	_ = r.keys.Set(ctx, lateKey, rendezvous.Encode(late))
	return late
}

// missing returns the other ranks, from low up to high, that have not set their
// key. It bisects, which is quick when they are few. If the store fails it finds none.
func (r *Round) missing(ctx context.Context, key string, low, high int) []int {
	switch all, err := r.keys.Check(ctx, r.keysOfOthers(key, low, high)...); {
	case all || err != nil:
		return nil
	case high-low == 1:
		return []int{low}
	}
	middle := (low + high) / 2
	return append(r.missing(ctx, key, low, middle), r.missing(ctx, key, middle, high)...)
}

func (r *Round) keysOfOthers(key string, low, high int) []string {
	var keys []string
	for rank := low; rank < high; rank++ {
		if rank != r.cfg.Rank {
			keys = append(keys, key+strconv.Itoa(rank))
		}
	}
	return keys
}
