//go:build unix

package integration_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

// awaitDone returns the group's error, and makes no call to learn it.
func awaitDone(t testing.TB, g *c10d.Group) error {
	t.Helper()
	select {
	case <-g.Done():
	case <-time.After(testTimeout):
		require.FailNow(t, "Done is still open")
	}
	return g.Err()
}

// duplicate forms a group of all ranks, and returns once all have it.
func duplicate(t testing.TB, g *c10d.Group) *c10d.Group {
	return survivors(t, g, -1)
}

// Only rank 0 watches, and on fabric it has no connection to rank 3.
func TestDoneTellsOfADeathWithNoCallRunning(t *testing.T) {
	runsEverywhere(t)
	const victim = 3
	losing(t, 4, victim, func(t testing.TB, g *c10d.Group) {
		unused, others := duplicate(t, g), survivors(t, g, victim)
		if g.Rank() == victim {
			for rank := range victim {
				_, err := g.Recv(t.Context(), tensor.Of([]int{0}), rank, 0)
				require.NoError(t, err)
			}
			die()
		}
		require.NoError(t, g.Send(t.Context(), tensor.Of([]int{0}), victim, 0))
		others.Done()
		if g.Rank() == 0 {
			requireFault(t, awaitDone(t, unused), c10d.ErrPeerLost, victim)
			requireFault(t, awaitDone(t, g), c10d.ErrPeerLost, victim)
			require.ErrorIs(t, g.Barrier(t.Context()), c10d.ErrAborted)
		}
		require.NoError(t, others.Barrier(t.Context()), "a group without the victim")
		require.NoError(t, others.Err())
	})
}

func TestDoneTellsOfAPeersAbort(t *testing.T) {
	runsEverywhere(t)
	onAll(t, 4, func(t testing.TB, world *c10d.Group) {
		g := duplicate(t, world)
		done := g.Done()
		if g.Rank() == 0 {
			g.Abort(errors.New("the disk is full"))
		} else {
			requireFault(t, awaitDone(t, g), c10d.ErrAborted, 0)
		}
		<-done
		require.ErrorContains(t, g.Err(), "the disk is full")
		require.NoError(t, world.Barrier(t.Context()))
	})
}

func TestDoneTakesAPeersCloseForNoFailure(t *testing.T) {
	runsEverywhere(t)
	onAll(t, 4, func(t testing.TB, world *c10d.Group) {
		g := duplicate(t, world)
		done := g.Done()
		require.NoError(t, g.Barrier(t.Context()))
		if g.Rank() != 0 {
			require.NoError(t, g.Close())
		}
		require.NoError(t, world.Barrier(t.Context()))
		if g.Rank() == 0 {
			select {
			case <-done:
				require.FailNow(t, "Done is closed", "with the error %v", g.Err())
			case <-time.After(3 * timeouts.Poll):
			}
			require.NoError(t, g.Close())
		}
		<-done
		require.ErrorIs(t, g.Err(), c10d.ErrClosed)
	})
}
