package membership

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// A launcher may kill the members of a round at any point, and start them again on the
// same store. Nothing tells a rank which attempt it belongs to, or whether the members
// of the round that it finds are alive. Two rules make up for that.
//
// A rank that finds anything wrong with a round that began before it came replaces the
// round, and those members that are alive follow it. Each rank of a dead round is
// started again and finds its own key taken, so such a round is always replaced. What
// is wrong with a round that began later is the work of live ranks, and fails it.
//
// A rank may also find nothing wrong with a dead round. So nobody connects until all
// members have passed a second barrier, which shows that they outlived the last arrival.

// errReplaced tells a member to go on to the next round.
var errReplaced = errors.New("the round was replaced")

func (r *Round) restartable() bool { return r.cfg.Restarts != rendezvous.NeverRestarted }

// replaceIfStale judges a round that began before this rank came, and returns the ID of the one to be in.
func (r *Round) replaceIfStale(ctx context.Context, ended bool) (string, error) {
	if !ended {
		if err := r.agree(ctx); !errors.Is(err, fault.ErrMismatch) {
			return r.ID, err
		}
	}
	// Only members that are already connecting report this, since they cannot follow.
	o := r.outcomeOf(fault.Blame(r.cfg.Rank, fmt.Errorf("%w: rank %d was started again, as %s, while the group was being formed",
		fault.ErrPeerLost, r.cfg.Rank, r.self.Process)))
	o.Replaced, o.Final = true, false
	o, err := r.propose(ctx, o)
	// An elastic job may go on at another size without the node that failed.
	if late := o.Final && r.owner == r.self && (o.Size == r.cfg.Size || o.Kind == mismatch); late || err != nil {
		return r.ID, err
	}
	return r.currentID(ctx, r.ID)
}

// isFinal reports whether no restart follows if this rank fails in such a way.
// A cancellation may come from the signal with which a launcher begins one.
func (r *Round) isFinal(k kind) bool {
	return r.cfg.Restarts == rendezvous.NoRestartsLeft && k != canceled
}
