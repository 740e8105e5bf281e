package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// The launchers of a job agree through these keys of node 0's store.
const (
	keyPrefix  = "goc10d-launcher"
	jobKey     = "job"      // a jobRecord, from node 0
	arrivedKey = "arrived/" // + node rank: a nodeRecord
	failureKey = "failure"  // the first nodeFailure
	doneKey    = "done/"    // + node rank
)

type jobRecord struct {
	RunID       string
	Nodes       int
	MaxRestarts int
}

type nodeRecord struct {
	Launcher string // tells apart two launchers that claim one node rank
	Ranks    int
}

type nodeFailure struct {
	Node    int
	Code    int
	Message string
}

func (f *nodeFailure) Error() string { return fmt.Sprintf("node %d: %s", f.Node, f.Message) }
func (f *nodeFailure) ExitCode() int { return f.Code }

// A node is this launcher as one of several.
type node struct {
	Spec
	store store.Store
}

func runAmongNodes(ctx context.Context, spec Spec) error {
	timeout := spec.NodeTimeout
	if spec.NodeRank == 0 {
		timeout = timeouts.Request // the store is its own
	}
	joining, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, err := store.Dial(joining, net.JoinHostPort(spec.MasterAddr, strconv.Itoa(spec.MasterPort)), store.WithToken(spec.token))
	if errors.Is(err, store.ErrToken) {
		return fmt.Errorf("%w: give all nodes the same %s, or none", err, rendezvous.TokenVariable)
	} else if err != nil {
		return fmt.Errorf("reach node 0: %w", err)
	}
	defer client.Close() //nolint:errcheck // the job's outcome is decided by then

	n := node{Spec: spec, store: store.Prefixed(client, keyPrefix)}
	runID, err := n.join(joining)
	if err != nil {
		return fmt.Errorf("join the job: %w", err)
	}
	place, err := n.awaitOthers(ctx, runID)
	if err != nil {
		return err
	}
	err = n.runAttempts(ctx, place)
	if spec.NodeRank != 0 {
		return err
	}
	return n.serveUntilAllDone(ctx, err)
}

// join checks that node 0 runs the same job, and takes this node's place in it.
func (n node) join(ctx context.Context) (runID string, err error) {
	job := jobRecord{RunID: cmp.Or(n.RunID, rand.Text()), Nodes: n.Nodes, MaxRestarts: n.MaxRestarts}
	if n.NodeRank == 0 {
		job, err = rendezvous.Claim(ctx, n.store, jobKey, job)
	} else {
		job, err = rendezvous.Decode[jobRecord](n.store.Get(ctx, jobKey))
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("hear from c10d run on node 0: %w", err)
	case job.Nodes != n.Nodes:
		return "", fmt.Errorf("--nnodes is %d here and %d on node 0", n.Nodes, job.Nodes)
	case job.MaxRestarts != n.MaxRestarts:
		return "", fmt.Errorf("--max-restarts is %d here and %d on node 0", n.MaxRestarts, job.MaxRestarts)
	case n.RunID != "" && job.RunID != n.RunID:
		return "", fmt.Errorf("--rdzv-id is %q here, and node 0 runs another job", n.RunID)
	}

	mine := nodeRecord{Launcher: rand.Text(), Ranks: n.Ranks}
	if held, err := rendezvous.Claim(ctx, n.store, arrivedKey+strconv.Itoa(n.NodeRank), mine); err != nil {
		return "", err
	} else if held != mine {
		return "", fmt.Errorf("another launcher has taken --node-rank %d", n.NodeRank)
	}
	return job.RunID, nil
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
		// Losing the store is no reason to stop: ranks that have joined do not need it.
		if failure, err := rendezvous.Decode[nodeFailure](n.store.Get(ctx, failureKey)); err == nil {
			cancel(&failure)
		}
	})
	err := runRanks(ctx, n.Spec, place)
	if local, ok := errors.AsType[*supervise.RankError](err); ok && blamesPeer(local.LastLine) {
		if timeouts.Sleep(ctx, timeouts.OtherNodes) != nil {
			return context.Cause(ctx)
		}
	}
	return err
}

// leave tells the other nodes how this one ended, if they are still there to hear it.
func (n node) leave(ctx context.Context, outcome error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.Request)
	defer cancel()
	if outcome != nil {
		failure := nodeFailure{Node: n.NodeRank, Code: ExitCode(outcome), Message: outcome.Error()}
		_, _ = rendezvous.Claim(ctx, n.store, failureKey, failure)
	}
	_, _ = n.store.Add(ctx, doneKey+strconv.Itoa(n.NodeRank), 1)
}

// serveUntilAllDone keeps node 0's store up while other nodes' ranks may need it,
// and returns the outcome of the whole job.
func (n node) serveUntilAllDone(ctx context.Context, outcome error) error {
	timeout := n.NodeTimeout
	if outcome != nil {
		timeout = min(timeout, n.Grace)
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := n.store.Wait(waiting, n.keys(doneKey)...); err != nil && outcome == nil {
		fmt.Fprintf(os.Stderr, "c10d: closing the store, though nodes %v have not finished %v after this one\n",
			n.missing(ctx, doneKey), timeout)
	}
	if outcome != nil {
		return outcome
	}
	return n.firstFailure(ctx)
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
