package c10d_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/tensor"
)

func assertRace(t *testing.T, err error, second, first string) {
	t.Helper()
	assert.ErrorIs(t, err, c10d.ErrMismatch)
	for _, part := range []string{second + " began while another goroutine was in " + first + ",", "Split", "Async"} {
		assert.ErrorContains(t, err, part)
	}
}

// blockingCalls are a plain collective, and those that are made of several.
var blockingCalls = map[string]func(context.Context, *c10d.Group) error{
	"AllReduce":       func(ctx context.Context, g *c10d.Group) error { return g.AllReduce(ctx, floats(1), c10d.Sum) },
	"Split":           func(ctx context.Context, g *c10d.Group) error { return errorOf(g.Split(ctx, 0, 0)) },
	"BroadcastValue":  func(ctx context.Context, g *c10d.Group) error { return errorOf(c10d.BroadcastValue(ctx, g, 1, 0)) },
	"GatherValues":    func(ctx context.Context, g *c10d.Group) error { return errorOf(c10d.GatherValues(ctx, g, 1, 0)) },
	"AllGatherValues": func(ctx context.Context, g *c10d.Group) error { return errorOf(c10d.AllGatherValues(ctx, g, 1)) },
	"Alloc": func(ctx context.Context, g *c10d.Group) error {
		return errorOf(g.Alloc(ctx, tensor.CPU, tensor.Int32, 1))
	},
}

func errorOf[T any](_ T, err error) error { return err }

func TestARaceFailsBothCallsAndBreaksTheGroup(t *testing.T) {
	for first, firstCall := range blockingCalls {
		for second, secondCall := range blockingCalls {
			t.Run(first+"/"+second, func(t *testing.T) {
				g, backend := mocked(t)
				started, result := blockRun(backend)
				backend.EXPECT().Close(failure).Do(func(error) { result <- nil }) // as if it had paired with a wrong call
				firstErr := make(chan error)
				go func() { firstErr <- firstCall(t.Context(), g) }()
				<-started
				assertRace(t, secondCall(t.Context(), g), second, first)
				assertRace(t, <-firstErr, second, first)
				assertBroken(t, g, c10d.ErrMismatch)
			})
		}
	}
}

func TestACallBetweenThePartsOfAnotherIsARace(t *testing.T) {
	g, backend := mocked(t)
	backend.EXPECT().Run(anything, anything).Times(2)
	backend.EXPECT().Close(failure)
	outer, endOuter := groupext.Of(g).BeginCompound(t.Context(), "Outer")
	defer endOuter()
	inner, endInner := groupext.Of(g).BeginCompound(context.WithoutCancel(outer), "Inner")
	require.NoError(t, g.Barrier(inner))
	endInner()
	require.NoError(t, g.Barrier(outer))
	assertRace(t, g.Barrier(t.Context()), "Barrier", "Outer")
}

func TestAsyncCallsAndTransfersAreNoRace(t *testing.T) {
	g, backend := mocked(t)
	started, result := blockRun(backend)
	blocking := make(chan error)
	go func() { blocking <- g.Barrier(t.Context()) }()
	<-started

	backend.EXPECT().Post(anything, anything).Do(func(_ c10d.Call, done func(int, error)) { go done(0, nil) })
	require.NoError(t, g.Send(t.Context(), floats(1), 0, 0))
	backend.EXPECT().Run(anything, anything).Times(2)
	async := g.BarrierAsync(t.Context())
	result <- nil
	require.NoError(t, <-blocking)
	require.NoError(t, g.Barrier(t.Context()))
	require.NoError(t, async.Wait())
}
