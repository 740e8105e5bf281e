package ddp_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/internal/testing/ddptest"
	"github.com/goc10d/goc10d/tensor"
)

// onMock returns a DDP with a bucket for each of three parameters, which have 1, 2 and 3 elements.
func onMock(t *testing.T, averaging func(context.Context, tensor.Tensor) error) (*c10d.Group, *ddp.DDP) {
	var m ddp.Module
	for n := 1; n <= 3; n++ {
		m.Params = append(m.Params, ddp.Param{Value: tensor.Of(make([]float32, n)), Grad: tensor.Of(make([]float32, n))})
	}
	g := ddptest.MockGroup(t, averaging)
	d, err := ddp.New(t.Context(), g, m, ddp.Config{BucketBytes: 1})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return g, d
}

func TestBucketsStartInOrderBeforeTheLastGradientIsReady(t *testing.T) {
	started := make(chan int, 3)
	_, d := onMock(t, func(_ context.Context, grad tensor.Tensor) error {
		started <- grad.Len() - 1
		return nil
	})
	expect := func(param int) {
		select {
		case got := <-started:
			require.Equal(t, param, got)
		case <-time.After(time.Minute):
			require.FailNow(t, "no bucket started", "parameter %d", param)
		}
	}
	require.NoError(t, d.Ready(1)) // full, but behind parameter 2
	require.NoError(t, d.Ready(2))
	expect(2)
	expect(1)
	require.NoError(t, d.Ready(0))
	require.NoError(t, d.Sync(t.Context()))
	expect(0)
	stats := d.Stats()
	assert.Equal(t, []int{3, 24}, []int{stats.Buckets, stats.Bytes})
	assert.Positive(t, min(stats.Communication, stats.Exposed))

	// The buckets now follow the order of arrival.
	require.NoError(t, d.Ready(1))
	expect(1)
	require.NoError(t, d.Sync(t.Context()))
	expect(2)
	expect(0)
}

func TestTheContextOfSyncEndsBucketsThatStartedEarlier(t *testing.T) {
	g, d := onMock(t, func(ctx context.Context, _ tensor.Tensor) error {
		<-ctx.Done()
		return ctx.Err()
	})
	require.NoError(t, d.Ready(2))
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	err := d.Sync(ctx)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, g.Barrier(t.Context()), c10d.ErrAborted)
}
