package integration_test

import (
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

const senders = 3

// serveInTurn has each sender send several messages before rank 0 receives any.
func serveInTurn(t testing.TB, g *c10d.Group, allHaveSent func() error) {
	const each = 5
	ctx, x := t.Context(), tensor.Of([]int{0})
	for i := 0; i < each && g.Rank() > 0; i++ {
		require.NoError(t, g.Send(ctx, x, 0, 0))
	}
	require.NoError(t, allHaveSent())
	for i := 0; i < each && g.Rank() == 0; i++ {
		served := make([]int, senders)
		for j := range served {
			var err error
			served[j], err = g.Recv(ctx, x, c10d.AnySource, 0)
			require.NoError(t, err)
		}
		assert.ElementsMatch(t, []int{1, 2, 3}, served)
	}
	require.NoError(t, g.Barrier(ctx))
}

func TestAnySourceServesEarlyMessagesInTurn(t *testing.T) {
	onAll(t, 1+senders, func(t testing.TB, g *c10d.Group) {
		serveInTurn(t, g, func() (err error) {
			mark := tensor.Of([]int{0})
			if g.Rank() > 0 {
				return g.Send(t.Context(), mark, 0, 1)
			}
			for sender := 1; sender <= senders && err == nil; sender++ {
				_, err = g.Recv(t.Context(), mark, sender, 1)
			}
			return err
		})
	})
}

// sendLongBehindShort has a receiver take longer than the timeout over the short messages together.
func sendLongBehindShort(t testing.TB, g *c10d.Group, timeout time.Duration) {
	const short = 4
	for i := range short + 1 {
		x := tensor.Of(make([]byte, 1+i/short<<20))
		if g.Rank() == 0 {
			require.NoError(t, g.Send(t.Context(), x, 1, 0))
			continue
		}
		time.Sleep((timeout + time.Second) / short)
		_, err := g.Recv(t.Context(), x, 0, 0)
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(g.Barrier(t.Context()), g.Close()))
}
