package c10d

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

const maxNameBytes = 256

// Subgroup forms a group of some of g's ranks, which it numbers in ascending
// order. Only those ranks call it, with the same name; the others do nothing.
//
// Groups of one name have the same members or none in common. The name takes 1
// to 256 bytes. The new group works and fails apart from g, and the context
// governs this call only. If a member dies or leaves g first, the call gets
// [ErrPeerLost] and g is broken, as by any collective.
func (g *Group) Subgroup(ctx context.Context, name string, ranks []int) (*Group, error) {
	const op = "Subgroup"
	if err := g.requireGoPeers(op); err != nil {
		return nil, err
	}
	members := slices.Sorted(slices.Values(ranks))
	if err := g.checkSubgroup(ctx, name, members); err != nil {
		return nil, g.opError(op, err)
	}
	// The lowest member keeps apart the disjoint groups of one name.
	return g.formChild(ctx, op, fmt.Sprintf("subgroup %d %s", members[0], name), name, members)
}

func (g *Group) checkSubgroup(ctx context.Context, name string, members []int) error {
	if ctx == nil {
		return errNilContext
	}
	if name == "" || len(name) > maxNameBytes {
		return invalid("the name has %d bytes, and needs 1 to %d", len(name), maxNameBytes)
	}
	for i, rank := range members {
		if rank < 0 || rank >= g.Size() {
			return invalid("rank %d is outside the group of %d ranks", rank, g.Size())
		}
		if i > 0 && rank == members[i-1] {
			return invalid("rank %d is listed twice", rank)
		}
	}
	if !slices.Contains(members, g.rank) {
		return invalid("this rank is not among %v, and only members call Subgroup", members)
	}
	return nil
}

// Split is a collective that forms a group of the ranks of each color, numbered
// by key and then by their rank in g. A rank with a negative color joins none,
// and gets a nil group. The groups of g's second Split are named "split 2 color 0",
// "split 2 color 1" and so on.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	const op = "Split"
	ctx, whole := g.beginCompound(ctx, op)
	defer whole.end()
	if err := g.requireGoPeers(op); err != nil {
		return nil, err
	}
	const colorAt, keyAt, serialAt, fields = 0, 1, 2, 3
	ours := []int{colorAt: color, keyAt: key, serialAt: int(g.splits.Add(1))}
	all := make([]int, fields*g.Size())
	if err := g.AllGather(ctx, tensor.Of(all), tensor.Of(ours)); err != nil {
		return nil, renamed(op, err)
	}
	if color < 0 {
		return nil, nil //nolint:nilnil // no group is the answer
	}
	var members []int
	for rank := range g.Size() {
		if all[rank*fields+colorAt] == color {
			members = append(members, rank)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int {
		return cmp.Compare(all[a*fields+keyAt], all[b*fields+keyAt])
	})
	// Rank 0's count names this split, so the ranks need not have counted alike.
	name := fmt.Sprintf("split %d color %d", all[serialAt], color)
	return g.formChild(ctx, op, name, name, members)
}

// While a subgroup forms, each member watches this many, from itself on. Watching all would connect
// every pair of ranks, and the first to notice a loss tells the others through the store.
const watchedMembers = 16

// formChild takes a key that tells the new group from g's other subgroups, and its members as g numbers them.
func (g *Group) formChild(ctx context.Context, op, key, name string, members []int) (*Group, error) {
	if !g.usable() {
		return nil, g.unusable(op)
	}
	ctx, cancel := context.WithTimeout(ctx, g.world.plan.Timeout)
	defer cancel()
	worldRanks := make([]int, len(members))
	for i, rank := range members {
		worldRanks[i] = g.worldRanks[rank]
	}
	self := slices.Index(members, g.rank)
	child, err := g.world.form(ctx, g.name+"/"+name, worldRanks, membership.Config{
		Store: g.world.conn.Store, Name: g.round.ID + "/" + key,
		Rank: self, Settings: fmt.Sprint("members ", members),
		LastWill: !g.traits.knowsPresence,
		FindLost: func() int {
			for i := range min(len(members), watchedMembers) {
				if at := (self + i) % len(members); g.checkPresent(members[at]) != nil {
					return at
				}
			}
			return fault.NoRank
		},
	})
	if err == nil {
		return child, nil
	}

	// The error numbers the ranks within the new group.
	peer, cause := fault.Blamed(err)
	if peer >= 0 && peer < len(members) {
		peer = members[peer]
	}
	peer, cause = fault.Blamed(g.world.storeError(fault.Blame(peer, cause), g.GroupRank(0)))
	if errors.Is(cause, ErrPeerLost) && slices.Contains(members, peer) {
		if loss := g.awaitLoss(ctx, peer); loss != nil {
			return nil, g.fail(op, loss)
		}
	}
	if !g.usable() {
		return nil, g.unusable(op)
	}
	failure := g.opError(op, fault.Blame(peer, fmt.Errorf("among ranks %v, numbered from 0: %w", members, cause)))
	g.world.failure.CompareAndSwap(nil, failure)
	return nil, failure
}

// awaitLoss returns what g knows of a member that the store calls lost. The store's word may come first.
func (g *Group) awaitLoss(ctx context.Context, rank int) error {
	ctx, cancel := context.WithTimeout(ctx, timeouts.RootCause)
	defer cancel()
	for pause := (timeouts.Backoff{Limit: timeouts.Poll}); ; {
		if loss := g.checkPresent(rank); loss != nil || !g.traits.knowsPresence || !g.usable() || pause.Sleep(ctx) != nil {
			return loss
		}
	}
}

// checkPresent returns an error if the rank is known to have died, left or given up.
func (g *Group) checkPresent(rank int) error {
	if rank == g.rank && !g.usable() {
		return ErrAborted
	}
	if rank != g.rank && g.usable() {
		return g.backend.checkPresent(rank)
	}
	return nil
}
