package integration_test

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// The conformance suite lets a backend wait. These tests need ours to run ahead.

func sharesMemory(p platform) bool { return p.name == "threaded" || p.name == "shm" }

func split(t testing.TB, g *c10d.Group) *c10d.Group {
	own, err := g.Split(t.Context(), 0, 0)
	require.NoError(t, errors.Join(err, g.Barrier(t.Context())))
	return own
}

func TestTwoRanksCanBothSendFirst(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, n := range []int{0, 1, 1000, 7001} {
			got := make([]int, n)
			require.NoError(t, g.Send(t.Context(), tensor.Of(slices.Repeat([]int{g.Rank()}, n)), 1-g.Rank(), 0))
			_, err := g.Recv(t.Context(), tensor.Of(got), 1-g.Rank(), 0)
			require.NoError(t, err)
			assert.Equal(t, slices.Repeat([]int{1 - g.Rank()}, n), got)
		}
	})
}

func TestARootRunsAheadByManyShortCalls(t *testing.T) {
	onAll(t, 3, func(t testing.TB, g *c10d.Group) {
		ctx, own := t.Context(), split(t, g)
		scatter := func() {
			for i := range 50 {
				got := make([]int, 37)
				require.NoError(t, own.Scatter(ctx, tensor.Of(got), tensor.Of(slices.Repeat([]int{i}, 3*len(got))), 0))
				require.Equal(t, slices.Repeat([]int{i}, len(got)), got)
			}
		}
		if g.Rank() == 0 {
			scatter()
		}
		if require.NoError(t, g.Barrier(ctx)); g.Rank() > 0 {
			scatter()
		}
		require.NoError(t, own.Close())
	}, sharesMemory)
}

func TestADeadlineEndsAReceiveAmidTransfersThatNeverWait(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		x, y := tensor.Of([]int{0}), tensor.Of([]int{0})
		if g.Rank() == 1 {
			assert.Error(t, g.RecvAsync(t.Context(), x, 0, 0).Wait())
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		overdue := g.RecvAsync(ctx, tensor.Of([]int{0}), 1, 0)
		var err error
		for start := time.Now(); err == nil && time.Since(start) < 20*time.Second; {
			err = g.SendRecv(t.Context(), x, 0, y, 0, 0)
		}
		assert.Error(t, err, "the transfers went on long after the deadline")
		assert.ErrorIs(t, overdue.Wait(), context.DeadlineExceeded)
	}, sharesMemory)
}

func TestWhatARankGaveArrivesAfterItHasClosed(t *testing.T) {
	onAll(t, 3, func(t testing.TB, g *c10d.Group) {
		ctx, own, x, y := t.Context(), split(t, g), []int{7 - g.Rank()}, slices.Repeat([]int{8 - g.Rank()}, 500)
		if g.Rank() == 0 {
			require.NoError(t, errors.Join(own.Broadcast(ctx, tensor.Of(x), 0), own.Send(ctx, tensor.Of(y), 1, 0), own.Close()))
		}
		require.NoError(t, g.Barrier(ctx))
		if g.Rank() == 1 {
			_, err := own.Recv(ctx, tensor.Of(y), 0, 0)
			require.NoError(t, err)
			assert.Equal(t, slices.Repeat([]int{8}, 500), y)
		}
		if g.Rank() > 0 {
			require.NoError(t, errors.Join(own.Broadcast(ctx, tensor.Of(x), 0), own.Close()))
			assert.Equal(t, []int{7}, x)
		}
	}, sharesMemory)
}

func TestCloseReportsWhatNobodyTook(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, x := t.Context(), tensor.Of(make([]int32, 3+g.Rank()))
		for _, c := range []struct {
			first, second func(*c10d.Group) error // of ranks 0 and 1, in that order, before both close
			want          [2]string
		}{
			{
				func(g *c10d.Group) error { return g.Send(ctx, x, 1, 5) }, func(*c10d.Group) error { return nil },
				[2]string{"rank 1 left without receiving", "rank 0 sent 3 x int32 with tag 5, but rank 1 closed the group without receiving it"},
			},
			{
				func(g *c10d.Group) error { return g.Send(ctx, x, 1, 5) }, func(g *c10d.Group) error { return g.RecvAsync(ctx, x, 0, 5).Wait() },
				[2]string{"rank 0 sends 3 x int32 with tag 5, but rank 1 receives 4", "rank 0 sends 3 x int32 with tag 5, but rank 1 receives 4"},
			},
			{
				func(g *c10d.Group) error { return g.Broadcast(ctx, x, 0) }, func(g *c10d.Group) error { return g.Broadcast(ctx, x, 1) },
				[2]string{"root 0), but rank 1 is in call 1, Broadcast(4 x int32, root 1)", "root 0), but rank 1 is in call 1, Broadcast(4 x int32, root 1)"},
			},
			{
				func(g *c10d.Group) error { return g.Reduce(ctx, x, c10d.Sum, 1) }, func(*c10d.Group) error { return nil },
				[2]string{"rank 1 closed the group before call 1, Reduce(3 x int32", "rank 1 closed the group before call 1, Reduce(3 x int32"},
			},
		} {
			own := split(t, g)
			var err error
			if g.Rank() == 0 {
				require.NoError(t, c.first(own))
			}
			if require.NoError(t, g.Barrier(ctx)); g.Rank() == 1 {
				err = errors.Join(c.second(own), own.Close())
			}
			if require.NoError(t, g.Barrier(ctx)); g.Rank() == 0 {
				err = own.Close()
			}
			assert.ErrorContains(t, err, c.want[g.Rank()])
		}
	}, sharesMemory)
}

