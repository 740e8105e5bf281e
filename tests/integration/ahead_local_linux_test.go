//go:build !backends

package integration_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

// These tests of running ahead need ranks that share memory.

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
	})
}

func TestADeadlineEndsAReceiveAmidTransfersThatNeverWait(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		x, y := tensor.Of([]int{0}), tensor.Of([]int{0})
		if g.Rank() == 1 {
			assert.NoError(t, g.RecvAsync(t.Context(), x, 0, 0).Wait())
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		overdue := g.RecvAsync(ctx, tensor.Of([]int{0}), 1, 0)
		for start, ended := time.Now(), overdue.Done(); ended != nil; {
			require.Less(t, time.Since(start), 20*time.Second, "the receive went on long after its deadline")
			require.NoError(t, g.SendRecv(t.Context(), x, 0, y, 0, 0))
			select {
			case <-ended:
				ended = nil
			default:
			}
		}
		assert.ErrorIs(t, overdue.Wait(), context.DeadlineExceeded)
		assert.NoError(t, g.Send(t.Context(), x, 1, 0))
	})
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
	})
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
			if failure, ok := errors.AsType[*c10d.OpError](err); assert.True(t, ok) && !errors.Is(err, c10d.ErrMismatch) {
				assert.Equal(t, 1-g.Rank(), failure.Peer)
			}
		}
	})
}

func TestAnySourceServesUnreadMessagesInTurn(t *testing.T) {
	onAll(t, 1+senders, func(t testing.TB, g *c10d.Group) {
		serveInTurn(t, g, func() error { return g.Barrier(t.Context()) })
	})
}

func TestEachCallOfASlowTakerGetsTheWholeTimeout(t *testing.T) {
	const timeout, calls = 2 * time.Second, 50
	c10dtest.RunConfig(t, c10d.Config{Backend: "shm", Size: 2, Timeout: timeout}, func(t testing.TB, g *c10d.Group) {
		for range calls {
			time.Sleep(time.Duration(g.Rank()) * (timeout + time.Second) / calls)
			require.NoError(t, g.Broadcast(t.Context(), tensor.Of([]int{0}), 0))
		}
		require.NoError(t, g.Barrier(t.Context()))
	})
}

func TestAReceiveWhoseMessageHasComeKeepsItsPlace(t *testing.T) {
	c10dtest.RunConfig(t, c10d.Config{Backend: "shm", Size: 2}, func(t testing.TB, g *c10d.Group) {
		ctx, got := t.Context(), make([]int, 3)
		if g.Rank() == 1 {
			require.NoError(t, g.Barrier(ctx))
			for i := range got {
				require.NoError(t, g.Send(ctx, tensor.Of([]int{i + 1}), 0, 0))
			}
			require.NoError(t, g.Barrier(ctx))
			return
		}
		first := g.RecvAsync(ctx, tensor.Of(got[:1]), c10d.AnySource, 0)
		require.NoError(t, g.Barrier(ctx))
		require.NoError(t, g.Barrier(ctx))
		require.NoError(t, c10d.WaitAll(g.RecvAsync(ctx, tensor.Of(got[1:2]), 1, 0), first))
		last := g.RecvAsync(ctx, tensor.Of(got[2:]), 1, 0)
		require.NoError(t, last.Wait())
		require.Equal(t, 1, last.Source())
		require.Equal(t, []int{1, 2, 3}, got)
	})
}

func TestALongSendBehindShortOnesGetsTheWholeTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	c10dtest.RunConfig(t, c10d.Config{Backend: "shm", Size: 2, Timeout: timeout}, func(t testing.TB, g *c10d.Group) {
		sendLongBehindShort(t, g, timeout)
	})
}
