//go:build cgo && linux

package c10d_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/testing/mocks"
	"github.com/goc10d/goc10d/tensor"
)

// withdrawing is a backend whose every transfer counts as matched until the test ends it.
type withdrawing struct {
	*mocks.MockBackend
	posted chan func(int, error)
	closed chan error
}

func (w withdrawing) PostContext(_ context.Context, _ c10d.Call, done func(int, error)) error {
	w.posted <- done
	return nil
}

func (w withdrawing) Close(cause error) error {
	w.closed <- cause
	return nil
}

// cancelledReceive returns a receive whose context has ended, and which the backend has yet to end.
func cancelledReceive(t *testing.T) (g *c10d.Group, work *c10d.Work, done func(int, error), closed <-chan error) {
	backend := withdrawing{posted: make(chan func(int, error), 1), closed: make(chan error, 1)}
	g = must(c10d.Init(t.Context(), c10d.Config{Store: store.NewMemory(), Size: 1, NewBackend: using(backend)}))
	t.Cleanup(func() { assert.NoError(t, g.Close()) })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	return g, g.RecvAsync(ctx, floats(1), 0, 9), <-backend.posted, backend.closed
}

func TestAMatchedReceiveFinishesAfterItsContext(t *testing.T) {
	g, work, done, _ := cancelledReceive(t)
	time.Sleep(60 * time.Millisecond) // lets the group see that the context has ended
	done(0, nil)
	require.NoError(t, work.Wait())
	assert.Equal(t, 0, work.Source())
	assert.NoError(t, g.Err())
}

func TestAMatchedReceiveWhoseSenderStallsBreaksTheGroup(t *testing.T) {
	t.Parallel()
	g, work, done, closed := cancelledReceive(t)
	done(-1, <-closed)
	require.ErrorIs(t, work.Wait(), context.Canceled)
	assert.ErrorIs(t, g.Err(), context.Canceled)
}

func TestOnlyTheContextsOwnErrorIsAWithdrawal(t *testing.T) {
	g, work, done, _ := cancelledReceive(t)
	done(-1, context.Canceled)
	assert.ErrorContains(t, work.Wait(), "context canceled: waiting for rank 0 to send tag 9")
	assert.NoError(t, g.Err())

	g, work, done, _ = cancelledReceive(t)
	done(-1, fmt.Errorf("a peer gave up: %w", context.Canceled))
	require.Error(t, work.Wait())
	assert.Error(t, g.Err())
}

func TestASendThatItsPeerHasSeenBreaksTheGroup(t *testing.T) {
	t.Parallel()
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		ctx, cancel := context.WithCancel(t.Context())
		send := g.SendAsync(ctx, floats(1<<20), 0, 0)
		cancel()
		require.ErrorIs(t, send.Wait(), context.Canceled)
		assert.ErrorIs(t, g.Err(), context.Canceled)
	})
}

// Rank 1 reads nothing at first, so that most of the sends find no room.
func TestASendThatNoPeerHasSeenIsWithdrawn(t *testing.T) {
	onLocalBackends(t, 2, func(t testing.TB, g *c10d.Group) {
		const ahead = 5000
		numbers := make([]int, ahead+2)
		works := make([]*c10d.Work, 0, ahead+1)
		if g.Rank() == 0 {
			ctx, cancel := context.WithCancel(t.Context())
			for i := range numbers {
				numbers[i] = i
			}
			for i := range ahead {
				works = append(works, g.SendAsync(t.Context(), tensor.Of(numbers[i:][:1]), 1, 0))
			}
			unseen := g.SendAsync(ctx, tensor.Of(numbers[ahead:][:1]), 1, 0)
			works = append(works, g.SendAsync(t.Context(), tensor.Of(numbers[ahead+1:]), 1, 0))
			cancel()
			require.ErrorIs(t, unseen.Wait(), context.Canceled)
		}
		require.NoError(t, g.Barrier(t.Context()))
		if g.Rank() == 1 {
			for i := range ahead + 1 {
				must(g.Recv(t.Context(), tensor.Of(numbers[i:][:1]), 0, 0))
			}
			assert.True(t, slices.IsSorted(numbers[:ahead+1]))
			assert.Equal(t, []int{ahead - 1, ahead + 1}, numbers[ahead-1:][:2])
		}
		require.NoError(t, c10d.WaitAll(works...))
	})
}

// Each rank waits for the next, but for the last. Rank 1 may not be waiting yet, so rank 0 keeps asking.
func TestAWithdrawalsDeadlineNamesTheEndOfTheChainOfWaits(t *testing.T) {
	onLocalBackends(t, 3, func(t testing.TB, g *c10d.Group) {
		var err error
		switch g.Rank() {
		case 0:
			for err == nil || opError(t, err).Peer != 2 {
				require.NoError(t, t.Context().Err())
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
				_, err = g.Recv(ctx, floats(1), 1, 0)
				cancel()
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
			assert.ErrorContains(t, err, "waiting for rank 1 to send tag 0; the chain of waits ends at rank 2")
			require.NoError(t, g.Send(t.Context(), floats(1), 2, 0))
		case 1:
			must(g.Recv(t.Context(), floats(1), 2, 0))
		case 2:
			must(g.Recv(t.Context(), floats(1), c10d.AnySource, 0)) // which waits for nobody in particular
			require.NoError(t, g.Send(t.Context(), floats(1), 1, 0))
		}
		require.NoError(t, g.Barrier(t.Context()))
	})
}

func TestTheFlightRecordTellsAWithdrawalFromAFailure(t *testing.T) {
	dir := t.TempDir()
	g := traced(t, 2, c10d.Config{TraceDir: dir})[0]
	ctx, cancel := context.WithCancel(t.Context())
	receive := g.RecvAsync(ctx, floats(1), 1, 0)
	cancel()
	require.ErrorIs(t, receive.Wait(), context.Canceled)
	require.NoError(t, g.DumpTrace())
	assert.Equal(t, flight.Withdrawn, onlyRecord(t, dir).Transfers[0].State)
}