// statusBytes reads a size from /proc/self/status.
func statusBytes(t testing.TB, field string) int {
	kibibytes, err := strconv.Atoi(strings.Fields(matches(t, "/proc/self/status", "^"+field+":.*$")[0])[1])
	require.NoError(t, err)
	return kibibytes << 10
}

func residentBytes(t testing.TB) int {
	debug.FreeOSMemory()
	return statusBytes(t, "VmRSS")
}

func countDone(works []*c10d.Work) (done int) {
	for _, w := range works {
		select {
		case <-w.Done():
			done++
		default:
		}
	}
	return done
}

func TestARankFarAheadTakesBoundedMemory(t *testing.T) {
	const calls, bytes, mostBuffered, mostGrowth = 4000, 60_000, 4 << 20, 80 << 20
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, own, x, mark := t.Context(), split(t, g), tensor.Of(make([]byte, bytes)), tensor.Of([]int{0})
		before := residentBytes(t)
		var sends, broadcasts []*c10d.Work
		if g.Rank() == 0 {
			for range calls {
				sends, broadcasts = append(sends, own.SendAsync(ctx, x, 1, 0)), append(broadcasts, own.BroadcastAsync(ctx, x, 0))
			}
			require.NoError(t, own.Send(ctx, mark, 1, 1))
		} else {
			// On its way to this message, the rank reads all the others.
			_, err := own.Recv(ctx, mark, 0, 1)
			require.NoError(t, err)
		}
		time.Sleep(50 * time.Millisecond)
		assert.Less(t, residentBytes(t)-before, mostGrowth)
		assert.Less(t, max(countDone(sends), countDone(broadcasts))*bytes, mostBuffered)
		require.NoError(t, g.Barrier(ctx))

		for i := 0; i < calls && g.Rank() == 1; i++ {
			_, err := own.Recv(ctx, x, 0, 0)
			require.NoError(t, errors.Join(err, own.Broadcast(ctx, x, 0)))
		}
		require.NoError(t, errors.Join(c10d.WaitAll(slices.Concat(sends, broadcasts)...), own.Close()))
	})
}

func TestAnySourceServesItsSendersInTurn(t *testing.T) {
	const workers, each = 3, 5
	serve := func(t testing.TB, g *c10d.Group, allHaveSent func() error) {
		ctx, x := t.Context(), tensor.Of([]int{0})
		for i := 0; i < each && g.Rank() > 0; i++ {
			require.NoError(t, g.Send(ctx, x, 0, 0))
		}
		require.NoError(t, allHaveSent())
		for i := 0; i < each && g.Rank() == 0; i++ {
			served := make([]int, workers)
			for j := range served {
				var err error
				served[j], err = g.Recv(ctx, x, c10d.AnySource, 0)
				require.NoError(t, err)
			}
			assert.ElementsMatch(t, []int{1, 2, 3}, served)
		}
		require.NoError(t, g.Barrier(ctx))
	}
	t.Run("unread", func(t *testing.T) {
		onAll(t, 1+workers, func(t testing.TB, g *c10d.Group) { serve(t, g, func() error { return g.Barrier(t.Context()) }) }, sharesMemory)
	})
	t.Run("read", func(t *testing.T) {
		onAll(t, 1+workers, func(t testing.TB, g *c10d.Group) {
			serve(t, g, func() (err error) {
				mark := tensor.Of([]int{0})
				if g.Rank() > 0 {
					return g.Send(t.Context(), mark, 0, 1)
				}
				for worker := 1; worker <= workers && err == nil; worker++ {
					_, err = g.Recv(t.Context(), mark, worker, 1)
				}
				return err
			})
		})
	})
}
