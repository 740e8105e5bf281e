package c10dtest

import (
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

func refusalCases() []testCase {
	return []testCase{
		{"refusals/arguments", 1, badArguments},
		{"refusals/ops", 1, undefinedOps},
		{"refusals/overlaps", 2, overlaps},
	}
}

// expectRefused has all ranks make each call, and then use the group.
func (m *member) expectRefused(calls ...c10d.Call) {
	m.Helper()
	for i, call := range calls {
		for _, err := range []error{scenario.Run(m.ctx, m.Group, call), scenario.Start(m.ctx, m.Group, call).Wait()} {
			require.ErrorIs(m, err, c10d.ErrInvalid, "call %d, %v", i, call.Kind)
			failure := m.opError(err)
			require.Equal(m, call.Kind.String(), failure.Op)
			require.Equal(m, m.Group.Name(), failure.Group)
			require.Equal(m, m.Rank(), failure.Rank)
		}
	}
	m.expectMembers(m.Group, span(0, m.Size()))
}

func (m *member) opError(err error) *c10d.OpError {
	m.Helper()
	var failure *c10d.OpError
	require.ErrorAs(m, err, &failure)
	return failure
}

func badArguments(m *member) {
	one, all := m.zeros(tensor.Float32, 2), m.zeros(tensor.Float32, 2*m.Size())
	tooMany, freed := m.zeros(tensor.Float32, 2*m.Size()+1), m.zeros(tensor.Float32, 2)
	require.NoError(m, freed.Free())
	m.expectRefused(
		c10d.Call{Kind: c10d.KindAllReduce},
		c10d.Call{Kind: c10d.KindAllReduce, Dst: freed},
		c10d.Call{Kind: c10d.KindBroadcast, Dst: one, Root: m.Size()},
		c10d.Call{Kind: c10d.KindReduce, Dst: one, Root: -1},
		c10d.Call{Kind: c10d.KindAllGather, Dst: tooMany, Src: one},
		c10d.Call{Kind: c10d.KindAllGather, Dst: all, Src: m.zeros(tensor.Int32, 2)},
		c10d.Call{Kind: c10d.KindGather, Dst: tooMany, Src: one, Root: m.Rank()},
		c10d.Call{Kind: c10d.KindScatter, Dst: one, Src: tooMany, Root: m.Rank()},
		c10d.Call{Kind: c10d.KindReduceScatter, Dst: one, Src: tooMany},
		c10d.Call{Kind: c10d.KindAllToAll, Dst: tooMany, Src: all},
		c10d.Call{Kind: c10d.KindAllGatherList, Src: one},
		c10d.Call{Kind: c10d.KindAllToAllList},
		c10d.Call{Kind: c10d.KindBroadcastCoalesced, DstList: []tensor.Tensor{one}},
		c10d.Call{Kind: c10d.KindSend, Dst: one, Peer: m.Size()},
		c10d.Call{Kind: c10d.KindSend, Dst: one, Peer: c10d.AnySource},
		c10d.Call{Kind: c10d.KindRecv, Dst: one, Peer: m.next(), Tag: -1},
	)
}

func undefinedOps(m *member) {
	calls := []c10d.Call{
		{Kind: c10d.KindAllReduce, Dst: m.zeros(tensor.Float32, 1), Op: c10d.PreMulSum(math.Inf(1))},
		{Kind: c10d.KindAllReduce, Dst: m.zeros(tensor.Float32, 1), Op: c10d.PreMulSum(math.NaN())},
	}
	for _, dtype := range scenario.DTypes {
		one, all := m.zeros(dtype, 1), m.zeros(dtype, m.Size())
		for _, op := range scenario.Ops {
			if !scenario.Defined(op, dtype) {
				calls = append(calls,
					c10d.Call{Kind: c10d.KindAllReduce, Dst: one, Op: op},
					c10d.Call{Kind: c10d.KindReduce, Dst: one, Op: op},
					c10d.Call{Kind: c10d.KindReduceScatter, Dst: one, Src: all, Op: op},
					c10d.Call{Kind: c10d.KindAllReduceCoalesced, DstList: []tensor.Tensor{one}, Op: op, BufferBytes: 64})
			}
		}
	}
	m.expectRefused(calls...)
}

func overlaps(m *member) {
	all := m.zeros(tensor.Float32, 2*m.Size())
	parts, err := all.Split(slices.Repeat([]int{2}, m.Size())...)
	require.NoError(m, err)
	astride, err := all.Narrow(0, 1, 2)
	require.NoError(m, err)
	own, other := parts[m.Rank()], parts[m.next()]
	m.expectRefused(
		c10d.Call{Kind: c10d.KindAllGather, Dst: all, Src: other},
		c10d.Call{Kind: c10d.KindAllGather, Dst: all, Src: astride},
		c10d.Call{Kind: c10d.KindAllGatherList, DstList: parts, Src: other},
		c10d.Call{Kind: c10d.KindAllGatherList, DstList: slices.Repeat(parts[:1], m.Size()), Src: m.zeros(tensor.Float32, 2)},
		c10d.Call{Kind: c10d.KindReduceScatter, Dst: other, Src: all},
		c10d.Call{Kind: c10d.KindGather, Dst: all, Src: own, Root: m.Rank()},
		c10d.Call{Kind: c10d.KindScatter, Dst: own, Src: all, Root: m.Rank()},
		c10d.Call{Kind: c10d.KindAllToAll, Dst: all, Src: all},
		c10d.Call{Kind: c10d.KindBroadcastCoalesced, DstList: []tensor.Tensor{parts[0], astride}, BufferBytes: 64},
	)
}
