//go:build gpu

package gpu

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

// A deadlock ends at this group's timeout.
var impatientPair = c10d.Config{Backend: "nccl", Size: 2, Timeout: 15 * time.Second}

// Rank 0's kernel is on its GPU and rank 1's is not yet, when another goroutine frees memory there.
func TestAFreeWaitsForTheLaunchOnAnotherGPU(t *testing.T) {
	for _, s := range []site{ncclSites["collective"], ncclSites["send"]} {
		t.Run(s.call, func(t *testing.T) {
			needDoubles(t)
			spare, launches := on(t, gpuOf(0), 1), panel.Launches.Load()
			panel.GateClosed.Store(1)
			inject(t, s.call, gpuOf(1), late)
			var others sync.WaitGroup
			defer others.Wait()
			others.Go(func() {
				defer panel.GateClosed.Store(0)
				assert.Eventually(t, func() bool { return panel.Launches.Load() == launches+2 }, proctest.Timeout, 10*time.Millisecond)
				others.Go(func() { assert.NoError(t, spare.Free()) })
				assert.Never(t, func() bool { return panel.Synchronizing.Load() > 0 }, 100*time.Millisecond, time.Millisecond)
			})
			onDoubles(t, impatientPair, func(t testing.TB, g *c10d.Group) {
				assert.NoError(t, s.op(t.Context(), g, on(t, gpuOf(g.Rank()), float32(1))))
			})
		})
	}
}

// Here launches also find a free that has already begun.
func TestRanksOfOneProcessAmidFrees(t *testing.T) {
	needTwoGPUs(t)
	t.Setenv("NCCL_SOCKET_IFNAME", "lo")
	c10dtest.RunConfig(t, impatientPair, func(t testing.TB, g *c10d.Group) {
		gpu := gpuOf(g.Rank())
		x := on(t, gpu, 0)
		require.NoError(t, g.AllReduce(t.Context(), x, c10d.Sum))

		var freeing sync.WaitGroup
		defer freeing.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		freeing.Go(func() {
			for ctx.Err() == nil {
				spare, err := tensor.New(gpu, tensor.Uint8, 1)
				assert.NoError(t, err)
				assert.NoError(t, spare.Free())
			}
		})
		for round := range 50 {
			require.NoError(t, tensor.Copy(x, tensor.Of([]int{round + g.Rank()})))
			require.NoError(t, g.AllReduce(ctx, x, c10d.Sum))
			require.NoError(t, transferToRankZero(ctx, g, x))
			require.Equal(t, []int{2*round + 1}, read[int](t, x))
		}
	})
}
