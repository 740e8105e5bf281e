//go:build gpu

package gpu

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func TestAutoPicksNCCL(t *testing.T) {
	needDoubles(t)
	for name, c := range map[string]struct {
		devices  [2]tensor.Device
		launches int64
	}{
		"a GPU each":   {[2]tensor.Device{tensor.CUDA(0), tensor.CUDA(1)}, 2},
		"a shared GPU": {[2]tensor.Device{tensor.CUDA(0), tensor.CUDA(0)}, 0},
		"one on host":  {[2]tensor.Device{tensor.CUDA(0), tensor.CPU}, 0},
	} {
		assert.Equal(t, c.launches, launchesOf(func() {
			onDoubles(t, c10d.Config{Backend: "auto", Size: 2}, func(t testing.TB, g *c10d.Group) {
				sumRanks(t, g, c.devices[g.Rank()])
			})
		}), name)
	}
}

// comeLateToGPUs has one call for NCCL, its last.
func comeLateToGPUs(t testing.TB, g *c10d.Group) {
	for range 40 {
		sumRanks(t, g, tensor.CPU)
		require.NoError(t, g.Barrier(t.Context()))
	}
	for onHost := range g.Size() {
		sumRanks(t, g, map[bool]tensor.Device{true: gpuOf(g.Rank())}[g.Rank() != onHost])
	}
	sumRanks(t, g, gpuOf(g.Rank()))
	require.NoError(t, g.Barrier(t.Context()))
}

func TestAutoTakesNCCLFromTheFirstCallOnGPUs(t *testing.T) {
	needDoubles(t)
	assert.EqualValues(t, 3, launchesOf(func() { onDoubles(t, c10d.Config{Backend: "auto", Size: 3}, comeLateToGPUs) }))
}

func TestAutoTakesWhatARankOnTheHostGaveBeforeItLeft(t *testing.T) {
	const root = 2
	onDoubles(t, c10d.Config{Backend: "auto", Size: 3}, func(t testing.TB, g *c10d.Group) {
		if g.Rank() == root {
			require.NoError(t, g.Broadcast(t.Context(), tensor.Of([]int32{7}), root))
			require.NoError(t, g.Close())
			return
		}
		if g.Rank() == 0 {
			time.Sleep(300 * time.Millisecond) // so that rank 1 sees the root leave while it waits for rank 0
		}
		x := on(t, gpuOf(g.Rank()), int32(0))
		require.NoError(t, g.Broadcast(t.Context(), x, root))
		assert.Equal(t, []int32{7}, read[int32](t, x))
	})
}

func TestFaultsInAutosFirstCallOnGPUs(t *testing.T) {
	for name, c := range map[string]struct {
		instead func(context.Context, *c10d.Group, tensor.Tensor)
		want    error
	}{
		"a barrier": {func(ctx context.Context, g *c10d.Group, _ tensor.Tensor) { _ = g.Barrier(ctx) }, c10d.ErrMismatch},
		"a refused call first": {func(ctx context.Context, g *c10d.Group, x tensor.Tensor) {
			_, _ = g.Broadcast(ctx, x, -1), g.AllReduce(ctx, x, c10d.Sum)
		}, c10d.ErrMismatch},
		"closing": {func(_ context.Context, g *c10d.Group, _ tensor.Tensor) { _ = g.Close() }, c10d.ErrPeerLost},
		"nothing": {func(ctx context.Context, g *c10d.Group, _ tensor.Tensor) {
			_ = g.RecvAsync(ctx, tensor.Of([]int{0}), c10d.AnySource, 0).Wait() // until the group breaks
		}, context.DeadlineExceeded},
	} {
		for faulty := range 2 {
			t.Run(name+" on rank "+strconv.Itoa(faulty), func(t *testing.T) {
				onDoubles(t, c10d.Config{Backend: "auto", Size: 3}, func(t testing.TB, g *c10d.Group) {
					ctx, x := t.Context(), on(t, gpuOf(g.Rank()), 1)
					if g.Rank() == faulty {
						c.instead(ctx, g, x)
						return
					}
					if name == "nothing" {
						var cancel context.CancelFunc
						ctx, cancel = context.WithTimeout(ctx, time.Second)
						defer cancel()
					}
					err := g.AllReduce(ctx, x, c10d.Sum)
					assert.ErrorIs(t, err, c.want)
					assert.ErrorContains(t, err, "rank "+strconv.Itoa(faulty))
				})
			})
		}
	}
}

func TestAutoLeavesCUDAAloneInAHostJob(t *testing.T) {
	needDoubles(t)
	var before int64
	if !isChild() {
		gpus()
		before = panel.Inits.Load()
	}
	inProcesses(t, c10d.Config{Backend: "auto", Size: 2}, func(t testing.TB, g *c10d.Group) { sumRanks(t, g, tensor.CPU) })
	if !isChild() {
		assert.Equal(t, before, panel.Inits.Load(), "calls of cuInit")
	}
}
