//go:build slow

package integration_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/internal/testing/storetest"
	"github.com/goc10d/goc10d/tensor"
)

// The peak of resident memory counts scratch, and each shared page that the rank has touched.
func TestSlowShmKeepsItsOwnMemorySmall(t *testing.T) {
	const size, n, budget = 8, 6 << 20, 16 << 20
	shm.run(t, size, func(t testing.TB, g *c10d.Group) {
		must := func(view tensor.Tensor, err error) tensor.Tensor {
			require.NoError(t, err)
			return view
		}
		column := func() tensor.Tensor {
			return must(must(tensor.Of(slices.Repeat([]int32{1}, 2*n)).Reshape(n, 2)).Narrow(1, 0, 1))
		}
		flat, a, b := tensor.Of(slices.Repeat([]int32{1}, n)), column(), column()
		pieces, err := flat.Split(slices.Repeat([]int{n / 64}, 64)...)
		require.NoError(t, err)
		part := must(b.Narrow(0, 0, n/size))
		runtime.GC()
		before := statusBytes(t, "VmRSS") - statusBytes(t, "RssShmem")

		ctx, next, previous := t.Context(), (g.Rank()+1)%size, (g.Rank()+size-1)%size
		receive := g.RecvAsync(ctx, a, previous, 0)
		require.NoError(t, errors.Join(
			g.Send(ctx, b, next, 0), receive.Wait(),
			g.AllReduce(ctx, flat, c10d.Max), g.AllReduce(ctx, a, c10d.Max), g.Broadcast(ctx, a, 1),
			g.AllGather(ctx, a, part), g.ReduceScatter(ctx, part, a, c10d.Max), g.AllToAll(ctx, a, b),
			g.AllReduceCoalesced(ctx, pieces, c10d.Max, 1<<30), g.BroadcastCoalesced(ctx, append(pieces, a), 0, 1<<30),
		))
		grown := statusBytes(t, "VmHWM") - before
		assert.Less(t, grown, budget, "bytes beyond the tensors")
		runtime.KeepAlive([]tensor.Tensor{flat, a, b})
	})
}

func TestSlowManyRanks(t *testing.T) {
	for size, p := range map[int]platform{64: shm, 256: threaded} {
		t.Run(p.name, func(t *testing.T) {
			p.run(t, size, func(t testing.TB, g *c10d.Group) {
				for _, n := range []int{1, 100, 70_000} {
					scenario.Scenario{Kind: c10d.KindAllReduce, DType: tensor.Int32, Len: n}.Check(t.Context(), t, g)
				}
			})
		})
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestSlowClosedGroupsLeaveTheStoreAndTheHeapFlat(t *testing.T) {
	const groups, warmUp = 20_000, 1000
	s := storetest.NewSpy(store.NewMemory())
	c10dtest.RunConfig(t, c10d.Config{Size: 2, Store: s, Timeout: 10 * time.Minute}, func(t testing.TB, g *c10d.Group) {
		var before int
		for i := range groups {
			if i == warmUp {
				before = liveHeap()
			}
			var child *c10d.Group
			var err error
			switch i % 3 {
			case 0:
				child, err = g.Split(t.Context(), 0, 0)
			case 1:
				child, err = g.Subgroup(t.Context(), "again", []int{0, 1})
			default:
				child, err = g.Subgroup(t.Context(), fmt.Sprint(i), []int{0, 1})
			}
			require.NoError(t, err)
			require.NoError(t, child.Close())
		}
		assert.Less(t, liveHeap()-before, 16*groups, "bytes")
		assert.Less(t, len(s.Keys()), 500, "the last few groups may not be released yet")
	})
	assert.Empty(t, s.Keys())
}
