package checkpoint

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/launch"
)

// slowDisk makes a save last long enough to be lost if nothing waits for it.
func slowDisk(t testing.TB) { beforeEachStep(t, func() { time.Sleep(5 * time.Millisecond) }) }

func aFile(t testing.TB) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	return path
}

func TestClosingAGroupFinishesItsSave(t *testing.T) {
	slowDisk(t)
	for _, closesWorld := range []bool{false, true} {
		dir := t.TempDir()
		c10dtest.Run(t, 2, func(t testing.TB, world *c10d.Group) {
			g := must(world.Split(t.Context(), 0, 0))
			saver := must(NewSaver(t.Context(), g))
			require.NoError(t, saver.Save(t.Context(), dir, halves(g, 1), nil))
			if closesWorld {
				g = world
			}
			require.NoError(t, g.Close())
			assert.Equal(t, []int32{1, 1, 1, 1}, readW(t, dir))
			require.NoError(t, errors.Join(g.Close(), saver.Close()))
		})
	}
}

func TestCloseReportsAFailureThatNobodyWaitedFor(t *testing.T) {
	notAFolder := aFile(t)
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		saver := must(NewSaver(t.Context(), g))
		require.NoError(t, saver.Save(t.Context(), notAFolder, halves(g, 1), nil))
		if g.Rank() == 0 {
			assert.ErrorContains(t, saver.Wait(t.Context()), "not a folder")
			require.NoError(t, g.Close())
			return
		}
		assert.ErrorContains(t, g.Close(), "not a folder")
		require.NoError(t, g.Close())
		assert.ErrorContains(t, saver.Wait(t.Context()), "not a folder", "Wait must not report a success")
	})
}

func TestCloseGivesUpOnAStuckSave(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"after the timeout": 2 * time.Second, "once the group breaks": time.Hour} {
		t.Run(name, func(t *testing.T) {
			dir, disk := t.TempDir(), make(chan struct{})
			beforeEachStep(t, func() { <-disk })
			c10dtest.RunConfig(t, c10d.Config{Size: 1, Timeout: timeout}, func(t testing.TB, g *c10d.Group) {
				saver := must(NewSaver(t.Context(), g))
				require.NoError(t, saver.Save(t.Context(), dir, nil, nil))
				if timeout == time.Hour {
					time.AfterFunc(50*time.Millisecond, func() { g.Abort(nil) })
				}
				assert.ErrorContains(t, g.Close(), "saving "+dir+": the save was unfinished")
				close(disk)
				require.Error(t, saver.Close())
			})
			assert.Empty(t, names(t, dir))
		})
	}
}

func TestARankThatFailsFinishesItsSaveOrReportsIt(t *testing.T) {
	slowDisk(t)
	own := errors.New("the loss is NaN")
	failAfterSaving := func(dir string) error {
		return launch.Threads(t.Context(), 2, func(ctx context.Context, g *c10d.Group) error {
			saver, err := NewSaver(ctx, g)
			if err == nil {
				err = saver.Save(ctx, dir, halves(g, 1), nil)
			}
			if err == nil && g.Rank() == 1 {
				return own
			}
			return errors.Join(err, g.Barrier(ctx))
		})
	}
	dir := t.TempDir()
	require.EqualError(t, failAfterSaving(dir), "rank 1: "+own.Error())
	assert.Equal(t, []int32{1, 1, 1, 1}, readW(t, dir))

	err := failAfterSaving(aFile(t))
	require.ErrorIs(t, err, own)
	assert.ErrorContains(t, err, "not a folder")
}
