package c10d

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// world is what the group from one Init shares with all that are made from it.
type world struct {
	plan       rendezvous.Plan
	conn       *rendezvous.Conn
	library    library
	newBackend func(context.Context, Membership) (adapter, error)
	tracer     *tracer
	hosts      hosts
	inspector  inspector
	localRank  int
	generation generation.Tag
	failure    atomic.Pointer[OpError] // the first that broke a group, or kept one from forming

	mu         sync.Mutex
	groups     []*Group // the open ones, the one from Init first
	closeHooks []*closeHook
	closed     bool

	// Closed groups release their keys in the background, one at a time, so a slow store holds up no Close.
	releasing     sync.Mutex
	releases      sync.WaitGroup
	releaseCtx    context.Context //nolint:containedctx // it lasts as long as the world
	stopReleasing context.CancelFunc
}

// newWorld returns a world on the plan's backend, which has no store yet.
func newWorld(plan rendezvous.Plan, t *tracer) *world {
	w := &world{plan: plan, tracer: t, conn: &rendezvous.Conn{Close: func(context.Context) error { return nil }}}
	w.library.backend, w.newBackend = plan.Backend, w.library.join
	w.inspector.w = w
	w.hosts.lost = map[int]string{}
	w.hosts.vanished, w.hosts.vanish = context.WithCancelCause(context.Background())
	w.releaseCtx, w.stopReleasing = context.WithCancel(context.Background())
	return w
}

// form makes every group: that of Init, a subgroup, one with PyTorch's ranks,
// and the one that carries the store over MPI.
func (w *world) form(ctx context.Context, name string, worldRanks []int, cfg membership.Config) (*Group, error) {
	cfg.Size = len(worldRanks)
	m := Membership{Group: name, Rank: cfg.Rank, Size: cfg.Size, Timeout: w.plan.Timeout}
	var backend adapter
	round, err := membership.Form(ctx, cfg, func(ctx context.Context, own store.Store) error {
		m.Store = own
		if name == worldName {
			if err := w.findLocalRank(ctx, own); err != nil {
				return err
			}
		}
		made, err := w.newBackend(ctx, m)
		if err != nil {
			return fault.Blame(blamed(err))
		}
		backend = made
		return w.watchHosts(ctx, m, made)
	})
	if err != nil {
		if backend != nil {
			_ = backend.end(newOpError("Init", name, m.Rank, err), func() {}) // the first error says more
		}
		return nil, err
	}
	g := newGroup(m, worldRanks, backend, w, round)
	g.log(slog.LevelInfo, "joined the group", "size", m.Size, "backend", g.Backend())

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		g.endBackend(nil)
		return nil, errors.Join(ErrClosed, g.closeErr)
	}
	w.groups = append(w.groups, g)
	w.hosts.catchUp(g)
	return g, nil
}

// storeError gives a failure of the store its kind. rankZero is the number that
// the world's rank 0 has in the caller's group.
func (w *world) storeError(err error, rankZero int) error {
	peer, cause := fault.Blamed(err)
	switch {
	case errors.Is(err, syscall.EMFILE):
		return fmt.Errorf("%w: %w", ErrUnavailable, cause)
	case !errors.Is(err, store.ErrLost) || peer != noRank:
		return err
	case w.plan.RankZeroServes():
		return fault.Blame(rankZero, fmt.Errorf("%w: %w; the job's rank 0 served it", ErrPeerLost, cause))
	}
	return fmt.Errorf("%w: %w", ErrPeerLost, cause)
}

// closeHooksOf returns the hooks of an open group. Those of the group from Init are all hooks, as it closes all groups.
func (w *world) closeHooksOf(g *Group) []*closeHook {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.Index(w.groups, g)
	return slices.DeleteFunc(slices.Clone(w.closeHooks), func(h *closeHook) bool { return i < 0 || i > 0 && h.owner != g })
}

// leave forgets a closed group. With the one from Init it closes all others, and the world.
func (w *world) leave(g *Group) error {
	totals := g.totals()
	w.mu.Lock()
	i := slices.Index(w.groups, g)
	if i != 0 {
		if i > 0 {
			w.groups = slices.Delete(w.groups, i, i+1)
			w.inspector.ofClosed = w.inspector.ofClosed.Plus(totals)
			w.release(g)
		}
		w.mu.Unlock()
		return nil
	}
	groups := w.groups
	w.groups, w.closed = nil, true
	w.mu.Unlock()

	errs := make([]error, len(groups))
	var closing sync.WaitGroup
	for i := len(groups) - 1; i > 0; i-- {
		if groups[i].traits.closesConcurrently {
			closing.Go(func() { errs[i] = groups[i].Close() }) // each may wait for a stopped peer
		} else {
			errs[i] = groups[i].Close()
		}
	}
	closing.Wait()
	for _, g := range groups {
		w.release(g)
	}
	peer, err := fault.Blamed(w.close(g.failure.Load() == nil))
	if err = errors.Join(append(errs, err)...); err != nil {
		return fault.Blame(peer, err)
	}
	return nil
}

func (w *world) release(g *Group) {
	round := g.round
	w.releases.Go(func() {
		w.releasing.Lock()
		defer w.releasing.Unlock()
		round.Release(w.releaseCtx)
	})
}

// close gives up the store, and MPI if this world used it. mpirun fails a job whose
// ranks do not finalise MPI together, so an orderly end waits for them.
func (w *world) close(orderly bool) error {
	defer w.inspector.close()
	defer w.hosts.close()
	overdue := time.AfterFunc(timeouts.Leave, w.stopReleasing)
	w.releases.Wait()
	overdue.Stop()
	w.stopReleasing()

	storeWait, mpiWait, storeOnMPI := timeouts.Leave, timeouts.Leave, !w.plan.HasAddress()
	if orderly {
		mpiWait = max(w.plan.Timeout, timeouts.Leave)
	}
	if storeOnMPI {
		storeWait = mpiWait
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	if storeOnMPI {
		defer context.AfterFunc(w.hosts.vanished, cancel)()
	}
	if err := w.conn.Close(ctx); err != nil || !storeOnMPI && !w.library.usedMPI.Load() {
		return err
	}
	if storeOnMPI && ctx.Err() != nil {
		mpiWait = timeouts.Leave
	}
	finalized := make(chan error, 1)
	go func() { finalized <- fault.FromLibrary(bindings.FinalizeMPI(mpiWait)) }()
	if !orderly {
		return <-finalized
	}
	select {
	case err := <-finalized:
		return err
	case <-w.hosts.vanished.Done(): // MPI cannot be interrupted, so the goroutine stays until its time is up
		return context.Cause(w.hosts.vanished)
	}
}
