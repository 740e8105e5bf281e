package c10d_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/mocks"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// watchedBackend has the optional method Err.
type watchedBackend struct {
	*mocks.MockBackend
	polls  atomic.Int32
	failed atomic.Bool
}

func (b *watchedBackend) Err() error {
	if b.polls.Add(1); b.failed.Load() {
		return errBoom
	}
	return nil
}

func watched(t *testing.T) (*c10d.Group, *watchedBackend) {
	backend := &watchedBackend{MockBackend: mocks.NewMockBackend(gomock.NewController(t))}
	return must(c10d.Init(t.Context(), c10d.Config{Store: store.NewMemory(), Size: 1, NewBackend: using(backend)})), backend
}

func TestOnlyDoneWatchesThePeers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, backend := watched(t)
		time.Sleep(time.Hour)
		require.Zero(t, backend.polls.Load())

		done := g.Done()
		require.Equal(t, done, g.Done())
		time.Sleep(time.Minute)
		require.NoError(t, g.Err())
		assert.InDelta(t, int(time.Minute/timeouts.Poll), backend.polls.Load(), 1)

		backend.EXPECT().Close(failure)
		backend.failed.Store(true)
		since := time.Now()
		<-done
		assert.LessOrEqual(t, time.Since(since), timeouts.Poll)
		assert.EqualError(t, g.Err(), `c10d: Done on rank 0 of "world": boom`)
		assertBroken(t, g, errBoom)
		require.NoError(t, g.Close())
	})
}

func TestDoneLeavesARunningCallAMomentToFinish(t *testing.T) {
	for needs, want := range map[time.Duration]error{timeouts.RootCause / 2: nil, time.Hour: errBoom} {
		synctest.Test(t, func(t *testing.T) {
			g, backend := watched(t)
			closed := make(chan struct{})
			backend.EXPECT().Close(failure).Do(func(error) { close(closed) })
			backend.EXPECT().Run(anything, anything).DoAndReturn(func(context.Context, c10d.Call) error {
				backend.failed.Store(true)
				select {
				case <-closed:
					return c10d.ErrAborted
				case <-time.After(needs):
					return nil
				}
			})
			done, since := g.Done(), time.Now()
			require.ErrorIs(t, g.Barrier(t.Context()), want)
			<-done
			assert.Less(t, time.Since(since), time.Second)
			require.NoError(t, g.Close())
		})
	}
}

// A goroutine that outlived Close would fail the bubble.
func TestCloseClosesDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, backend := watched(t)
		backend.EXPECT().Close(nil)
		done := g.Done()
		require.NoError(t, g.Close())
		<-done
		<-g.Done()
		require.ErrorIs(t, g.Err(), c10d.ErrClosed)
	})
}
