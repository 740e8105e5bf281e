//go:build unix

package integration_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// The last rank stays away, so the first of the racing calls cannot end before the second starts.
func TestARaceBreaksTheGroupOnEveryRank(t *testing.T) {
	onAll(t, 3, func(t testing.TB, world *c10d.Group) {
		const message = "AllReduce began while another goroutine was in AllReduce"
		g := duplicate(t, world)
		if g.Rank() == 2 {
			err := awaitDone(t, g)
			assert.ErrorIs(t, err, c10d.ErrAborted)
			assert.ErrorContains(t, err, message)
			assert.ErrorContains(t, err, "their Async forms", "the end of the message")
		} else {
			var racing sync.WaitGroup
			for i := range 16 {
				racing.Go(func() { assert.ErrorContains(t, g.AllReduce(t.Context(), tensor.Of([]int{i}), c10d.Sum), message) })
			}
			racing.Wait()
		}
		require.NoError(t, world.Barrier(t.Context()))
	})
}

func TestGoroutinesWithAGroupEachDoNotRace(t *testing.T) {
	onAll(t, 2, func(t testing.TB, world *c10d.Group) {
		var running sync.WaitGroup
		for i := range 4 {
			g := duplicate(t, world)
			running.Go(func() {
				for range 20 {
					x := []int{i}
					assert.NoError(t, g.AllReduce(t.Context(), tensor.Of(x), c10d.Sum))
					assert.Equal(t, []int{2 * i}, x)
				}
			})
		}
		running.Wait()
	})
}

// The leader stays silent until a Broadcast that began beside the follower's Recv has timed out, and a while longer.
func TestAFollowerWaitsInRecvBeyondTheTimeout(t *testing.T) {
	const timeout = 3 * time.Second
	follow := func(t testing.TB, world *c10d.Group) {
		g, impatient, request := withTimeout(t, world, timeout), withTimeout(t, world, timeout), []int{0}
		done := g.Done()
		if g.Rank() == 0 {
			require.ErrorIs(t, awaitDone(t, impatient), context.DeadlineExceeded)
			time.Sleep(timeout / 3)
			require.NoError(t, g.Send(t.Context(), tensor.Of([]int{7}), 1, 0))
		} else {
			broadcast := impatient.BroadcastAsync(t.Context(), tensor.Of([]int{0}), 0)
			_, err := g.Recv(t.Context(), tensor.Of(request), 0, 0)
			require.NoError(t, err)
			require.Equal(t, []int{7}, request)
			require.ErrorIs(t, broadcast.Wait(), context.DeadlineExceeded)
		}
		require.NoError(t, errors.Join(world.Barrier(t.Context()), g.Err(), g.Close(), impatient.Close()))
		<-done
	}
	t.Parallel()
	onEach(t, func(t *testing.T, p platform) {
		t.Parallel()
		p.run(t, 2, follow)
	}, processes, func(p platform) bool { return p.backend != "auto" }) // which leaves its transfers to one of the others
}
