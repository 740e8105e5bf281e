package launcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// The launchers of a job agree through these keys of node 0's store.
const (
	keyPrefix  = "goc10d-launcher"
	jobKey     = "job"      // a jobRecord, from node 0
	arrivedKey = "arrived/" // + node rank: a nodeRecord
	failureKey = "failure"  // the first nodeFailure
	doneKey    = "done/"    // + node rank
	countKey   = "count"    // of the nodes that came without a rank
	ranksKey   = "ranks"    // a count of those that the nodes of an elastic job have started with
	clearedKey = "cleared"  // the keys of an attempt's ranks have been deleted
)

type jobRecord struct {
	RunID       string
	Nodes       int
	MaxRestarts int
	// In an elastic job, node 0's ranks decide what so many nodes come to.
	MinRanks, MinNodes, Ranks int
}

type nodeRecord struct {
	Launcher string // tells apart two launchers that claim one node rank
	Ranks    int
}

type nodeFailure struct {
	Code    int
	Message string
}

func (f *nodeFailure) Error() string { return f.Message }
func (f *nodeFailure) ExitCode() int { return f.Code }

// lostLauncher is the failure of a node whose launcher cannot report one.
func lostLauncher(rank int) *nodeFailure {
	return &nodeFailure{Code: 1, Message: fmt.Sprintf("node %d: its launcher died or was cut off", rank)}
}

// A node is this launcher as a part of its job, of which it may be the whole.
type node struct {
	Spec
	store  store.Store
	server *tcpstore.Server // on node 0 alone
}

func runNode(ctx context.Context, spec Spec, server *tcpstore.Server) error {
	timeout := spec.NodeTimeout
	if server != nil {
		timeout = timeouts.Request // the store is its own
	}
	joining, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var client *tcpstore.Client
	var err error
	spec.token, err = spec.token.Dial(joining, spec.MasterAddr, func(secret string) (err error) {
		address := net.JoinHostPort(spec.MasterAddr, strconv.Itoa(spec.MasterPort))
		warn := sync.OnceFunc(func() {
			say("no answer from %s: node 0 is not up yet, or a firewall drops that port; waiting up to %v", address, timeout)
		})
		client, err = tcpstore.Dial(joining, address, tcpstore.Options{
			Token: secret, HostTimeout: spec.hostTimeout, OnSilence: func(time.Duration) bool { warn(); return false },
		})
		return err
	})
	switch {
	case errors.Is(err, store.ErrToken), errors.Is(err, fault.ErrInvalid):
		return err
	case err != nil && spec.NodeRank == anyNodeRank:
		return causeOr(ctx, fmt.Errorf("reach node 0: %w; if no node has that address itself, give one --rdzv-conf is_host=1", err))
	case err != nil:
		return causeOr(ctx, fmt.Errorf("reach node 0: %w", err))
	}
	defer client.Close() //nolint:errcheck // the job's outcome is decided by then

	n := node{Spec: spec, store: store.Prefixed(client, keyPrefix), server: server}
	job, err := n.join(joining)
	if err != nil {
		return causeOr(ctx, fmt.Errorf("join the job: %w", err))
	}
	if spec.IsElastic() {
		return runElastic(ctx, n, client, job)
	}
	err = n.run(ctx, job.RunID)
	if server == nil {
		return err
	}
	return n.serveUntilAllDone(ctx, err)
}

// run runs this node's part of the job, which ends early if another node's launcher fails, dies or
// is told to stop. It tells the others the same of this one.
func (n node) run(own context.Context, runID string) (err error) {
	ctx, cancel := context.WithCancelCause(own)
	// The last will must stand while the ranks stop, so the watch outlasts own.
	watching, endWatch := context.WithCancel(context.WithoutCancel(own))
	awaitFailure := tcpstore.Watch(watching, n.store, failureKey, rendezvous.Encode(lostLauncher(n.NodeRank)))
	var watchers sync.WaitGroup
	watchers.Go(func() {
		if failure, err := rendezvous.Decode[nodeFailure](awaitFailure()); err == nil {
			cancel(&failure)
		}
	})
	watchers.Go(func() {
		// Ranks that have joined do not need the store, so it may go once node 0's own have ended.
		if err := n.store.Wait(watching, doneKey+"0"); errors.Is(err, store.ErrLost) {
			_ = timeouts.Sleep(ctx, timeouts.Poll) // node 0 may have given a better reason as it left
			cancel(lostLauncher(0))
		}
	})
	watchers.Go(func() {
		// The others need not wait for our ranks to end: all have the same grace period in which to save.
		if <-ctx.Done(); own.Err() != nil {
			n.report(own, context.Cause(own))
		}
	})
	defer watchers.Wait()
	defer endWatch()
	defer cancel(nil)
	defer func() { n.leave(ctx, err) }()

	if err := n.makeLogDir(runID); err != nil {
		return err
	}
	place, err := n.awaitOthers(ctx, runID)
	if err != nil {
		return causeOr(ctx, err)
	}
	return n.runAttempts(ctx, place)
}

