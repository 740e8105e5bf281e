package c10dtest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// Suite is the conformance suite. Its zero value asks for every rule, on tensors in host memory.
type Suite struct {
	// Device places the tensors of a rank of the world.
	Device func(worldRank int) tensor.Device
	// AnyOrder excuses a backend from reducing in rank order, from rounding 16-bit floats
	// only once, and from adding before it scales an average. All ranks must still get the same bits.
	AnyOrder bool
	// NoTags excuses a backend from tags other than 0, and from [c10d.AnySource]. Unless it is nccl,
	// [c10d.SendValue] then works only for values of up to 144 bytes, since a longer one takes a tag of its own.
	NoTags bool
	// NoWithdrawals excuses a backend from withdrawing a receive whose context ends. It must then break the group.
	NoWithdrawals bool
	// Lacks names the reductions that a backend refuses, with [c10d.ErrInvalid].
	Lacks func(op c10d.ReduceOp, dtype tensor.DType) bool
	// Skip leaves out cases by their names, such as "failures/deadline". Each is reported as skipped.
	Skip func(name string) bool
}

// Test runs every case as a subtest on 1, 2, 3 and 8 ranks inside this process,
// or on cfg.Size ranks if that is set. They join as for [RunConfig].
func (s Suite) Test(t *testing.T, cfg c10d.Config) {
	t.Helper()
	sizes := []int{1, 2, 3, 8}
	if cfg.Size > 0 {
		sizes = []int{cfg.Size}
	}
	for _, cfg.Size = range sizes {
		for _, c := range s.cases(cfg.Size) {
			t.Run(fmt.Sprintf("ranks=%d/%s", cfg.Size, c.name), func(t *testing.T) {
				if s.skips(c) {
					t.Skip("Suite.Skip leaves it out")
				}
				RunConfig(t, cfg, func(t testing.TB, g *c10d.Group) { s.run(t, g, c) })
			})
		}
	}
}

// TestRank runs every case on one rank of a job that is already running, such as
// one of real processes. All ranks of g, 16 at most, call it alike.
//
// Cases that break a group do so to a subgroup, so g stays usable if all pass.
// The first case that fails aborts g, which stops the other ranks too.
func (s Suite) TestRank(t testing.TB, g *c10d.Group) {
	t.Helper()
	for _, c := range s.cases(g.Size()) {
		if !s.skips(c) {
			s.runLabelled(t, g, c)
		} else if g.Rank() == 0 {
			t.Logf("skipped %s: Suite.Skip leaves it out", c.name)
		}
	}
}

func (s Suite) skips(c testCase) bool { return s.Skip != nil && s.Skip(c.name) }

// runLabelled puts the rank and the case in front of each message.
func (s Suite) runLabelled(t testing.TB, g *c10d.Group, c testCase) {
	ctx, cancel := context.WithTimeout(t.Context(), defaultDeadline)
	defer cancel()
	solo := newRankGroup(ctx, t)
	var running sync.WaitGroup
	running.Go(func() {
		t := solo.member(fmt.Sprintf("rank %d in %s", g.Rank(), c.name))
		reportPanic(t, func() { s.run(t, g, c) })
	})
	running.Wait()
	if solo.first != "" {
		defer g.Abort(context.Cause(solo.ctx)) // only once t has stopped, so that it counts as the first
	}
	solo.finish()
}

type testCase struct {
	name     string
	minRanks int
	run      func(*member)
}

// maxRanks is as many as can add the inputs of AnyOrder without rounding.
const maxRanks = 16

func (s Suite) cases(size int) []testCase {
	all := slices.Concat(collectiveCases(), s.reductionCases(), s.transferCases(), s.withdrawalCases(), groupCases(), refusalCases(), failureCases())
	return slices.DeleteFunc(all, func(c testCase) bool { return size < c.minRanks })
}

func (s Suite) run(t testing.TB, g *c10d.Group, c testCase) {
	require.LessOrEqual(t, g.Size(), maxRanks, "the suite's number of ranks")
	m := &member{TB: t, Group: g, ctx: t.Context(), anyOrder: s.AnyOrder}
	if s.Device != nil {
		m.device = s.Device(g.WorldRank(g.Rank()))
	}
	c.run(m)
	m.barrier()
	for _, b := range m.buffers {
		require.NoError(t, b.Free())
	}
}

// member is one rank in one case.
type member struct {
	testing.TB
	*c10d.Group
	ctx      context.Context
	device   tensor.Device
	anyOrder bool
	seed     uint64
	buffers  []*scenario.Buffer
}

// Name settles which of the two embedded names testify prints.
func (m *member) Name() string { return m.TB.Name() }

func (m *member) last() int     { return m.Size() - 1 }
func (m *member) next() int     { return (m.Rank() + 1) % m.Size() }
func (m *member) previous() int { return (m.Rank() + m.last()) % m.Size() }

func (m *member) barrier() {
	m.Helper()
	require.NoError(m, m.Barrier(m.ctx))
}

// check runs a scenario with fresh inputs and the next root.
func (m *member) check(s scenario.Scenario) {
	m.Helper()
	m.seed++
	s.Seed, s.Root, s.Device, s.Exact = m.seed, int(m.seed/3)%m.Size(), m.device, m.anyOrder
	s.Check(m.ctx, m, m.Group)
}

func (m *member) buffer(dtype tensor.DType, layout scenario.Layout, data []byte) *scenario.Buffer {
	m.Helper()
	b := scenario.NewBuffer(m, m.device, dtype, layout, data, 1)
	m.buffers = append(m.buffers, b)
	return b
}

func (m *member) zeros(dtype tensor.DType, n int) tensor.Tensor {
	m.Helper()
	return m.buffer(dtype, scenario.Contiguous, make([]byte, n*dtype.Size())).Tensor
}

func (m *member) ints(values ...int) *scenario.Buffer {
	m.Helper()
	return m.buffer(tensor.Of(values).DType(), scenario.Contiguous, scenario.Bytes(values))
}

func (m *member) expectInts(b *scenario.Buffer, want ...int) {
	m.Helper()
	require.Equal(m, want, scenario.As[int](b.Read(m)))
}

// subgroup forms a group that the caller closes.
func (m *member) subgroup(parent *c10d.Group, name string, ranks []int) *c10d.Group {
	m.Helper()
	g, err := parent.Subgroup(m.ctx, name, ranks)
	require.NoError(m, err)
	return g
}

// leave closes a group once no member needs it any more.
func (m *member) leave(g *c10d.Group) {
	m.Helper()
	require.NoError(m, g.Barrier(m.ctx))
	require.NoError(m, g.Close())
}

// expectMembers checks who is in a group, by asking it and by using it.
func (m *member) expectMembers(g *c10d.Group, ranks []int) {
	m.Helper()
	require.Equal(m, len(ranks), g.Size())
	require.Equal(m, slices.Index(ranks, m.Rank()), g.Rank())
	for rank := range m.Size() {
		require.Equal(m, slices.Index(ranks, rank), g.GroupRank(m.WorldRank(rank)))
	}
	for i, rank := range ranks {
		require.Equal(m, m.WorldRank(rank), g.WorldRank(i))
	}
	all := m.ints(make([]int, g.Size())...)
	require.NoError(m, g.AllGather(m.ctx, all.Tensor, m.ints(m.Rank()).Tensor))
	m.expectInts(all, ranks...)
}

// span lists the numbers from first up to, but without, end.
func span(first, end int) []int {
	var numbers []int
	for i := first; i < end; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}
