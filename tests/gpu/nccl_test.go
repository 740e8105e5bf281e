//go:build gpu

package gpu

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/testing/gpudoubles"
	"github.com/goc10d/goc10d/tensor"
)

var ncclPair = c10d.Config{Backend: "nccl", Size: 2}

// onDoubles runs ranks inside this process, where it sees the panel and has 8 GPUs.
func onDoubles(t *testing.T, cfg c10d.Config, fn func(testing.TB, *c10d.Group)) {
	t.Helper()
	needDoubles(t)
	expectNoLeak(t)
	c10dtest.RunConfig(t, cfg, fn)
}

func TestRefusalsLeaveTheGroupUsable(t *testing.T) {
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		ctx, gpu, peer := t.Context(), gpuOf(g.Rank()), 1-g.Rank()
		x := on(t, gpu, int32(1))
		for complaint, err := range map[string]error{
			"NCCL has no BitAnd of int32": g.AllReduce(ctx, x, c10d.BitAnd),
			"NCCL has no Sum of int16":    g.AllReduce(ctx, on(t, gpu, int16(1)), c10d.Sum),
			"on one GPU":                  g.AllGather(ctx, tensor.Of(make([]int32, 2)), x),
			"NCCL has no tags":            g.Send(ctx, x, peer, 1),
			"NCCL has no AnySource":       g.RecvAsync(ctx, x, c10d.AnySource, 0).Wait(),
		} {
			assert.ErrorIs(t, err, c10d.ErrInvalid, complaint)
			assert.ErrorContains(t, err, complaint)
		}
		sumRanks(t, g, gpu)
	})
}

func TestHostTensorsWorkBesideNCCL(t *testing.T) {
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		assert.Equal(t, "nccl", g.Backend())
		for _, d := range []tensor.Device{tensor.CPU, gpuOf(g.Rank()), tensor.Virtual(g.Rank())} {
			sumRanks(t, g, d)
		}
		if g.Rank() == 0 {
			require.NoError(t, g.Send(t.Context(), on(t, gpuOf(0), 7, 8), 1, 0))
			return
		}
		got := make([]int, 2)
		require.NoError(t, g.RecvAsync(t.Context(), tensor.Of(got), 0, 0).Wait())
		assert.Equal(t, []int{7, 8}, got)
	})
}

func TestAHostRankAmongGPUsIsAMismatch(t *testing.T) {
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		err := g.AllReduce(t.Context(), on(t, []tensor.Device{tensor.CPU, gpuOf(1)}[g.Rank()], 1), c10d.Sum)
		assert.ErrorIs(t, err, c10d.ErrMismatch)
		assert.ErrorContains(t, err, "rank 1 are on a GPU and those of rank 0 are not")
	})
}

func TestOneRankMovesToAnotherGPU(t *testing.T) {
	onDoubles(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		for _, second := range []int{1, 2, 1} {
			sumRanks(t, g, tensor.CUDA(second*g.Rank()))
		}
	})
}

func TestBucketsOnSeveralDevices(t *testing.T) {
	needDoubles(t)
	for _, skip := range []bool{false, true} {
		launches := launchesOf(func() {
			onDoubles(t, c10d.Config{Backend: "nccl", Size: 2, SkipCallCheck: skip}, func(t testing.TB, g *c10d.Group) {
				r := g.Rank()
				ts := []tensor.Tensor{on(t, tensor.CUDA(r), r, 1), on(t, tensor.CPU, r, 2), on(t, tensor.CUDA(2+r), r, 3)}
				require.NoError(t, g.BroadcastCoalesced(t.Context(), ts, 1, 1<<20))
				for i, x := range ts {
					assert.Equal(t, []int{1, i + 1}, read[int](t, x))
				}
			})
		})
		assert.EqualValues(t, 4, launches, "two ranks with two buckets on GPUs")
	}
}

