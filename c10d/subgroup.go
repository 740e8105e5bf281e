package c10d

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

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
// and gets a nil group.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	const op = "Split"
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
	return g.formChild(ctx, op, fmt.Sprintf("split %d %d", all[serialAt], color), "color "+strconv.Itoa(color), members)
}

func (g *Group) formChild(ctx context.Context, op, meeting, name string, members []int) (*Group, error) {
	if !g.usable() {
		return nil, g.unusable(op)
	}
	ctx, cancel := context.WithTimeout(ctx, g.world.timeout)
	defer cancel()
	go func() {
		select {
		case <-g.ended:
			cancel()
		case <-ctx.Done():
		}
	}()

	worldRanks := make([]int, len(members))
	for i, rank := range members {
		worldRanks[i] = g.worldRanks[rank]
	}
	watch := &lookout{parent: g, members: members}
	child, err := g.world.form(ctx, formation{
		meet:  watch.meet,
		store: g.store, meeting: meeting, terms: fmt.Sprint("members ", members),
		name: g.name + "/" + name, rank: slices.Index(members, g.rank), worldRanks: worldRanks,
	})
	switch {
	case err == nil:
		return child, nil
	case !g.usable():
		return nil, g.unusable(op)
	case watch.loss != nil:
		// Through g, members that come later learn who was first to go.
		return nil, g.fail(op, watch.loss)
	case g.world.session.lostRankZero(err):
		return nil, g.opError(op, blameServer(g.GroupRank(0), err))
	}
	// The meeting numbers ranks within the new group.
	failure := g.opError(op, err)
	failure.Err = fmt.Errorf("among ranks %v, numbered from 0: %w", members, failure.Err)
	if failure.Peer >= 0 && failure.Peer < len(members) {
		failure.Peer = members[failure.Peer]
	}
	return nil, failure
}
