package c10d_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
)

// received returns what rank 1 gets when rank 0 broadcasts v.
func received[T any](t *testing.T, v T) (got T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ours, err := c10d.BroadcastValue(t.Context(), g, v, 0)
		require.NoError(t, err)
		if g.Rank() == 1 {
			got = ours
		}
	})
	return got
}

func TestValuesArriveAsTheyWereSent(t *testing.T) {
	assert.Equal(t, map[string][]int{"a": {1, 2}}, received(t, map[string][]int{"a": {1, 2}}))
	assert.Equal(t, any("text"), received(t, any("text")))
	assert.Nil(t, received(t, any(nil)))
	assert.Nil(t, received(t, (*int)(nil)))
	assert.Equal(t, new(7), received(t, new(7)))
}

// The root keeps its own value, so any difference would make the ranks disagree.
func TestZeroValuesArriveAsTheyWereSent(t *testing.T) {
	assert.Equal(t, new(0), received(t, new(0)))
	assert.Equal(t, new(false), received(t, new(false)))
	assert.True(t, math.Signbit(received(t, math.Copysign(0, -1))))
}

func TestValueThatOneRankCannotEncodeIsRefusedOnAll(t *testing.T) {
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		_, err := c10d.AllGatherValues(t.Context(), g, []any{1, make(chan int), 3}[g.Rank()])
		require.ErrorIs(t, err, c10d.ErrInvalid)
		assert.Equal(t, "AllGatherValues", opError(t, err).Op)
		assert.Equal(t, []int{1, -1, 1}[g.Rank()], opError(t, err).Peer)

		_, err = c10d.GatherValues(t.Context(), g, 1, 3)
		assert.ErrorContains(t, err, "GatherValues on rank")
		assert.ErrorContains(t, err, "root 3 is outside")
		require.NoError(t, g.Barrier(t.Context()))
	})
}

func TestValuesOfDifferentTypesAreAMismatch(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		var err error
		if g.Rank() == 0 {
			_, err = c10d.AllGatherValues(t.Context(), g, "one")
		} else {
			_, err = c10d.AllGatherValues(t.Context(), g, 1)
		}
		require.ErrorIs(t, err, c10d.ErrMismatch)
		assert.Equal(t, 1-g.Rank(), opError(t, err).Peer)
		assert.ErrorIs(t, g.Barrier(t.Context()), c10d.ErrAborted)
	})
}
