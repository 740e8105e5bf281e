package c10d_test

import (
	"context"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/testing/scenario"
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

func TestValuesOfOneSizeButDifferentTypesAreAMismatch(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		var err error
		if g.Rank() == 0 {
			_, err = c10d.BroadcastValue(t.Context(), g, int64(1), 0)
		} else {
			_, err = c10d.BroadcastValue(t.Context(), g, 1.0, 0)
		}
		require.ErrorIs(t, err, c10d.ErrMismatch)
		assert.ErrorContains(t, err, "int64 on rank 0")
		assert.ErrorContains(t, err, "float64 on rank 1")
	})
}

func TestDifferentValueCallsOrRootsAreAMismatch(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		_, err := c10d.BroadcastValue(t.Context(), g, 1, g.Rank())
		require.ErrorIs(t, err, c10d.ErrMismatch)
		assert.ErrorContains(t, err, "the root is")
	})
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		var err error
		if g.Rank() == 0 {
			_, err = c10d.GatherValues(t.Context(), g, 1, 0)
		} else {
			_, err = c10d.AllGatherValues(t.Context(), g, 1)
		}
		require.ErrorIs(t, err, c10d.ErrMismatch)
		assert.ErrorContains(t, err, "AllGatherValues")
	})
}

func TestGatheredValuesShareNoMemoryWithTheArgument(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, length := range []int{1, 100_001} {
			ours := make([]int32, length*(1+g.Rank()))
			all, err := c10d.AllGatherValues(t.Context(), g, ours)
			require.NoError(t, err)
			ours[0] = 1
			assert.Equal(t, [][]int32{make([]int32, length), make([]int32, 2*length)}, all)
		}
	})
}

func TestBadTransfersOfValuesAreRefused(t *testing.T) {
	type lossy struct {
		Name string
		age  int
	}
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, peer := t.Context(), 1-g.Rank()
		recv := func(from, tag int) error {
			_, source, err := c10d.RecvValue[int](ctx, g, from, tag)
			assert.Equal(t, -1, source)
			return err
		}
		for want, err := range map[string]error{
			"field age of c10d_test.lossy is unexported": c10d.SendValue(ctx, g, lossy{"n", 1}, peer, 0),
			"cannot send a value to itself":              c10d.SendValue(ctx, g, 1, g.Rank(), 0),
			"peer -1 is outside":                         c10d.SendValue(ctx, g, make([]byte, 1000), c10d.AnySource, 0),
			"peer 2 is outside":                          recv(2, 0),
			"tag -1 is negative":                         recv(peer, -1),
		} {
			assert.ErrorIs(t, err, c10d.ErrInvalid)
			assert.ErrorContains(t, err, want)
			assert.Contains(t, []string{"SendValue", "RecvValue"}, opError(t, err).Op)
		}
		require.NoError(t, g.Barrier(ctx))
	})
}

func TestRecvValueOfAnotherTypeOrOfATensorIsAMismatch(t *testing.T) {
	for want, send := range map[string]func(context.Context, *c10d.Group) error{
		"the value's type is int on rank 1, but string on rank 0": func(ctx context.Context, g *c10d.Group) error {
			return c10d.SendValue(ctx, g, "8 bytes.", 1, 0)
		},
		"pair only with each other": func(ctx context.Context, g *c10d.Group) error { return g.Send(ctx, floats(2), 1, 0) },
	} {
		c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
			if g.Rank() == 0 {
				_ = send(t.Context(), g) // it may or may not learn of the mismatch
				assert.Error(t, g.Barrier(t.Context()))
				return
			}
			_, _, err := c10d.RecvValue[int](t.Context(), g, 0, 0)
			require.ErrorIs(t, err, c10d.ErrMismatch)
			assert.ErrorContains(t, err, want)
			assert.Equal(t, 0, opError(t, err).Peer)
			assert.Error(t, g.Err())
		})
	}
}

func TestSendValueWhoseContextEndsSendsAllOrNothing(t *testing.T) {
	want := strings.Repeat("long enough for two messages", 100)
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		if g.Rank() == 0 {
			ctx := scenario.EndingAfter(t.Context(), 1)
			require.NoError(t, c10d.SendValue(ctx, g, want, 1, 0))
			require.ErrorIs(t, c10d.SendValue(ctx, g, "withdrawn", 1, 0), context.Canceled)
			require.NoError(t, c10d.SendValue(t.Context(), g, want, 1, 0))
		}
		require.NoError(t, g.Barrier(t.Context()))
		for range 2 * g.Rank() {
			got, _, err := c10d.RecvValue[string](t.Context(), g, 0, 0)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	})
}

func TestLongValueThatNobodyReceivesEndsWithItsContext(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		if g.Rank() == 0 {
			err := c10d.SendValue(scenario.EndingAfter(t.Context(), 1), g, make([]byte, 1<<20), 1, 7)
			require.ErrorIs(t, err, context.Canceled)
			assert.ErrorContains(t, err, "in the 1048576 bytes of a value with tag 7")
		}
		assert.ErrorIs(t, g.Barrier(t.Context()), c10d.ErrAborted)
	})
}
