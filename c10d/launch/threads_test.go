package launch_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
)

var errDiskFull = errors.New("disk full")

func TestThreadsUsesTheConfigAndClosesTheGroups(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	groups := make([]*c10d.Group, 3)
	require.NoError(t, launch.Threads(t.Context(), len(groups), func(ctx context.Context, g *c10d.Group) error {
		groups[g.Rank()] = g
		return g.Barrier(ctx)
	}, launch.WithConfig(c10d.Config{Backend: "shm"})))

	for _, g := range groups {
		assert.Equal(t, "shm", g.Backend())
		assert.ErrorIs(t, g.Barrier(t.Context()), c10d.ErrClosed)
	}
}

func TestThreadsReportsTheRootCause(t *testing.T) {
	for name, c := range map[string]struct {
		fail func(context.Context, *c10d.Group) error
		want string
	}{
		"error":  {func(context.Context, *c10d.Group) error { return errDiskFull }, "^rank 2: disk full$"},
		"panic":  {func(context.Context, *c10d.Group) error { panic("bad index") }, "(?s)^rank 2: panic: bad index.*threads_test.go"},
		"Goexit": {func(context.Context, *c10d.Group) error { runtime.Goexit(); return nil }, "^rank 2: .*runtime.Goexit"},
		"after its peers": {func(ctx context.Context, g *c10d.Group) error {
			_ = g.Close()
			<-ctx.Done()
			return errDiskFull
		}, "^rank 2: disk full$"},
	} {
		for _, backend := range []string{"threaded", "shm"} {
			t.Run(name+"/"+backend, func(t *testing.T) {
				defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
				err := launch.Threads(t.Context(), 3, func(ctx context.Context, g *c10d.Group) error {
					switch g.Rank() {
					case 0: // only the group can free it
						return g.Barrier(context.Background())
					case 1: // only the context can
						<-ctx.Done()
						return ctx.Err()
					default:
						return c.fail(ctx, g)
					}
				}, launch.WithConfig(c10d.Config{Backend: backend}))
				require.Error(t, err)
				assert.Regexp(t, c.want, err.Error())
			})
		}
	}
}

func TestThreadsWrapsErrorsAndPanics(t *testing.T) {
	assert.ErrorIs(t, launch.Threads(t.Context(), 2, func(context.Context, *c10d.Group) error { return errDiskFull }), errDiskFull)
	assert.ErrorIs(t, launch.Threads(t.Context(), 2, func(context.Context, *c10d.Group) error { panic(errDiskFull) }), errDiskFull)
}

func TestThreadsStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	err := launch.Threads(ctx, 2, func(ctx context.Context, _ *c10d.Group) error {
		cancel()
		return ctx.Err()
	})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestThreadsRefusesBadSettings(t *testing.T) {
	unreached := func(context.Context, *c10d.Group) error { return errors.New("a rank ran") }
	assert.ErrorIs(t, launch.Threads(t.Context(), 0, unreached), c10d.ErrInvalid)
	assert.ErrorIs(t, launch.Threads(t.Context(), 2, unreached, launch.WithConfig(c10d.Config{Size: 3})), c10d.ErrInvalid)
	assert.ErrorContains(t, launch.Threads(t.Context(), 2, unreached, launch.WithConfig(c10d.Config{Backend: "pigeon"})), "pigeon")
}

func TestTooManyThreadsAreRefusedBeforeAnyStarts(t *testing.T) {
	var err error
	allocations := testing.AllocsPerRun(1, func() {
		err = launch.Threads(t.Context(), 10_000, func(context.Context, *c10d.Group) error { return nil })
	})
	require.ErrorIs(t, err, c10d.ErrInvalid)
	assert.ErrorContains(t, err, "at most 1024 ranks")
	assert.Less(t, allocations, 1000.0)
}
