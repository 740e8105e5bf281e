//go:build gpu

package gpu

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/gpudoubles"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

// Which of NCCL's calls are made decides how often data crosses between hosts: its collectives forward
// within a host, and its sends do not.

type calls = map[string]int64

// expectCalls checks the NCCL calls of fn, for each rank. All ranks call it.
func expectCalls(t testing.TB, g *c10d.Group, want calls, fn func() error) {
	t.Helper()
	got := gpudoubles.CallsOf(func() {
		require.NoError(t, g.Barrier(t.Context()))
		require.NoError(t, fn())
		require.NoError(t, g.Barrier(t.Context()))
	})
	require.NoError(t, g.Barrier(t.Context()))
	ofAll := calls{}
	for name, n := range want {
		ofAll[name] = n * int64(g.Size())
	}
	assert.Equal(t, ofAll, got, "the calls of all %d ranks", g.Size())
}

func TestListsAreBroadcastAndReduced(t *testing.T) {
	onDoubles(t, c10d.Config{Backend: "nccl", Size: 4}, func(t testing.TB, g *c10d.Group) {
		gpu := gpuOf(g.Rank())
		all := on(t, gpu, make([]int, 6)...)
		parts, err := all.Split(0, 1, 2, 3)
		require.NoError(t, err)
		own := on(t, gpu, []int{g.Rank(), g.Rank(), g.Rank()}[:g.Rank()]...)
		expectCalls(t, g, calls{"ncclBroadcast": 3}, func() error { return g.AllGatherList(t.Context(), parts, own) })
		assert.Equal(t, []int{1, 2, 2, 3, 3, 3}, read[int](t, all))
		expectCalls(t, g, calls{"ncclReduce": 3}, func() error { return g.ReduceScatterList(t.Context(), own, parts, c10d.Sum) })
		assert.Equal(t, []int{4 * g.Rank(), 4 * g.Rank(), 4 * g.Rank()}[:g.Rank()], read[int](t, own))
	})
}

func TestMultiFormsMakeTheCallOfTheirName(t *testing.T) {
	onDoubles(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		gpu := gpuOf(g.Rank())
		parts := []tensor.Tensor{on(t, gpu, 1), on(t, gpu, 2)}
		wholes := []tensor.Tensor{on(t, gpu, 0, 0, 0, 0), on(t, gpu, 0, 0, 0, 0)}
		expectCalls(t, g, calls{"ncclAllGather": 1}, func() error { return g.AllGatherMulti(t.Context(), wholes, parts) })
		expectCalls(t, g, calls{"ncclReduceScatter": 1}, func() error { return g.ReduceScatterMulti(t.Context(), parts, wholes, c10d.Sum) })
	})
}

// TestCallsLongerThanOneLaunch checks the data.
func TestLongFlatCallsAreCutOnlyForViews(t *testing.T) {
	needDoubles(t)
	panel.SkipsData.Store(1)
	defer panel.SkipsData.Store(0)
	const size, width = 8, 1<<30/4/8 + 5
	for _, backend := range []string{"nccl", "auto"} {
		onDoubles(t, c10d.Config{Backend: backend, Size: size}, func(t testing.TB, g *c10d.Group) {
			memory, err := tensor.New(gpuOf(g.Rank()), tensor.Float32, size, width+1)
			require.NoError(t, err)
			defer func() { assert.NoError(t, memory.Free()) }()
			all, err := tensor.Wrap(memory.UnsafePointer(), memory.Device(), tensor.Float32, []int{size, width}, nil)
			require.NoError(t, err)
			check := func(gathers, reduces calls) {
				own, err := all.Narrow(0, g.Rank(), 1)
				require.NoError(t, err)
				expectCalls(t, g, gathers, func() error { return g.AllGather(t.Context(), all, own) })
				expectCalls(t, g, reduces, func() error { return g.ReduceScatter(t.Context(), own, all, c10d.Sum) })
			}
			check(calls{"ncclAllGather": 1}, calls{"ncclReduceScatter": 1})
			if g.Rank() == 3 {
				all, err = memory.Narrow(1, 0, width)
				require.NoError(t, err)
			}
			check(calls{"ncclBroadcast": 2 * size}, calls{"ncclReduce": 2 * size})
		})
	}
}

func TestShardsTravelInAllGatherAndReduceScatter(t *testing.T) {
	const size, wide = 8, 1 << 17 // a tensor of 8 such rows travels alone
	flat := calls{"ncclAllGather": 1, "ncclReduceScatter": 1}
	for name, c := range map[string]struct {
		shapes [][]int
		wire   tensor.DType
		want   calls
	}{
		"small and uneven":      {[][]int{{9, 3}, {1, 5}}, 0, flat},
		"large":                 {[][]int{{8, wide}}, 0, flat},
		"large and uneven":      {[][]int{{1025, 1024}}, 0, calls{"ncclBroadcast": size, "ncclReduce": size}},
		"uneven on a wire type": {[][]int{{1001, 8}}, tensor.BFloat16, flat},
		"too uneven to pad":     {[][]int{{1, 8192}}, 0, calls{"ncclBroadcast": 1, "ncclReduce": 1}},
	} {
		for _, way := range []shardtest.Way{shardtest.Wrap, shardtest.New} {
			t.Run(fmt.Sprint(name, "/", way), func(t *testing.T) {
				var ones [][]float64
				for _, shape := range c.shapes {
					ones = append(ones, slices.Repeat([]float64{1}, shape[0]*shape[1]))
				}
				onDoubles(t, c10d.Config{Backend: "nccl", Size: size}, func(t testing.TB, g *c10d.Group) {
					x := shardtest.Start(t, g, way, shardtest.Spec{
						DType: tensor.Float32, Shapes: c.shapes, Init: ones,
						Rule: optim.SGD{LR: 0.5}, Config: fsdp.Config{Device: gpuOf(g.Rank()), Wire: c.wire},
					})
					expectCalls(t, g, c.want, func() error { return x.Step(ones) })
					for _, values := range x.Values() {
						assert.Equal(t, [2]float64{0.5, 0.5}, [2]float64{slices.Min(values), slices.Max(values)})
					}
				})
			})
		}
	}
}
