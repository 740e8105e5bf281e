package c10d

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
)

// linger is how long a leaving rank waits for others that may still need it.
const linger = 2 * time.Second

// world is what the group from one Init shares with all that are made from it.
type world struct {
	newBackend  func(context.Context, Membership) (Backend, error)
	timeout     time.Duration
	session     *session
	tracer      *tracer
	withPyTorch bool // the peers may be Python

	mu     sync.Mutex
	groups []*Group // the open ones, the world first
	closed bool
}

// meetFunc gathers a group's members in s, and calls link with the part of s that is theirs.
type meetFunc func(ctx context.Context, s store.Store, name string, rank, size int, terms string,
	link func(context.Context, store.Store) error) error

// formation describes a group to be formed.
type formation struct {
	meet       meetFunc
	store      store.Store
	meeting    string // its name in the store
	terms      string // what all members must agree on
	name       string
	rank       int
	worldRanks []int
}

func (w *world) form(ctx context.Context, f formation) (g *Group, err error) {
	err = f.meet(ctx, f.store, f.meeting, f.rank, len(f.worldRanks), f.terms, func(ctx context.Context, own store.Store) (err error) {
		g, err = w.link(ctx, f, own)
		return err
	})
	return g, fromRendezvous(err)
}

// link makes the group of members that have met.
func (w *world) link(ctx context.Context, f formation, own store.Store) (*Group, error) {
	size := len(f.worldRanks)
	id, err := w.tracer.agreeOnID(ctx, own)
	if err != nil {
		return nil, err
	}
	m := Membership{Group: f.name, Rank: f.rank, Size: size, Store: store.Prefixed(own, "backend"), Timeout: w.timeout}
	backend, err := w.newBackend(ctx, m)
	if err != nil {
		return nil, err
	}
	if backend == nil {
		return nil, invalid("Config.NewBackend returned neither a backend nor an error")
	}
	g := newGroup(m, f.worldRanks, backend, w)
	g.store = store.Prefixed(own, "groups")
	g.recorder.id = id
	g.log(slog.LevelInfo, "joined the group", "size", size, "backend", g.Backend())

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		g.endBackend(nil)
		return nil, errors.Join(ErrClosed, g.closeErr)
	}
	w.groups = append(w.groups, g)
	return g, nil
}

// leave forgets a closed group, and ends the job with the world.
func (w *world) leave(g *Group) error {
	w.mu.Lock()
	i := slices.Index(w.groups, g)
	if i != 0 {
		if i > 0 {
			w.groups = slices.Delete(w.groups, i, i+1)
		}
		w.mu.Unlock()
		return nil
	}
	subgroups := w.groups[1:]
	w.groups, w.closed = nil, true
	w.mu.Unlock()

	var errs []error
	for _, subgroup := range slices.Backward(subgroups) {
		errs = append(errs, subgroup.Close())
	}
	return errors.Join(append(errs, w.end(g.failure.Load() == nil))...)
}

// end gives up the store, and MPI if the job started it. mpirun fails a job
// whose ranks do not finalise MPI together, so an orderly end waits for them.
func (w *world) end(orderly bool) error {
	storeWait, mpiWait := linger, linger
	if orderly {
		mpiWait = max(w.timeout, linger)
	}
	if w.session.throughMPI {
		storeWait = mpiWait
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	if err := w.session.close(ctx); err != nil {
		return err
	}
	if w.session.throughMPI && ctx.Err() != nil {
		mpiWait = linger
	}
	return fault.FromLibrary(bindings.FinalizeMPI(mpiWait))
}
