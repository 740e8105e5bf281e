package c10d_test

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/tensor"
)

func TestStatsCountCallsAndBytesByKind(t *testing.T) {
	ctx, g := t.Context(), traced(t, 1, c10d.Config{})[0]
	assert.Empty(t, g.Stats().ByKind)

	// This receive stays pending for longer than the flight recorder's ring holds a call.
	old := g.RecvAsync(ctx, floats(5), 0, 1)
	const many = 2 * flight.Capacity
	for range many {
		require.NoError(t, g.AllReduce(ctx, floats(3), c10d.Sum))
		require.NoError(t, g.SendRecv(ctx, floats(1), 0, floats(1), 0, 0))
	}
	require.NoError(t, c10d.WaitAll(old, g.SendAsync(ctx, floats(5), 0, 1)))
	require.NoError(t, g.BroadcastCoalesced(ctx, []tensor.Tensor{floats(2), tensor.Of(make([]int64, 2))}, 0, 1<<10))
	require.ErrorIs(t, g.Broadcast(ctx, floats(1), 7), c10d.ErrInvalid)
	require.NoError(t, g.Close())

	stats, got := g.Stats(), map[c10d.Kind][2]int64{}
	for kind, each := range stats.ByKind {
		got[kind] = [2]int64{each.Calls, each.Bytes}
	}
	assert.Equal(t, map[c10d.Kind][2]int64{
		c10d.KindAllReduce: {many, 12 * many}, c10d.KindBroadcastCoalesced: {1, 24},
		c10d.KindSend: {many + 1, 4*many + 20}, c10d.KindRecv: {many + 1, 4*many + 20},
	}, got)
	assert.EqualValues(t, 3*many+3, stats.Total().Calls)
	assert.Positive(t, stats.ByKind[c10d.KindAllReduce].Time)
	assert.Less(t, stats.ByKind[c10d.KindAllReduce].Time, stats.Elapsed)
	assert.Zero(t, stats.ByKind[c10d.KindAllReduce].Waiting, "one rank has nobody to wait for")
}

func TestStatsNeverFall(t *testing.T) {
	ctx, groups := t.Context(), traced(t, 2, c10d.Config{})
	const rounds = 3000
	var ranks errgroup.Group
	for rank, g := range groups {
		ranks.Go(func() (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				barrier := g.BarrierAsync(ctx)
				err = errors.Join(g.SendRecv(ctx, floats(1), 1-rank, floats(1), 1-rank, 0), barrier.Wait(), g.AllReduce(ctx, floats(1), c10d.Sum))
			}
			return err
		})
	}
	for last := groups[0].Stats(); last.ByKind[c10d.KindAllReduce].Calls < rounds && groups[0].Err() == nil; {
		next := groups[0].Stats()
		for kind, was := range last.ByKind {
			is := next.ByKind[kind]
			require.True(t, is.Calls >= was.Calls && is.Bytes >= was.Bytes && is.Time >= was.Time && is.Waiting >= was.Waiting,
				"%v went from %+v to %+v", kind, was, is)
		}
		last = next
		runtime.Gosched()
	}
	require.NoError(t, ranks.Wait())
}

func TestStatsTimeACustomBackendsCallWhileItHangs(t *testing.T) {
	g, backend := mocked(t)
	started, result := blockRun(backend)
	work := g.AllReduceAsync(t.Context(), floats(2), c10d.Sum)
	<-started
	require.Eventually(t, func() bool { return g.Stats().Total().Time > 10*time.Millisecond }, time.Minute, time.Millisecond)
	assert.Zero(t, g.Stats().Total().Calls)
	lane := groupext.Of(g).Activity().Collectives
	assert.Equal(t, "AllReduce", lane.Running.Kind)
	assert.Equal(t, -1, lane.Awaited)

	result <- nil
	require.NoError(t, work.Wait())
	total := g.Stats().Total()
	assert.Equal(t, c10d.CallStats{Calls: 1, Bytes: 8, Time: total.Time}, total)
	assert.Greater(t, total.Time, 10*time.Millisecond)
}
