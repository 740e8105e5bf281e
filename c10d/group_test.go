package c10d_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

// failure matches the cause that Backend.Close gets for a broken group.
var failure = gomock.Not(gomock.Nil())

func assertBroken(t *testing.T, g *c10d.Group, cause error) {
	t.Helper()
	_, subgroupErr := g.Subgroup(t.Context(), "late", []int{g.Rank()})
	for _, err := range []error{g.Barrier(t.Context()), g.Send(t.Context(), floats(1), 0, 0), subgroupErr} {
		assert.ErrorIs(t, err, c10d.ErrAborted)
		assert.ErrorIs(t, err, cause)
	}
}

func TestBackendFailureBreaksTheGroup(t *testing.T) {
	g, backend := mocked(t)
	backend.EXPECT().Run(anything, anything).Return(&c10d.OpError{Peer: 2, Err: errBoom})
	backend.EXPECT().Close(failure)

	err := g.AllReduce(t.Context(), floats(1), c10d.Sum)
	assert.Equal(t, &c10d.OpError{Op: "AllReduce", Group: "world", Rank: mockedRank, Peer: 2, Err: errBoom}, err)
	assert.EqualError(t, err, `c10d: AllReduce on rank 1 of "world": boom`)
	assertBroken(t, g, errBoom)
	assert.Equal(t, 2, opError(t, g.Barrier(t.Context())).Peer)
	require.NoError(t, g.Close())
}

func TestBackendRefusalLeavesTheGroupUsable(t *testing.T) {
	for _, kind := range []error{c10d.ErrInvalid, c10d.ErrUnavailable} {
		g, backend := mocked(t)
		backend.EXPECT().Run(anything, anything).Return(fmt.Errorf("%w: not here", kind))
		backend.EXPECT().Run(anything, c10d.Call{Kind: c10d.KindBarrier, Sequence: 2})
		err := g.Barrier(t.Context())
		require.ErrorIs(t, err, kind)
		assert.Equal(t, -1, opError(t, err).Peer)
		require.NoError(t, g.Barrier(t.Context()))
	}
}

func TestEndedContextBreaksTheGroupWithoutACall(t *testing.T) {
	g, backend := mocked(t)
	backend.EXPECT().Close(failure)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errBoom)
	err := g.Barrier(ctx)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, errBoom)
	assertBroken(t, g, context.Canceled)
}

// An errgroup cancels with its first error, which may well be another call's refusal.
func TestCancellationBreaksTheGroupWhateverItsCause(t *testing.T) {
	for _, cause := range []error{errBoom, c10d.ErrInvalid, c10d.ErrUnavailable} {
		t.Run(cause.Error(), func(t *testing.T) {
			g, backend := mocked(t)
			ctx, cancel := context.WithCancelCause(t.Context())
			backend.EXPECT().Run(anything, anything).DoAndReturn(func(ctx context.Context, _ c10d.Call) error {
				cancel(cause)
				return ctx.Err()
			})
			backend.EXPECT().Close(failure)
			err := g.Barrier(ctx)
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorIs(t, err, cause)
			assertBroken(t, g, context.Canceled)
		})
	}
}

func TestCancellingAQueuedCallEndsTheRunningOne(t *testing.T) {
	g, backend := mocked(t)
	started, result := blockRun(backend)
	backend.EXPECT().Close(failure).Do(func(error) { result <- errBoom })
	running := g.BarrierAsync(t.Context())
	<-started
	ctx, cancel := context.WithCancel(t.Context())
	queued := g.BarrierAsync(ctx)
	cancel()
	assert.ErrorIs(t, queued.Wait(), context.Canceled)
	assert.ErrorIs(t, running.Wait(), c10d.ErrAborted)
}

func TestAbortKeepsTheFirstCause(t *testing.T) {
	g, backend := mocked(t)
	backend.EXPECT().Close(failure).Do(func(cause error) { assert.ErrorIs(t, cause, errBoom) })
	g.Abort(errBoom)
	g.Abort(nil)
	assertBroken(t, g, errBoom)
}

func TestCloseEndsRunningAndQueuedCalls(t *testing.T) {
	g, backend := mocked(t)
	started, result := blockRun(backend)
	backend.EXPECT().Close(nil).Do(func(error) { result <- errBoom })
	running, queued := g.BarrierAsync(t.Context()), g.BarrierAsync(t.Context())
	<-started
	require.NoError(t, g.Close())
	require.NoError(t, g.Close())
	for _, err := range []error{running.Wait(), queued.Wait(), g.Barrier(t.Context())} {
		assert.ErrorIs(t, err, c10d.ErrClosed)
	}
}

func TestCloseReportsTheBackendsError(t *testing.T) {
	g, backend := mocked(t)
	backend.EXPECT().Close(nil).Return(errBoom)
	err := g.Close()
	require.ErrorIs(t, err, errBoom)
	assert.Equal(t, "Close", opError(t, err).Op)
}

func TestARunningCallReportsASharedDeadlineHoweverSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, backend := mocked(t)
		started, result := blockRun(backend)
		backend.EXPECT().Close(failure)
		ctx, cancel := context.WithCancel(t.Context())
		running, waiting := g.BarrierAsync(ctx), g.BarrierAsync(ctx)
		<-started
		cancel()
		time.Sleep(time.Minute)
		result <- &c10d.OpError{Peer: 2, Err: context.Canceled}
		assert.Equal(t, 2, opError(t, running.Wait()).Peer)
		assert.Equal(t, 2, opError(t, waiting.Wait()).Peer)
	})
}

// A backend that is built on another group passes on that group's errors.
func TestTheErrorOfABrokenGroupIsNoRefusal(t *testing.T) {
	for _, cause := range []error{c10d.ErrInvalid, c10d.ErrUnavailable} {
		inner, innerBackend := mocked(t)
		innerBackend.EXPECT().Close(failure)
		inner.Abort(cause)

		g, backend := mocked(t)
		backend.EXPECT().Run(anything, anything).Return(inner.Barrier(t.Context()))
		backend.EXPECT().Close(failure)
		require.ErrorIs(t, g.Barrier(t.Context()), c10d.ErrAborted)
		assertBroken(t, g, cause)
	}
}

func TestErrSaysWhetherAGroupIsUsable(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		closed, err := g.Split(ctx, 0, 0)
		require.NoError(t, errors.Join(err, g.Barrier(ctx), closed.Close()))
		assert.ErrorIs(t, closed.Err(), c10d.ErrClosed)

		require.ErrorIs(t, g.Broadcast(ctx, tensor.Of([]int{0}), 9), c10d.ErrInvalid)
		require.NoError(t, g.Err())

		first := g.AllReduce(ctx, tensor.Of(make([]int, 1+g.Rank())), c10d.Sum)
		require.ErrorIs(t, first, c10d.ErrMismatch)
		g.Abort(errors.New("a later cause"))
		require.NoError(t, g.Close())
		assert.Equal(t, first, g.Err())
	})
}
