package c10d

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership"
)

// Group is one rank's handle on a set of ranks that communicate. Roots and
// peers are ranks within the group that is called.
type Group struct {
	name       string
	rank       int
	worldRanks []int // by rank
	world      *world
	round      *membership.Round // in which it formed
	backend    adapter
	traits     traits
	queue      queue
	transfers  transfers
	recorder   recorder
	splits     atomic.Int64
	untagged   sync.Map // the locks of lockUntagged

	failure  atomic.Pointer[OpError] // the first one
	closed   atomic.Bool
	ended    chan struct{} // closed on the first failure or on Close
	end      sync.Once
	closeErr error
	watcher  watcher

	extensionHolder
}

func newGroup(m Membership, worldRanks []int, backend adapter, w *world, round *membership.Round) *Group {
	g := &Group{name: m.Group, rank: m.Rank, worldRanks: worldRanks, world: w, round: round, backend: backend, traits: backend.traits(), ended: make(chan struct{})}
	g.startRecording()
	g.queue.g, g.queue.engine = g, &g.queue
	g.transfers.init(g)
	g.extensionHolder = groupext.Hold(extension{g})
	return g
}

// Rank returns this rank's number in the group, from 0.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks in the group.
func (g *Group) Size() int { return len(g.worldRanks) }

// LocalRank returns this rank's number among the job's ranks on its host, by which to choose a GPU. Those ranks count
// from 0 in the order of the group from [Init], however they were started, and a subgroup has that group's number.
// A container with a network of its own is a host.
//
// In an elastic job a process keeps its number from one generation to the next, and a newcomer gets the lowest free one.
// In a group with PyTorch's ranks it is the launcher's number, such as LOCAL_RANK, or -1 if there is none.
func (g *Group) LocalRank() int { return g.world.localRank }

// Name returns "world" for the group from [Init], and a path such as "world/rows" for one made from it.
func (g *Group) Name() string { return g.name }

// Backend names the backend in use, such as "shm". One from [Config.NewBackend]
// goes by its String method, or else by "custom".
func (g *Group) Backend() string { return g.backend.String() }

// WorldRank translates a rank of this group to its rank in the group from [Init]. It returns -1 if there is none.
func (g *Group) WorldRank(rank int) int {
	if rank < 0 || rank >= g.Size() {
		return noRank
	}
	return g.worldRanks[rank]
}

// GroupRank translates a rank of the group from [Init] to its rank in this one. It returns -1 for a non-member.
func (g *Group) GroupRank(worldRank int) int { return slices.Index(g.worldRanks, worldRank) }

// Err returns nil while the group is usable. After that it returns the group's first failure, or
// [ErrClosed] if it was closed without one. Any goroutine may call it at any time.
// It does not ask the peers: between calls, only [Group.Done] makes this rank learn of their failures.
func (g *Group) Err() error {
	if failure := g.failure.Load(); failure != nil {
		return failure
	}
	if g.closed.Load() {
		return g.opError("Close", ErrClosed)
	}
	return nil
}

// Abort breaks the group. Running and later calls get [ErrAborted], which wraps
// the cause here and quotes it on the other ranks. The group still needs [Group.Close].
func (g *Group) Abort(cause error) {
	if cause == nil {
		cause = errors.New("no cause given")
	}
	_ = g.fail("Abort", cause) // the calls report it
}

// Close leaves the group, and ends this rank's unfinished calls with
// [ErrClosed]. It may be repeated. It does not wait for the peers' calls, but between
// hosts it waits for as long as the data that this rank gave is still on its way.
//
// A rank that only gives data may run ahead of its peers. So on a group that is not broken, Close
// reports a message, or a call with a root, that this rank or a peer has left without taking.
//
// It first waits for a save that a checkpoint.Saver of the group has under way: for
// at most the timeout, or a few seconds if the group is broken. It returns an
// error if that save is unfinished, or has failed and the Saver has not said so.
//
// Closing the group from [Init] also closes all that were made from it. A rank
// that serves the job's store then gives the others two seconds to leave it.
// If Init started MPI, Close finalises it, and for that waits until the other
// ranks close too: for at most the timeout, or a few seconds after a failure.
func (g *Group) Close() error {
	unfinished := extension{g}.Finish()
	if !g.closed.Swap(true) {
		g.reportClose()
	}
	g.awaitEnd()
	g.watcher.wait()
	peer, undelivered := blamed(g.closeErr)
	vanished, left := fault.Blamed(g.world.leave(g))
	if peer == noRank {
		peer = vanished
	}
	if err := errors.Join(unfinished, undelivered, left); err != nil {
		return g.opError("Close", fault.Blame(peer, err))
	}
	return nil
}

// awaitEnd returns once the backend of an unusable group is closed. It closes that
// itself if the failing call has not got so far.
func (g *Group) awaitEnd() {
	if failure := g.failure.Load(); failure != nil {
		g.reportFailure()
		g.endBackend(failure)
	}
	g.endBackend(nil)
}

// endBackend returns once the backend's running calls have.
func (g *Group) endBackend(cause error) {
	g.end.Do(func() {
		close(g.ended)
		g.closeErr = g.backend.end(cause, func() {
			g.queue.awaitLibrary()
			g.transfers.awaitLibrary()
		})
	})
}

func (g *Group) opError(op string, err error) *OpError { return newOpError(op, g.name, g.rank, err) }

func (g *Group) usable() bool { return g.failure.Load() == nil && !g.closed.Load() }

// unusable returns the error for a call on a closed or broken group.
func (g *Group) unusable(op string) error {
	if g.closed.Load() {
		return g.opError(op, ErrClosed)
	}
	g.reportFailure()
	first := g.failure.Load()
	return g.opError(op, fault.Blame(first.Peer, fmt.Errorf("%w by %s: %w", ErrAborted, first.Op, first.Err)))
}

// fail breaks the group, and returns the error for the call that met err.
func (g *Group) fail(op string, err error) error {
	failure := g.opError(op, err)
	if g.closed.Load() || !g.failure.CompareAndSwap(nil, failure) {
		return g.unusable(op)
	}
	g.world.failure.CompareAndSwap(nil, failure)
	g.reportFailure() // first: once the peers fail, their launcher may end this process
	g.endBackend(failure)
	return failure
}

// mapError turns a backend's error into the caller's.
func (g *Group) mapError(ctx context.Context, op string, err error) error {
	err = explainEnvelope(g.backend.translate(err))
	failure := g.opError(op, err)
	if fault.IsRefusal(err) {
		return failure
	}
	return g.fail(failure.Op, fault.Blame(failure.Peer, withCause(ctx, failure.Err)))
}