// awaitOthers learns how many ranks each node has, which may differ.
func (n node) awaitOthers(ctx context.Context, runID string) (placement, error) {
	ctx, cancel := context.WithTimeout(ctx, n.NodeTimeout)
	defer cancel()
	place := placement{runID: runID}
	for rank, key := range n.keys(arrivedKey) {
		other, err := rendezvous.Decode[nodeRecord](n.store.Get(ctx, key))
		if errors.Is(err, context.DeadlineExceeded) {
			return placement{}, fmt.Errorf("nodes %v did not arrive within %v", n.missing(ctx, arrivedKey), n.NodeTimeout)
		} else if err != nil {
			return placement{}, fmt.Errorf("wait for node %d: %w", rank, err)
		}
		if rank == n.NodeRank {
			place.firstRank = place.worldSize
		}
		place.worldSize += other.Ranks
	}
	return place, nil
}

func (n node) runUntilAnyNodeFails(ctx context.Context, place placement) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watcher.Go(func() {
		if failure, err := rendezvous.Decode[nodeFailure](n.store.Get(ctx, failureKey)); err == nil {
			cancel(&failure)
		}
	})
	err := runRanks(ctx, n.Spec, place)
	if local, ok := errors.AsType[*supervise.RankError](err); ok && n.Nodes > 1 && blamesPeer(local.LastLine) {
		if timeouts.Sleep(ctx, timeouts.LostPeer) != nil {
			return context.Cause(ctx)
		}
	}
	return err
}

// report tells the other nodes of a failure, if they are still there to hear it and it is the first.
func (n node) report(ctx context.Context, failure error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeouts.Request)
	defer cancel()
	if _, isRelayed := errors.AsType[*nodeFailure](failure); n.Nodes > 1 && !isRelayed {
		failure = fmt.Errorf("node %d: %w", n.NodeRank, failure)
	}
	_, _ = rendezvous.Claim(ctx, n.store, failureKey, nodeFailure{Code: ExitCode(failure), Message: failure.Error()})
}

// leave tells the other nodes that this one has ended, and how.
func (n node) leave(ctx context.Context, outcome error) {
	if outcome != nil {
		n.report(ctx, outcome)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeouts.Request)
	defer cancel()
	_, _ = n.store.Add(ctx, doneKey+strconv.Itoa(n.NodeRank), 1)
}

// serveUntilAllDone keeps node 0's store up while other nodes' ranks may need it,
// and returns the outcome of the whole job.
func (n node) serveUntilAllDone(ctx context.Context, outcome error) error {
	if outcome == nil {
		waiting, cancel := context.WithTimeout(ctx, n.NodeTimeout)
		defer cancel()
		err := n.store.Wait(waiting, n.keys(doneKey)...)
		if outcome = context.Cause(ctx); outcome == nil {
			if err != nil {
				say("closing the store, though nodes %v have not finished %v after this one", n.missing(ctx, doneKey), n.NodeTimeout)
			}
			return n.firstFailure(ctx)
		}
		n.report(ctx, outcome)
	}
	waiting, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(n.NodeTimeout, n.Grace))
	defer cancel()
	done, absent := n.keys(doneKey), n.missing(ctx, arrivedKey)
	for _, rank := range slices.Backward(absent) {
		done = slices.Delete(done, rank, rank+1)
	}
	_ = n.store.Wait(waiting, done...) // the outcome says more
	return outcome
}

// firstFailure returns nil if no node has reported one.
func (n node) firstFailure(ctx context.Context) error {
	if failed, _ := n.store.Check(ctx, failureKey); !failed {
		return nil
	}
	failure, err := rendezvous.Decode[nodeFailure](n.store.Get(ctx, failureKey))
	if err != nil {
		return fmt.Errorf("read why another node failed: %w", err)
	}
	return &failure
}

// keys returns each node's key of one kind.
func (n node) keys(kind string) []string {
	keys := make([]string, n.Nodes)
	for rank := range keys {
		keys[rank] = kind + strconv.Itoa(rank)
	}
	return keys
}

// missing returns the nodes that have not set their key of one kind.
func (n node) missing(ctx context.Context, kind string) []int {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeouts.Request)
	defer cancel()
	var nodes []int
	for rank, key := range n.keys(kind) {
		if isSet, err := n.store.Check(ctx, key); err == nil && !isSet {
			nodes = append(nodes, rank)
		}
	}
	return nodes
}
