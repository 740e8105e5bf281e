package c10d_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
)

const maxPending = 1 << 16

func TestAFullQueueRefusesACollectiveAndGoesOn(t *testing.T) {
	g, backend := mocked(t)
	started, result := blockRun(backend)
	last := g.BarrierAsync(t.Context())
	<-started
	for range maxPending {
		last = g.BarrierAsync(t.Context())
	}
	err := g.BarrierAsync(t.Context()).Wait()
	require.ErrorIs(t, err, c10d.ErrUnavailable)
	assert.ErrorContains(t, err, "65536 collectives are queued")

	backend.EXPECT().Run(anything, anything).Times(maxPending + 1)
	result <- nil
	require.NoError(t, last.Wait())
	assert.NoError(t, g.BarrierAsync(t.Context()).Wait())
}

func TestTooManyTransfersAreRefusedUntilOneEnds(t *testing.T) {
	g, backend := mocked(t)
	var finishLast func(int, error)
	backend.EXPECT().Post(anything, anything).Times(maxPending + 1).DoAndReturn(func(_ c10d.Call, done func(int, error)) error {
		finishLast = done
		return nil
	})
	receive := func() *c10d.Work { return g.RecvAsync(context.WithoutCancel(t.Context()), floats(1), 0, 0) }
	for range maxPending {
		receive()
	}
	err := receive().Wait()
	require.ErrorIs(t, err, c10d.ErrUnavailable)
	assert.ErrorContains(t, err, "65536 sends and receives are pending")

	finishLast(0, nil)
	assertPending(t, receive())
}
