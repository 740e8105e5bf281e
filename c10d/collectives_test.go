package c10d_test

import (
	"context"
	"math"
	"testing"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

func parts(lengths ...int) (ts []tensor.Tensor) {
	for _, n := range lengths {
		ts = append(ts, floats(n))
	}
	return ts
}

func TestCallsReachTheBackendAsTheyWereMade(t *testing.T) {
	g, backend := mocked(t)
	sequence := uint32(0)
	for _, call := range []c10d.Call{
		{Kind: c10d.KindBarrier},
		{Kind: c10d.KindBroadcast, Dst: floats(2), Root: 2},
		{Kind: c10d.KindAllReduce, Dst: floats(2), Op: c10d.PreMulSum(0.25)},
		{Kind: c10d.KindReduce, Dst: floats(2), Op: c10d.Min, Root: 2},
		{Kind: c10d.KindAllGather, Dst: floats(6), Src: floats(2)},
		{Kind: c10d.KindGather, Dst: floats(6), Src: floats(2), Root: mockedRank},
		{Kind: c10d.KindScatter, Dst: floats(2), Src: floats(6), Root: mockedRank},
		{Kind: c10d.KindReduceScatter, Dst: floats(2), Src: floats(6), Op: c10d.Avg},
		{Kind: c10d.KindAllToAll, Dst: floats(6), Src: floats(6)},
		{Kind: c10d.KindAllGatherList, DstList: parts(0, 2, 5), Src: floats(2)},
		{Kind: c10d.KindGatherList, DstList: parts(0, 2, 5), Src: floats(2), Root: mockedRank},
		{Kind: c10d.KindScatterList, Dst: floats(2), SrcList: parts(0, 2, 5), Root: mockedRank},
		{Kind: c10d.KindReduceScatterList, Dst: floats(2), SrcList: parts(0, 2, 5), Op: c10d.Max},
		{Kind: c10d.KindAllToAllList, DstList: parts(0, 2, 5), SrcList: parts(7, 2, 1)},
		{Kind: c10d.KindBroadcastCoalesced, DstList: parts(1, 2), Root: 2, BufferBytes: 64},
		{Kind: c10d.KindAllReduceCoalesced, DstList: parts(1, 2), Op: c10d.Product, BufferBytes: 64},
	} {
		for range 2 {
			sequence++
			call.Sequence = sequence
			backend.EXPECT().Run(t.Context(), call)
		}
		require.NoError(t, scenario.Run(t.Context(), g, call))
		require.NoError(t, scenario.Start(t.Context(), g, call).Wait())
	}
}

func TestWhatOnlyTheRootPassesIsDroppedElsewhere(t *testing.T) {
	g, backend := mocked(t)
	own, junk := floats(2), tensor.Of([]bool{true})
	backend.EXPECT().Run(anything, c10d.Call{Kind: c10d.KindGather, Sequence: 1, Src: own})
	backend.EXPECT().Run(anything, c10d.Call{Kind: c10d.KindScatterList, Sequence: 2, Dst: own})
	require.NoError(t, g.Gather(t.Context(), junk, own, 0))
	require.NoError(t, g.ScatterList(t.Context(), own, []tensor.Tensor{junk}, 0))
}

func TestBadArgumentsAreNamedAndTakeASequenceNumber(t *testing.T) {
	g, backend := mocked(t)
	six, freed := floats(6), must(tensor.New(tensor.CPU, tensor.Float32, 2))
	require.NoError(t, freed.Free())
	thirds, ints := must(six.Split(2, 2, 2)), tensor.Of(make([]int32, 2))
	calls := map[string]c10d.Call{
		"root 3 is outside the group of 3 ranks":  {Kind: c10d.KindBroadcast, Dst: six, Root: 3},
		"the zero Tensor":                         {Kind: c10d.KindAllReduce},
		"src: tensor: the tensor was freed":       {Kind: c10d.KindAllGather, Dst: six, Src: freed},
		"Avg is not defined on int32":             {Kind: c10d.KindAllReduce, Dst: ints, Op: c10d.Avg},
		"BitXor is not defined on float32":        {Kind: c10d.KindReduce, Dst: six, Op: c10d.BitXor},
		"factor is not finite":                    {Kind: c10d.KindAllReduce, Dst: six, Op: c10d.PreMulSum(math.Inf(-1))},
		"the op is unknown":                       {Kind: c10d.KindAllReduce, Dst: six, Op: 99},
		"dst is float32, but src is int32":        {Kind: c10d.KindAllGather, Dst: six, Src: ints},
		"dst has 6 elements, and needs 3":         {Kind: c10d.KindAllGather, Dst: six, Src: floats(1)},
		"src has 6 elements, and needs 9":         {Kind: c10d.KindReduceScatter, Dst: floats(3), Src: six},
		"one length that divides among 3 ranks":   {Kind: c10d.KindAllToAll, Dst: floats(4), Src: floats(4)},
		"dst has 2 tensors, and needs one":        {Kind: c10d.KindAllGatherList, DstList: parts(1, 1), Src: floats(1)},
		"has 1 elements in src, but 2 in dst[1]":  {Kind: c10d.KindAllGatherList, DstList: parts(1, 2, 1), Src: floats(1)},
		"dst overlaps src":                        {Kind: c10d.KindAllGather, Dst: six, Src: thirds[0]},
		"dst overlaps src[2]":                     {Kind: c10d.KindReduceScatterList, Dst: thirds[2], SrcList: thirds},
		"ts[0] overlaps ts[2]":                    {Kind: c10d.KindAllReduceCoalesced, DstList: []tensor.Tensor{thirds[1], floats(1), six}, BufferBytes: 8},
		"bufferBytes is -1, and must be positive": {Kind: c10d.KindBroadcastCoalesced, BufferBytes: -1},
	}
	for message, call := range calls {
		err := scenario.Run(t.Context(), g, call)
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, message)
	}
	assert.ErrorContains(t, g.Barrier(nil), "the context is nil") //nolint:staticcheck // the input under test

	backend.EXPECT().Run(anything, c10d.Call{Kind: c10d.KindBarrier, Sequence: uint32(len(calls)) + 2})
	require.NoError(t, g.Barrier(t.Context()))
}

