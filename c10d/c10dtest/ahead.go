package c10dtest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// A rank that only gives data may run ahead of those that take it. These cases hold whether it does or not.
func aheadCases() []testCase {
	return []testCase{
		{"ahead/rooted-calls", 2, rootedCallsInARow},
		{"ahead/sends", 2, sendsInARow},
		{"ahead/giver-closes", 2, breaking(giverCloses)},
		{"ahead/two-roots", 2, breaking(twoRoots)},
		{"ahead/wrong-length", 2, breaking(takerOfWrongLength)},
		{"ahead/message-not-received", 2, untaken(func(m *member, g *c10d.Group) *c10d.Work {
			return g.SendAsync(m.ctx, m.ints(1).Tensor, m.last(), 0)
		})},
		{"ahead/broadcast-not-made", 2, untaken(func(m *member, g *c10d.Group) *c10d.Work {
			return g.BroadcastAsync(m.ctx, m.ints(1).Tensor, 0)
		})},
	}
}

// headStart lets a rank run ahead, if its backend does.
const headStart = 20 * time.Millisecond

// runLength is more calls than a backend buffers, in number and in bytes.
const runLength = 150

func lengthInRun(i int) int { return []int{1, 3, 200, 1, 9000, 40}[i%6] }

func rootedCallsInARow(m *member) {
	for k, kind := range []c10d.Kind{c10d.KindBroadcast, c10d.KindReduce, c10d.KindGather, c10d.KindScatter} {
		root := k % m.Size()
		if takes := (m.Rank() == root) == (kind == c10d.KindReduce || kind == c10d.KindGather); takes {
			time.Sleep(headStart)
		}
		for i := range runLength {
			if i == 2*runLength/3 {
				m.check(scenario.Scenario{Kind: c10d.KindAllReduce, DType: tensor.Int32, Len: 300})
				root = (root + 1) % m.Size()
			}
			scenario.Scenario{Kind: kind, DType: tensor.Int32, Len: lengthInRun(i), Root: root, Seed: uint64(i), Device: m.device}.Check(m.ctx, m, m.Group)
		}
	}
}

func sendsInARow(m *member) {
	if m.Rank() == m.last() {
		time.Sleep(headStart)
	}
	for i := range 4 * runLength {
		message := scenario.Noise(tensor.Int32, lengthInRun(i), uint64(i))
		switch m.Rank() {
		case 0:
			require.NoError(m, m.Send(m.ctx, tensor.Of(scenario.As[int32](message)), m.last(), 0))
			clear(message)
		case m.last():
			got := make([]int32, lengthInRun(i))
			_, err := m.Recv(m.ctx, tensor.Of(got), 0, 0)
			require.NoError(m, err)
			require.True(m, slices.Equal(scenario.As[int32](message), got), "message %d", i)
		}
	}
}

func giverCloses(m *member, g *c10d.Group) {
	x, y := m.ints(m.Rank()+7), m.ints(m.Rank()+8)
	if m.Rank() != 0 {
		time.Sleep(headStart)
	}
	require.NoError(m, g.Broadcast(m.ctx, x.Tensor, 0))
	m.expectInts(x, 7)
	switch m.Rank() {
	case 0:
		require.NoError(m, g.Send(m.ctx, y.Tensor, m.last(), 0))
		require.NoError(m, g.Close())
	case m.last():
		_, err := g.Recv(m.ctx, y.Tensor, 0, 0)
		require.NoError(m, err)
		m.expectInts(y, 8)
	}
}

// expectMismatchSoon is for a call in which this rank may not have waited for the rank that differs.
func (m *member) expectMismatchSoon(g *c10d.Group, err error, quotes ...string) {
	m.Helper()
	if err == nil {
		err = g.Barrier(m.ctx)
	}
	m.expectMismatch(g, err, quotes...)
}

// twoRoots has the last rank take itself for the root, so that it reads nothing and nobody reads from it.
func twoRoots(m *member, g *c10d.Group) {
	x, root := m.ints(m.Rank()), 0
	if m.Rank() == m.last() {
		root = m.last()
	}
	m.expectMismatchSoon(g, g.Broadcast(m.ctx, x.Tensor, root), "root 0", fmt.Sprint("root ", m.last()))
	require.Contains(m, []int{m.Rank(), root}, scenario.As[int](x.Read(m))[0])
}

func takerOfWrongLength(m *member, g *c10d.Group) {
	if m.Rank() != m.last() {
		m.expectMismatchSoon(g, g.Broadcast(m.ctx, m.zeros(tensor.Int32, 44), 0), "41", "44")
		return
	}
	before := scenario.Noise(tensor.Int32, 41, 1)
	dst := m.buffer(tensor.Int32, scenario.Contiguous, before)
	m.expectMismatch(g, g.Broadcast(m.ctx, dst.Tensor, 0), "41", "44")
	dst.Expect(m, before, "the tensor of a mismatched broadcast")
}

// untaken has rank 0 give what no rank takes, and the ranks close in either order. Some rank must get an error.
func untaken(give func(*member, *c10d.Group) *c10d.Work) func(*member) {
	return func(m *member) {
		for _, giverIsFirst := range []bool{true, false} {
			g := m.subgroup(m.Group, "doomed", span(0, m.Size()))
			m.barrier()
			var work *c10d.Work
			if m.Rank() == 0 {
				work = give(m, g)
				select {
				case <-work.Done():
				case <-time.After(headStart):
				}
			}
			var err error
			for _, givers := range []bool{giverIsFirst, !giverIsFirst} {
				if m.barrier(); givers == (m.Rank() == 0) {
					err = errors.Join(g.Close(), c10d.WaitAll(work))
				}
			}
			reported := []bool{err != nil}
			require.NoError(m, m.AllReduce(m.ctx, tensor.Of(reported), c10d.Max))
			require.True(m, reported[0], "no rank was told of data that nobody took")
		}
	}
}
