package launcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// follow reads the record until ctx ends or the store is lost, which ranks with a registry of their own outlive.
func (e *elasticNode) follow(ctx context.Context, stop context.CancelCauseFunc) {
	var killing sync.WaitGroup
	defer killing.Wait()
	var encoded []byte
	for known := map[string]bool{}; ; {
		var err error
		if encoded, err = e.client.WaitChange(ctx, generation.RecordKey(e.job.RunID), encoded); err != nil {
			e.noteLoss(err)
			return
		}
		record := e.note(encoded)
		e.findRegistry(ctx, record)
		e.endIfTooFew(ctx)
		if record.Phase == generation.Failed {
			_ = timeouts.Sleep(ctx, timeouts.OtherRanks)
			stop(errJobFailed)
			return
		}
		if record.Phase == generation.Succeeded {
			killing.Go(func() { e.killNonMembers(ctx, record) })
		}
		for _, evicted := range record.Evicted {
			if !known[evicted.Process] && !record.Has(evicted.Process) {
				known[evicted.Process] = true
				killing.Go(func() { e.killUnlessBack(ctx, evicted.Process) })
			}
		}
		for _, m := range record.Members {
			delete(known, m.Process) // it may be evicted again
		}
	}
}

// findRegistry looks for a member's lease, which the store has only if it is the registry.
func (e *elasticNode) findRegistry(ctx context.Context, record generation.Record) {
	for i := 0; i < len(record.Members) && !e.isRegistry.Load(); i++ {
		found, _ := e.client.Check(ctx, generation.LeaseKey(e.job.RunID, record.Members[i].Lease)) // the watch reports a loss
		e.isRegistry.Store(found)
	}
}

// noteLoss leaves the ranks to run for as long as their generation does.
func (e *elasticNode) noteLoss(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isCutOff = errors.Is(err, store.ErrLost) && e.isRegistry.Load() && !e.record.Ended(); e.isCutOff {
		say("lost the store on node 0, so the job ends here at the next change of its members: %v", err)
	}
}

// endIfTooFew fails a job that waits for a member where none can come. Those in their function may still be saving.
func (e *elasticNode) endIfTooFew(ctx context.Context) {
	e.mu.Lock()
	r, encoded, left := e.record, e.encoded, e.left
	e.mu.Unlock()
	isWaiting := !r.Ended() && r.Phase != generation.Active && len(r.Members) > 0 && len(r.With(generation.Running)) == 0
	if e.Nodes == 1 && e.isRegistry.Load() && isWaiting && left < r.Min {
		// If a member writes first, follow comes back here with that record.
		_, _ = e.client.CompareAndSet(ctx, generation.RecordKey(e.job.RunID), encoded, generation.EndTooFew(r, left).Encode())
	}
}

// killUnlessBack kills an evicted process that is stopped, so that it can be replaced. One that runs is most likely
// in a long step, or waits for its connections to recover, and gets as long as a node has to join.
func (e *elasticNode) killUnlessBack(ctx context.Context, process string) {
	for evicted := time.Now(); timeouts.Sleep(ctx, timeouts.Rejoin) == nil && e.isOurs(process) && !e.refresh().Has(process); {
		if e.refresh().AwaitsState() { // it may be the one to wake with it
			continue
		}
		isOverdue := time.Since(evicted) > e.NodeTimeout
		if e.killNow(ctx, supervise.Kill{ID: process, IfStopped: !isOverdue}); isOverdue {
			return
		}
	}
}

// killNonMembers ends the ranks that had no part in the last generation. Nobody is left to evict one that is frozen.
func (e *elasticNode) killNonMembers(ctx context.Context, last generation.Record) {
	if timeouts.Sleep(ctx, e.Grace) != nil {
		return
	}
	e.mu.Lock()
	others := maps.Clone(e.ranks)
	e.mu.Unlock()
	for _, m := range last.With(generation.Done) {
		delete(others, m.Process)
	}
	for process := range others {
		e.killNow(ctx, supervise.Kill{ID: process})
	}
}

func (e *elasticNode) killNow(ctx context.Context, request supervise.Kill) {
	select {
	case e.kill <- request:
	case <-ctx.Done():
	}
}

// refresh returns the record as it is now, or else as it was last seen.
func (e *elasticNode) refresh() generation.Record {
	ctx, cancel := context.WithTimeout(context.Background(), timeouts.Leave)
	defer cancel()
	encoded, _ := e.client.Lookup(ctx, generation.RecordKey(e.job.RunID))
	return e.note(encoded)
}

// note logs a record that is news, and returns the latest.
func (e *elasticNode) note(encoded []byte) generation.Record {
	record, err := generation.Decode(encoded)
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil && record.Version > e.record.Version {
		e.record, e.encoded = record, encoded
		for _, line := range e.log.rejections(record, e.nameOf) {
			say("%s", line)
		}
		if line := e.log.describe(record, e.nameOf); line != "" {
			say("%s", line)
		}
	}
	return e.record
}

// isOurs reports whether the process is one of this node's that has not failed.
func (e *elasticNode) isOurs(process string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	_, ours := e.ranks[process]
	return ours && !slices.ContainsFunc(e.failures, func(f *supervise.RankError) bool { return f.ID == process })
}

func (e *elasticNode) nameOf(who generation.Identity) string {
	if rank, ours := e.ranks[who.Process]; ours {
		return fmt.Sprint("rank ", rank)
	}
	return who.Name
}
