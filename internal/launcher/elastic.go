package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// An elasticNode runs one node's ranks of an elastic job. The ranks agree on their membership among
// themselves, and the launcher only reads their record, so nodes need not wait for each other.
type elasticNode struct {
	node
	client *tcpstore.Client
	job    jobRecord
	cores  int
	kill   chan supervise.Kill
	// isRegistry says that the members meet in the launchers' store, and not in a registry of their own.
	isRegistry atomic.Bool

	mu       sync.Mutex
	place    placement
	record   generation.Record
	encoded  []byte         // the record as the store holds it
	ranks    map[string]int // by process, for those of this node
	failures []*supervise.RankError
	log      membershipLog
	// deserted says that the record's members have all died, so that none is left to say so.
	deserted bool
	isCutOff bool // from the registry
	left     int  // of this node's ranks
}

func runElastic(ctx context.Context, n node, client *tcpstore.Client, job jobRecord) error {
	if err := n.makeLogDir(job.RunID); err != nil {
		return err
	}
	e := &elasticNode{node: n, client: client, job: job, cores: cores(), kill: make(chan supervise.Kill), ranks: map[string]int{}, left: n.Ranks}
	e.place = placement{runID: job.RunID, worldSize: job.Nodes * job.Ranks}
	if n.server == nil {
		counting, cancel := context.WithTimeout(ctx, timeouts.Request)
		defer cancel()
		others, err := n.store.Add(counting, ranksKey, int64(n.Ranks))
		if err != nil {
			return causeOr(ctx, fmt.Errorf("join the job: %w", err))
		}
		e.place.firstRank = job.Ranks + int(others) - n.Ranks
	}
	ranks := make([]supervise.Rank, n.Ranks)
	for local := range ranks {
		var err error
		if ranks[local], err = e.newRank(local); err != nil {
			return err
		}
	}

	running, stop := context.WithCancelCause(ctx)
	var following sync.WaitGroup
	following.Go(func() { e.follow(running, stop) })
	supervised := n.supervised(ranks)
	supervised.Replace, supervised.Kill = e.replace, e.kill
	supervised.Shrunk = func(ranks int) {
		following.Go(func() {
			e.mu.Lock()
			e.left = min(e.left, ranks)
			e.mu.Unlock()
			e.endIfTooFew(running)
		})
	}
	err := supervise.Run(running, supervised)
	if err == nil && n.server != nil && n.Nodes > 1 {
		e.awaitOtherNodes(running)
	}
	stop(nil)
	following.Wait()
	e.refresh()

	if n.server != nil && n.Nodes > 1 && ctx.Err() == nil {
		// The other nodes have yet to read how the job has ended.
		leaving, cancel := context.WithTimeout(ctx, n.Grace)
		defer cancel()
		_, _ = client.Close(), n.server.Shutdown(leaving)
	}
	if errors.Is(err, errJobFailed) {
		err = nil
	}
	return cmp.Or(err, context.Cause(ctx), e.outcome())
}

// newRank is called before the ranks start, or with the lock held.
func (e *elasticNode) newRank(local int) (supervise.Rank, error) {
	rank, err := e.rank(e.place, e.cores, local)
	rank.ID = rand.Text()
	rank.Env = append(rank.Env, generation.ProcessVariable+"="+rank.ID,
		fmt.Sprint(generation.MinVariable, "=", cmp.Or(e.job.MinRanks, e.job.MinNodes*e.job.Ranks)),
		fmt.Sprint(generation.MaxVariable, "=", e.place.worldSize))
	e.ranks[rank.ID] = rank.Number
	return rank, err
}

// replace starts a failed rank again, unless the job has ended or the restarts are used up.
func (e *elasticNode) replace(failure *supervise.RankError) ([]supervise.Rank, error) {
	e.refresh()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.failures = append(e.failures, failure)
	switch {
	case e.record.Phase == generation.Succeeded && failure.Status.Signaled():
		say("%v, after the job had succeeded", failure)
		return nil, nil
	case e.record.Ended():
		return nil, nil
	case e.isCutOff:
		say("%v; no restart without the store", failure)
		return nil, nil
	case e.place.restarts == e.MaxRestarts:
		say("%v; no restart is left", failure)
		return nil, nil
	}
	e.place.restarts++
	say("%v; restart %d of %d", failure, e.place.restarts, e.MaxRestarts)
	rank, err := e.newRank(failure.Rank - e.place.firstRank)
	return []supervise.Rank{rank}, err
}

// errJobFailed stops the ranks that have not ended by themselves.
var errJobFailed = errors.New("the job has failed")

// awaitOtherNodes keeps node 0's store up, after its own ranks have gone, while the job has a live member.
func (e *elasticNode) awaitOtherNodes(ctx context.Context) {
	for record := e.refresh(); !record.Ended(); {
		for _, m := range record.Members {
			if _, err := e.client.WaitChange(ctx, generation.LeaseKey(e.job.RunID, m.Lease), []byte(tcpstore.Alive)); err != nil {
				return
			}
		}
		last := record
		if record = e.refresh(); record.Version == last.Version {
			e.deserted = true
			return
		}
	}
}

// outcome is the job's if it has ended. While it goes on elsewhere, this node has failed if a rank has, and was not replaced.
func (e *elasticNode) outcome() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.record
	for _, failure := range e.failures {
		// A member may also fail in what it does after the job. If it is killed then, the job's work stands.
		isMember := slices.ContainsFunc(r.With(generation.Done), func(m generation.Member) bool { return m.Process == failure.ID })
		if failure.ID == r.Failure.Process || r.Phase == generation.Succeeded && isMember && !failure.Status.Signaled() {
			return failure
		}
	}
	switch {
	case r.Phase == generation.Succeeded:
		return nil
	case r.Phase == generation.Failed:
		return fmt.Errorf("%w: %s", errJobFailed, r.Failure.Message)
	case len(e.failures) > e.place.restarts:
		return e.failures[len(e.failures)-1]
	case r.Version > 0 && len(r.Members) == 0, e.deserted:
		return errors.New("all ranks have gone before the job had finished")
	}
	return nil
}
