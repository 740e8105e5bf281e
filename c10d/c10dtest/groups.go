package c10dtest

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
)

func groupCases() []testCase {
	return []testCase{
		{"groups/members-only", 1, onlyMembersCall},
		{"groups/nested-and-overlapping", 3, groupsAtOnce},
		{"groups/split", 1, split},
	}
}

// onlyMembersCall forms one group twice, and lists its ranks backwards.
func onlyMembersCall(m *member) {
	ranks := slices.Compact([]int{m.Size() / 3, m.last()})
	if !slices.Contains(ranks, m.Rank()) {
		return
	}
	listed := slices.Clone(ranks)
	slices.Reverse(listed)
	for range 2 {
		g := m.subgroup(m.Group, "pair", listed)
		m.expectMembers(g, ranks)
		require.Equal(m, -1, g.WorldRank(len(ranks)))

		x := m.ints(m.Rank())
		require.NoError(m, g.Broadcast(m.ctx, x.Tensor, g.Size()-1))
		m.expectInts(x, m.last())
		m.leave(g)
	}
}

// groupsAtOnce has calls in flight on every group, which odd and even ranks start in opposite orders.
func groupsAtOnce(m *member) {
	type membership struct {
		*c10d.Group
		ranks []int
	}
	groups := []membership{{m.Group, span(0, m.Size())}}
	join := func(parent *c10d.Group, name string, inParent, ranks []int) *c10d.Group {
		if !slices.Contains(ranks, m.Rank()) {
			return nil
		}
		g := m.subgroup(parent, name, inParent)
		m.expectMembers(g, ranks)
		groups = append(groups, membership{g, ranks})
		return g
	}
	join(m.Group, "front", span(0, m.last()), span(0, m.last()))
	back := join(m.Group, "back", span(1, m.Size()), span(1, m.Size()))
	join(back, "inner", []int{0, m.Size() - 2}, []int{1, m.last()})

	const rounds, n = 3, 20_000
	started := slices.Clone(groups)
	if m.Rank()%2 == 1 {
		slices.Reverse(started)
	}
	var checks []func()
	for round := range rounds {
		for _, g := range started {
			x := m.ints(slices.Repeat([]int{m.Rank() + round}, n)...)
			work := g.AllReduceAsync(m.ctx, x.Tensor, c10d.Sum)
			checks = append(checks, func() {
				require.NoError(m, work.Wait())
				x.Expect(m, scenario.Bytes(slices.Repeat([]int{sum(g.ranks) + round*g.Size()}, n)), g.Name())
			})
		}
	}
	for _, check := range checks {
		check()
	}
	for _, g := range slices.Backward(groups[1:]) {
		m.leave(g.Group)
	}
}

func split(m *member) {
	// Falling keys reverse the ranks of each color.
	g, err := m.Split(m.ctx, m.Rank()%2, -m.Rank())
	require.NoError(m, err)
	ranks := slices.DeleteFunc(span(0, m.Size()), func(rank int) bool { return rank%2 != m.Rank()%2 })
	slices.Reverse(ranks)
	m.expectMembers(g, ranks)

	// Equal keys keep their order, and a negative color joins no group.
	inner, err := g.Split(m.ctx, min(g.Rank()-1, 0), 0)
	require.NoError(m, err)
	if g.Rank() == 0 {
		require.Nil(m, inner)
	} else {
		m.expectMembers(inner, ranks[1:])
		m.leave(inner)
	}
	m.leave(g)
}
