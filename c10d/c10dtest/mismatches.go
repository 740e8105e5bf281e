package c10dtest

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

func mismatchCases() []testCase {
	allReduce := func(m *member, dtype tensor.DType, n int, op c10d.ReduceOp) c10d.Call {
		return c10d.Call{Kind: c10d.KindAllReduce, Dst: m.zeros(dtype, n), Op: op}
	}
	return []testCase{
		disagreement("count", 409_600, 409_598, func(m *member, n int) c10d.Call {
			return allReduce(m, tensor.Uint8, n, c10d.Sum)
		}),
		disagreement("algorithm", 11, 700_001, func(m *member, n int) c10d.Call {
			return allReduce(m, tensor.Float32, n, c10d.Sum)
		}),
		disagreement("empty", 77, 0, func(m *member, n int) c10d.Call {
			return allReduce(m, tensor.Float32, n, c10d.Sum)
		}),
		disagreement("dtype", tensor.Float32, tensor.Int32, func(m *member, dtype tensor.DType) c10d.Call {
			return allReduce(m, dtype, 4, c10d.Sum)
		}),
		disagreement("op", c10d.Min, c10d.Max, func(m *member, op c10d.ReduceOp) c10d.Call {
			return allReduce(m, tensor.Float32, 4, op)
		}),
		disagreement("kind", c10d.KindAllReduce, c10d.KindBarrier, func(m *member, kind c10d.Kind) c10d.Call {
			return c10d.Call{Kind: kind, Dst: m.zeros(tensor.Float32, 4)}
		}),
		disagreement("root", "root 0", "root 1", func(m *member, root string) c10d.Call {
			return c10d.Call{Kind: c10d.KindBroadcast, Dst: m.zeros(tensor.Float32, 4), Root: map[string]int{"root 1": 1}[root]}
		}),
		disagreement("part", 41, 44, func(m *member, toFirst int) c10d.Call {
			call := c10d.Call{Kind: c10d.KindAllToAllList}
			for range m.Size() {
				call.DstList = append(call.DstList, m.zeros(tensor.Int32, 41))
				call.SrcList = append(call.SrcList, m.zeros(tensor.Int32, 41))
			}
			call.SrcList[0] = m.zeros(tensor.Int32, toFirst)
			return call
		}),
		{"mismatch/coalesced", 2, breaking(swappedTensors)},
		{"mismatch/after-refusal", 2, breaking(refusalThenMismatch)},
		{"mismatch/transfer-length", 2, breaking(func(m *member, g *c10d.Group) { mismatchedTransfer(m, g, tensor.Int32, 44) })},
		{"mismatch/transfer-dtype", 2, breaking(func(m *member, g *c10d.Group) { mismatchedTransfer(m, g, tensor.Float32, 41) })},
	}
}

// disagreement has the last rank pass odd where the others pass usual. Every rank's error must quote both.
func disagreement[T any](name string, usual, odd T, call func(*member, T) c10d.Call) testCase {
	return testCase{"mismatch/" + name, 2, breaking(func(m *member, g *c10d.Group) {
		ours := usual
		if m.Rank() == m.last() {
			ours = odd
		}
		c := call(m, ours)
		expect := m.expectMismatch
		if c.Kind == c10d.KindBroadcast {
			expect = m.expectMismatchSoon
		}
		expect(g, scenario.Run(m.ctx, g, c), fmt.Sprint(usual), fmt.Sprint(odd))
	})}
}

func (m *member) expectMismatch(g *c10d.Group, err error, quotes ...string) {
	m.Helper()
	require.ErrorIs(m, err, c10d.ErrMismatch)
	cause := m.opError(err).Err
	require.Regexp(m, `rank \d+\b.*rank \d+`, cause.Error())
	for _, quote := range append(quotes, fmt.Sprint("rank ", m.last())) {
		require.ErrorContains(m, cause, quote)
	}
	m.expectBroken(g, c10d.ErrMismatch)
}

// swappedTensors keeps the total length, so only the boundaries differ.
func swappedTensors(m *member, g *c10d.Group) {
	ts := []tensor.Tensor{m.zeros(tensor.Float32, 3), m.zeros(tensor.Float32, 5)}
	if m.Rank() == m.last() {
		ts[0], ts[1] = ts[1], ts[0]
	}
	m.expectMismatchSoon(g, g.BroadcastCoalesced(m.ctx, ts, 0, 1024))
}

// refusalThenMismatch repeats a refused call correctly, which must not pair with the peers' first.
func refusalThenMismatch(m *member, g *c10d.Group) {
	x := m.ints(1)
	if m.Rank() == m.last() {
		require.ErrorIs(m, g.AllReduce(m.ctx, x.Tensor, c10d.Avg), c10d.ErrInvalid)
	}
	m.expectMismatch(g, g.AllReduce(m.ctx, x.Tensor, c10d.Sum))
}

// mismatchedTransfer sends n elements of dtype to a receive of 41 int32.
func mismatchedTransfer(m *member, g *c10d.Group, dtype tensor.DType, n int) {
	switch m.Rank() {
	case 0:
		before := scenario.Noise(tensor.Int32, 41, 1)
		dst := m.buffer(tensor.Int32, scenario.Contiguous, before)
		_, err := g.Recv(m.ctx, dst.Tensor, m.last(), 0)
		m.expectMismatch(g, err, "41", fmt.Sprint(n), dtype.String())
		dst.Expect(m, before, "the tensor of a mismatched receive")
	case m.last():
		m.expectMismatchSoon(g, g.Send(m.ctx, m.zeros(dtype, n), 0, 0))
	}
}
