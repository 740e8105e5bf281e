package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/tensor"
)

// The peers come only once rank 0 has seen its own call wait for them.
func TestStatsAndActivityShowAWaitThatGoesOn(t *testing.T) {
	runsEverywhere(t)
	const last, enough = 3, 50 * time.Millisecond
	onAll(t, last+1, func(t testing.TB, world *c10d.Group) {
		ctx := t.Context()
		g, err := world.Split(ctx, 0, 0)
		require.NoError(t, err)
		data := tensor.Of(make([]byte, 4<<20)) // too long for a send to return early
		recv := func(from int) error {
			_, err := g.Recv(ctx, data, from, 0)
			return err
		}
		send := func(to int) error { return g.Send(ctx, data, to, 0) }
		allReduce := func(int) error { return g.AllReduce(ctx, tensor.Of([]int32{1}), c10d.Sum) }

		for _, c := range []struct {
			kind        c10d.Kind
			early, late func(peer int) error
		}{{c10d.KindAllReduce, allReduce, allReduce}, {c10d.KindRecv, recv, send}, {c10d.KindSend, send, recv}} {
			collective := c.kind == c10d.KindAllReduce
			if g.Rank() != 0 {
				require.NoError(t, world.Barrier(ctx))
				if collective || g.Rank() == last {
					require.NoError(t, c.late(0))
				}
				continue
			}
			lane := func() flight.Lane {
				if collective {
					return groupext.Of(g).Activity().Collectives
				}
				return groupext.Of(g).Activity().Transfers
			}
			result := make(chan error)
			go func() { result <- c.early(last) }()
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				stats, lane := g.Stats().ByKind[c.kind], lane()
				require.Greater(t, stats.Waiting, enough)
				require.Zero(t, stats.Calls)
				require.Equal(t, c.kind.String(), lane.Running.Kind)
				require.True(t, lane.Awaited == last || collective && lane.Awaited > 0, "it awaits rank %d", lane.Awaited)
				require.Positive(t, lane.WaitedFor[lane.Awaited])
			}, testTimeout, 5*time.Millisecond, c.kind)
			require.NoError(t, world.Barrier(ctx))
			require.NoError(t, <-result)

			stats, after := g.Stats(), lane()
			assert.EqualValues(t, 1, stats.ByKind[c.kind].Calls)
			assert.Less(t, stats.Total().Waiting, stats.Elapsed)
			assert.Nil(t, after.Running)
			assert.Equal(t, -1, after.Awaited)
			assert.Zero(t, after.WaitedFor[0])
		}
		before := g.Stats()
		require.NoError(t, g.Close())
		assert.Equal(t, before.ByKind, g.Stats().ByKind)
	})
}
