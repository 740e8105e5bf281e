//go:build backends

package integration_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

var flatNetworks = named("fabric", "gloo", "mpi-openmpi4", "mpi-mpich5")

func TestDataCrossesTheNetworkAfterItsGiverHasClosed(t *testing.T) {
	const calls = 20
	onAll(t, 5, func(t testing.TB, g *c10d.Group) {
		ctx, own := t.Context(), split(t, g)
		run := func() {
			for i := range calls {
				x := []int{i - g.Rank()}
				require.NoError(t, own.Broadcast(ctx, tensor.Of(x), 0))
				assert.Equal(t, []int{i}, x)
			}
		}
		if g.Rank() == 0 {
			run()
			require.NoError(t, errors.Join(own.Send(ctx, tensor.Of([]int{7}), 3, 0), own.Close()))
		}
		if require.NoError(t, g.Barrier(ctx)); g.Rank() == 0 {
			return
		}
		run()
		if x := []int{0}; g.Rank() == 3 {
			require.NoError(t, own.RecvAsync(ctx, tensor.Of(x), 0, 0).Wait())
			assert.Equal(t, []int{7}, x)
		}
		require.NoError(t, own.Close())
	}, flatNetworks)
}

func TestAGiverLearnsAtCloseThatItsTakerHasLeft(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, own := t.Context(), split(t, g)
		var err error
		if g.Rank() == 0 {
			require.NoError(t, own.Reduce(ctx, tensor.Of(make([]int32, 3)), c10d.Sum, 1))
		}
		for _, closer := range []int{1, 0} {
			if require.NoError(t, g.Barrier(ctx)); g.Rank() == closer {
				err = own.Close()
			}
		}
		if g.Rank() == 0 { // the taker may have closed before the data came
			assert.ErrorContains(t, err, "rank 1 closed the group before call 1, Reduce(3 x int32")
		}
	}, flatNetworks)
}

// Of 12 ranks, rank 0 has never been linked to rank 5.
func TestASendToARankThatWasNeverReachedAndHasDiedFails(t *testing.T) {
	const victim = 5
	debianFabric.onOneHost().runLosing(t, 12, []int{victim}, func(t testing.TB, world *c10d.Group) {
		g := split(t, world)
		others := survivors(t, world, victim)
		if others == nil {
			die()
		}
		requireFault(t, world.Barrier(t.Context()), c10d.ErrPeerLost, victim)
		if require.NoError(t, others.Barrier(t.Context())); world.Rank() == 0 {
			requireFault(t, g.Send(t.Context(), tensor.Of([]int{1}), victim, 0), c10d.ErrPeerLost, victim)
		}
		require.NoError(t, others.Barrier(t.Context()))
	})
}

// The messages have more parts than are ever in flight, and are received in another order than they are sent.
func TestLongMessagesWithManyPartsInFlightDoNotMix(t *testing.T) {
	lengths := []int{5_000_003, 70_001, 2_700_000}
	message := func(rank, tag int) []int32 {
		x := make([]int32, lengths[tag])
		for i := range x {
			x[i] = int32(i*7 + rank + 2*tag)
		}
		return x
	}
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		peer, got := 1-g.Rank(), make([][]int32, len(lengths))
		var works []*c10d.Work
		for tag := range lengths {
			works = append(works, g.SendAsync(t.Context(), tensor.Of(message(g.Rank(), tag)), peer, tag))
		}
		for tag, length := range slices.Backward(lengths) {
			got[tag] = make([]int32, length)
			works = append(works, g.RecvAsync(t.Context(), tensor.Of(got[tag]), peer, tag))
		}
		require.NoError(t, c10d.WaitAll(works...))
		for tag := range lengths {
			assert.True(t, slices.Equal(message(peer, tag), got[tag]), "tag %d", tag)
		}
	}, named("fabric", "gloo"))
}
