package c10d

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/goc10d/goc10d/c10d/internal/rendezvous"
	"github.com/goc10d/goc10d/c10d/store"
)

// storeLinger is how long a rank that serves the store lets the others go on using it.
const storeLinger = 2 * time.Second

// job is what the group from one Init shares with all that are made from it.
type job struct {
	newBackend func(context.Context, Membership) (Backend, error)
	timeout    time.Duration
	session    *rendezvous.Session

	mu     sync.Mutex
	groups []*Group // the open ones, the world first
	closed bool
}

// formation describes a group to be formed.
type formation struct {
	store      store.Store
	meeting    string // its name in the store
	terms      string // what all members must agree on
	name       string
	rank       int
	worldRanks []int
}

func (j *job) form(ctx context.Context, f formation) (*Group, error) {
	size := len(f.worldRanks)
	own, err := rendezvous.Meet(ctx, f.store, f.meeting, f.rank, size, f.terms)
	if err != nil {
		return nil, fromRendezvous(err)
	}
	backend, err := j.newBackend(ctx, Membership{
		Group: f.name, Rank: f.rank, Size: size, Store: store.WithPrefix(own, "backend"), Timeout: j.timeout,
	})
	if err != nil {
		return nil, fromRendezvous(err)
	}
	g := &Group{
		name: f.name, rank: f.rank, worldRanks: f.worldRanks, job: j,
		store: store.WithPrefix(own, "groups"), backend: backend, ended: make(chan struct{}),
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return nil, errors.Join(ErrClosed, backend.Close(nil))
	}
	j.groups = append(j.groups, g)
	return g, nil
}

// leave forgets a closed group, and ends the job with the world.
func (j *job) leave(g *Group) error {
	j.mu.Lock()
	i := slices.Index(j.groups, g)
	if i != 0 {
		if i > 0 {
			j.groups = slices.Delete(j.groups, i, i+1)
		}
		j.mu.Unlock()
		return nil
	}
	subgroups := j.groups[1:]
	j.groups, j.closed = nil, true
	j.mu.Unlock()

	var errs []error
	for _, subgroup := range slices.Backward(subgroups) {
		errs = append(errs, subgroup.Close())
	}
	return errors.Join(append(errs, j.closeSession())...)
}

func (j *job) closeSession() error {
	ctx, cancel := context.WithTimeout(context.Background(), storeLinger)
	defer cancel()
	return j.session.Close(ctx)
}