func TestInterleavedViewsDoNotOverlap(t *testing.T) {
	g, backend := mocked(t)
	matrix := must(floats(6).Reshape(3, 2))
	backend.EXPECT().Run(anything, anything)
	require.NoError(t, g.AllToAll(t.Context(), must(matrix.Narrow(1, 0, 1)), must(matrix.Narrow(1, 1, 1))))
}

func TestQueuedCallsRunOneAtATimeInOrder(t *testing.T) {
	g, backend := mocked(t)
	started, result := blockRun(backend)
	first := g.BarrierAsync(t.Context())
	<-started

	// The caller's list is its own again once the call has returned.
	list := parts(1, 2)
	second := c10d.Call{Kind: c10d.KindBroadcastCoalesced, Sequence: 2, DstList: []tensor.Tensor{list[0], list[1]}, BufferBytes: 8}
	queued := g.BroadcastCoalescedAsync(t.Context(), list, 0, 8)
	clear(list)
	assertPending(t, queued)

	gomock.InOrder(
		backend.EXPECT().Run(anything, second),
		backend.EXPECT().Run(anything, c10d.Call{Kind: c10d.KindBarrier, Sequence: 3}),
	)
	result <- nil
	require.NoError(t, g.Barrier(t.Context()))
	require.NoError(t, first.Wait())
	require.NoError(t, queued.Wait())
}

func TestCallQueuedBehindABlockingOneRuns(t *testing.T) {
	g, backend := mocked(t)
	var queued *c10d.Work
	backend.EXPECT().Run(anything, anything).Do(func(context.Context, c10d.Call) { queued = g.BarrierAsync(t.Context()) })
	backend.EXPECT().Run(anything, c10d.Call{Kind: c10d.KindBarrier, Sequence: 2})
	require.NoError(t, g.AllReduce(t.Context(), floats(1), c10d.Sum))
	require.NoError(t, queued.Wait())
}

func TestPreMulSumKeepsEveryFiniteFactor(t *testing.T) {
	for _, want := range []float64{0, math.Copysign(0, -1), 1, -2.5, math.SmallestNonzeroFloat64, math.MaxFloat64} {
		got, ok := c10d.PreMulSum(want).Factor()
		assert.True(t, ok)
		assert.Equal(t, math.Float64bits(want), math.Float64bits(got))
	}
	_, ok := c10d.BitXor.Factor()
	assert.False(t, ok)
	assert.Equal(t, "PreMulSum(0.5)", c10d.PreMulSum(0.5).String())
}