func TestSeveralTensorsPerRank(t *testing.T) {
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		var parts, wholes []tensor.Tensor
		for _, member := range []int{2 * g.Rank(), 2*g.Rank() + 1} {
			// A rank's first tensor decides its GPU in NCCL.
			gpu := gpuOf(g.Rank() + member%2*2)
			parts, wholes = append(parts, on(t, gpu, member)), append(wholes, on(t, gpu, 0, 0, 0, 0))
		}
		require.NoError(t, g.AllGatherMulti(t.Context(), wholes, parts))
		require.NoError(t, g.ReduceScatterMulti(t.Context(), parts, wholes, c10d.Sum))
		require.NoError(t, g.AllReduceMulti(t.Context(), wholes, c10d.Sum))
		for i := range parts {
			assert.Equal(t, []int{4 * (2*g.Rank() + i)}, read[int](t, parts[i]))
			assert.Equal(t, []int{0, 4, 8, 12}, read[int](t, wholes[i]))
		}
	})
}

func TestCallsLongerThanOneLaunch(t *testing.T) {
	if gpudoubles.InUse() && os.Getenv("GPU_TEST_HUGE") == "" {
		t.Skip("takes 10 GiB of memory on the doubles: set GPU_TEST_HUGE=1")
	}
	t.Run("contiguous", func(t *testing.T) { makeLongCalls(t, 0) })
	t.Run("a view on rank 1", func(t *testing.T) { makeLongCalls(t, 1) })
}

// makeLongCalls leaves gap elements between the parts on rank 1.
func makeLongCalls(t *testing.T, gap int) {
	const part = 1<<29/8 + 3
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		memory, err := tensor.New(gpuOf(g.Rank()), tensor.Int64, 2, part+gap*g.Rank())
		require.NoError(t, err)
		all, err := memory.Narrow(1, 0, part)
		require.NoError(t, err)
		own, err := all.Narrow(0, g.Rank(), 1)
		require.NoError(t, err)
		// The last four of each part lie on both sides of the cut.
		ends, err := all.Narrow(1, part-4, 4)
		require.NoError(t, err)
		mark := func(values ...int64) {
			host, err := tensor.Of(values).Reshape(2, 4)
			require.NoError(t, err)
			require.NoError(t, tensor.Copy(ends, host))
		}
		marks := func() []int64 {
			values := make([]int64, 8)
			host, err := tensor.Of(values).Reshape(2, 4)
			require.NoError(t, err)
			require.NoError(t, tensor.Copy(host, ends))
			return values
		}

		mark(1, 2, 3, 4, 5, 6, 7, 8)
		require.NoError(t, g.ReduceScatter(t.Context(), own, all, c10d.Sum))
		require.NoError(t, g.AllGather(t.Context(), all, own))
		assert.Equal(t, []int64{2, 4, 6, 8, 10, 12, 14, 16}, marks())
		if gap > 0 {
			return // a GPU of the doubles has no room for a transfer's scratch memory too
		}

		mark(slices.Repeat([]int64{int64(g.Rank())}, 8)...)
		require.NoError(t, transferToRankZero(t.Context(), g, all))
		assert.Equal(t, slices.Repeat([]int64{1}, 8), marks())
	})
}

func TestTwoRanksOnOneGPU(t *testing.T) {
	onDoubles(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		err := g.AllReduce(t.Context(), on(t, tensor.CUDA(0), 1), c10d.Sum)
		assert.ErrorContains(t, err, "Duplicate GPU detected")
	})
}

func TestSendsGoThroughNCCL(t *testing.T) {
	needDoubles(t)
	assert.EqualValues(t, 2, launchesOf(func() {
		onDoubles(t, ncclPair, func(t testing.TB, g *c10d.Group) {
			x := on(t, gpuOf(g.Rank()), g.Rank())
			require.NoError(t, transferToRankZero(t.Context(), g, x))
			assert.Equal(t, []int{1}, read[int](t, x))
		})
	}))
}
