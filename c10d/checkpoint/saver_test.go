package checkpoint

import (
	"context"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

func TestTrainingGoesOnWhileASaverWrites(t *testing.T) {
	dir, disk := t.TempDir(), make(chan struct{})
	beforeEachStep(t, func() { <-disk })
	release := sync.OnceFunc(func() { close(disk) })
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		defer release()
		ctx, cancel := context.WithCancel(t.Context())
		saver, state := must(NewSaver(ctx, g)), halves(g, 1)
		require.NoError(t, saver.Save(ctx, dir, state, nil))
		cancel()
		ctx = t.Context()
		require.NoError(t, g.AllReduce(ctx, state["w"].Tensor, c10d.Sum))
		if g.Rank() == 0 {
			assert.ErrorIs(t, errorOf(Open(dir)), os.ErrNotExist)
			release()
		}
		require.NoError(t, saver.Wait(ctx))
		assert.Equal(t, []int32{1, 1, 1, 1}, readW(t, dir))

		require.NoError(t, saver.Save(ctx, dir, state, nil))
		require.NoError(t, tensor.Copy(state["w"].Tensor, tensor.Of([]int32{3, 3})))
		require.NoError(t, saver.Close())
		require.NoError(t, saver.Close())
		assert.Equal(t, []int32{2, 2, 2, 2}, readW(t, dir))
		assert.ErrorIs(t, saver.Save(ctx, dir, state, nil), c10d.ErrClosed)
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestABackgroundFailureIsNeverLost(t *testing.T) {
	dir, notAFolder := t.TempDir(), aFile(t)
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		saver := must(NewSaver(ctx, g))
		require.NoError(t, saver.Save(ctx, notAFolder, halves(g, 1), nil))
		if g.Rank() == 0 {
			assert.ErrorContains(t, saver.Wait(ctx), "not a folder")
		}
		assert.ErrorContains(t, saver.Save(ctx, dir, halves(g, 1), nil), "not a folder")
		require.NoError(t, saver.Save(ctx, dir, halves(g, 2), nil))
		require.NoError(t, saver.Save(ctx, notAFolder, halves(g, 3), nil))
		assert.ErrorContains(t, saver.Close(), "not a folder")
	})
	assert.Equal(t, []int32{2, 2, 2, 2}, readW(t, dir))
}

func TestTheContextOfOneSaveDoesNotCancelTheOneBefore(t *testing.T) {
	dir, disk := t.TempDir(), make(chan struct{})
	beforeEachStep(t, func() { <-disk })
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		saver := must(NewSaver(t.Context(), g))
		ctx, cancel := context.WithCancel(t.Context())
		require.NoError(t, saver.Save(ctx, dir, halves(g, 1), nil))
		cancel()
		assert.ErrorIs(t, saver.Save(ctx, dir, halves(g, 2), nil), context.Canceled)
		if assert.NoError(t, g.Barrier(t.Context())); g.Rank() == 0 {
			close(disk)
		}
		require.NoError(t, saver.Close())
	})
	assert.Equal(t, []int32{1, 1, 1, 1}, readW(t, dir))
}

func TestAllRanksLeaveSaveWhenAContextEndsAndTheSaverGoesOn(t *testing.T) {
	for _, isWriting := range []bool{false, true} {
		for _, ending := range [][]int{{0}, {1}, {0, 1}} {
			dir, disk := t.TempDir(), make(chan struct{})
			release := sync.OnceFunc(func() { close(disk) })
			if beforeEachStep(t, func() { <-disk }); !isWriting {
				release()
			}
			c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
				defer release()
				saver := must(NewSaver(t.Context(), g))
				require.NoError(t, saver.Save(t.Context(), dir, halves(g, 1), nil))
				if !isWriting {
					<-saver.pending.Load().done
				}
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if slices.Contains(ending, g.Rank()) {
					cancel()
				}
				for range 5 {
					assert.ErrorIs(t, saver.Save(ctx, dir, halves(g, 2), nil), context.Canceled)
				}
				release()
				require.NoError(t, saver.Save(t.Context(), dir, halves(g, 3), nil))
				require.NoError(t, saver.Close())
			})
			assert.Equal(t, []int32{3, 3, 3, 3}, readW(t, dir))
		}
	}
}

func TestASaverOutlastsAnEndedContextOnARankThatIsAhead(t *testing.T) {
	dir := t.TempDir()
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, cancel := context.WithCancel(t.Context())
		saver := must(NewSaver(ctx, g))
		cancel()
		time.Sleep(time.Duration(g.Rank()) * 2 * timeouts.RootCause)
		assert.ErrorIs(t, saver.Save(ctx, dir, halves(g, 1), nil), context.Canceled)
		require.NoError(t, saver.Save(t.Context(), dir, halves(g, 2), nil))
	})
	assert.Equal(t, []int32{2, 2, 2, 2}, readW(t, dir))
}
