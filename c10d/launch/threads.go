package launch

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
)

var errGoexit = errors.New("its goroutine exited without returning (runtime.Goexit, as in t.FailNow)")

// Threads runs fn as n ranks, each a goroutine of this process, and returns
// when all have ended and their groups are closed. Unless [WithConfig] says
// otherwise, they use a fresh memory store and the "threaded" backend.
//
// When a rank returns an error, panics or calls [runtime.Goexit], its group is
// aborted and every rank's context is cancelled. The result wraps that rank's
// error and names the rank. A background save is finished first, as by [c10d.Group.Close].
func Threads(ctx context.Context, n int, fn func(context.Context, *c10d.Group) error, opts ...Option) error {
	s, err := newSettings(opts)
	if err != nil {
		return fmt.Errorf("launch: %w", err)
	}
	if n < 1 {
		return fmt.Errorf("launch: %w: a job needs at least 1 rank, got %d", c10d.ErrInvalid, n)
	}
	cfg := s.config
	cfg.Size = n
	if cfg.Backend == "" && cfg.NewBackend == nil {
		cfg.Backend = "threaded"
	}
	if cfg.Store == nil && cfg.InitMethod == "" {
		cfg.Store = store.NewMemory()
	}
	if _, err := cfg.Explain(); err != nil { // before n goroutines each find the same
		return fmt.Errorf("launch: %w", err)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	job := threadJob{fn: fn, config: cfg, cancel: cancel}
	var ranks sync.WaitGroup
	for rank := range n {
		ranks.Go(func() { job.run(ctx, rank) })
	}
	ranks.Wait()
	return job.cause
}

type threadJob struct {
	fn     func(context.Context, *c10d.Group) error
	config c10d.Config
	cancel context.CancelCauseFunc

	mu    sync.Mutex
	cause error
}

// run is the life of one rank.
func (j *threadJob) run(ctx context.Context, rank int) {
	var g *c10d.Group
	err := errGoexit // stands unless fn returns or panics
	defer func() {
		if value := recover(); value != nil {
			err = panicError(value)
		}
		if g != nil {
			err = finishBackground(g, err)
		}
		if err == nil {
			err = g.Close()
		}
		if err == nil {
			return
		}
		// Recorded before any peer can fail because of it.
		failure := fmt.Errorf("rank %d: %w", rank, err)
		j.record(failure)
		if g != nil {
			g.Abort(err)
			defer g.Close() //nolint:errcheck // the failure says more
		}
		j.cancel(failure)
	}()

	cfg := j.config
	cfg.Rank = rank
	joined, initErr := c10d.Init(ctx, cfg)
	if initErr != nil {
		err = initErr
		return
	}
	g = joined
	err = j.fn(ctx, g)
}

// record keeps the first failure, unless that is a mere effect of a later one:
// a rank that closes its own group on the way out lets its peers fail first.
func (j *threadJob) record(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.cause == nil || isEffect(j.cause) && !isEffect(err) {
		j.cause = err
	}
}

func isEffect(err error) bool { return fault.IsEffect(err) || errors.Is(err, context.Canceled) }

func panicError(value any) error {
	if err, ok := value.(error); ok {
		return fmt.Errorf("panic: %w\n\n%s", err, debug.Stack())
	}
	return fmt.Errorf("panic: %v\n\n%s", value, debug.Stack())
}
