// Package membership forms groups, and says who is to blame if one does not form.
//
// Each attempt to form a group is a [Round], with keys of its own in the job's
// store. A round has one outcome, which every member returns. The last member to
// connect proposes success, any member that fails proposes its failure, and the
// first proposal wins. All members watch the outcome from the start, so one
// rank's failure ends the others' waits at once.
package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// Config is one rank's idea of a group.
type Config struct {
	// Store is the job's. It is nil if the peers keep no rounds, as PyTorch's do not,
	// or if the group is itself the way to the store. Then only the connect step runs.
	Store store.Store
	// Name tells the group from all others that may form at the same time.
	Name       string
	Rank, Size int
	// Settings is what all members must agree on, beside the size.
	Settings string

	// LastWill has the store's server report this rank's death.
	LastWill bool
	// FindLost is polled if it is not nil. It returns a member that is known to have gone, or [fault.NoRank].
	FindLost func() int
}

// Form calls connect once all members have arrived and agree, and succeeds on all
// of them once connect has. connect gets a part of the store that no other group
// shares. A rank makes the same number of requests whatever the size.
//
// If the group does not form, the error carries the rank at fault as [fault.Blame]
// does. To tell the others, a rank may use the store for a moment after ctx has ended.
func Form(ctx context.Context, cfg Config, connect func(context.Context, store.Store) error) (*Round, error) {
	if cfg.Store == nil {
		return &Round{}, connect(ctx, nil)
	}
	// Waits end with the first failure. Requests go on, so that the failure is recorded.
	waits, fail := context.WithCancelCause(ctx)
	requests, stop := timeouts.Extend(waits, timeouts.Report)
	defer stop()
	defer fail(nil)

	r := &Round{cfg: cfg, self: rendezvous.NewOwner()}
	if err := r.claimRank(requests); err != nil {
		return nil, err
	}
	var o outcome
	var storeErr error
	var watcher sync.WaitGroup
	read := store.Watch(waits, r.keys.Store, outcomeKey, r.lastWill())
	watcher.Go(func() { o, storeErr = r.awaitOutcome(ctx, waits, requests, fail, read) })
	if cfg.FindLost != nil {
		go func() { fail(pollForLoss(waits, cfg.FindLost)) }()
	}

	err := r.agree(requests)
	agreed := err == nil
	if err == nil {
		err = r.awaitMembers(waits, requests)
	}
	if err == nil {
		err = connect(waits, store.Prefixed(r.keys, "backend"))
	}
	connected := err == nil
	if err == nil {
		err = r.commit(requests)
	}

	var own error // of a step that failed by itself, and not because the round had
	if fault.IsEffect(err) {
		_ = timeouts.Sleep(waits, timeouts.RootCause) // the rank that caused it gets to propose first
	}
	if err != nil && waits.Err() == nil {
		own = err
		fail(err)
	}
	watcher.Wait()
	// Rank 0 may have read a success and exited, taking the store with it.
	if connected && (o.Kind == formed || errors.Is(storeErr, store.ErrLost)) {
		return r, nil
	}
	err = cmp.Or(storeErr, r.blame(ctx, o, own), err)
	if errors.Is(err, fault.ErrMismatch) && cfg.Rank == 0 {
		// The store may end with this rank, before ranks that started later have read the outcome.
		_ = r.keys.Wait(requests, r.keysOfOthers(rankKey, 0, cfg.Size)...)
	}
	if agreed {
		r.Release(requests)
	}
	return nil, err
}

// settings are the part of a Config that members compare.
type settings struct {
	Rank, Size int
	Text       string // quoted, since JSON would alter text that is not UTF-8
}

// agree checks that no other process has this rank, and that the first member to come has these settings.
func (r *Round) agree(ctx context.Context) error {
	t := settings{r.cfg.Rank, r.cfg.Size, strconv.Quote(r.cfg.Settings)}
	u, err := rendezvous.Claim(ctx, r.keys, settingsKey, t)
	if u.Rank < t.Rank {
		t, u = u, t
	}
	switch {
	case err != nil:
		return err
	case t.Size != u.Size && t.Text != u.Text:
		return fmt.Errorf("%w: rank %d has size %d and %s, rank %d has size %d and %s",
			fault.ErrMismatch, t.Rank, t.Size, t.Text, u.Rank, u.Size, u.Text)
	case t.Size != u.Size:
		return fmt.Errorf("%w: rank %d has size %d, rank %d has size %d", fault.ErrMismatch, t.Rank, t.Size, u.Rank, u.Size)
	case t.Text != u.Text:
		return fmt.Errorf("%w: rank %d has %s, rank %d has %s", fault.ErrMismatch, t.Rank, t.Text, u.Rank, u.Text)
	}
	return r.self.Conflict(r.owner, r.cfg.Rank)
}

// awaitMembers is a barrier, which the last member opens unless the round has already failed.
func (r *Round) awaitMembers(waits, requests context.Context) error {
	arrived, err := r.keys.Add(requests, arrivedKey, 1)
	if err == nil && arrived == int64(r.cfg.Size) {
		var failed bool
		if failed, err = r.keys.Check(requests, outcomeKey); err == nil && !failed {
			return cmp.Or(r.freeName(requests), r.keys.Set(requests, readyKey, nil))
		}
	}
	if err != nil {
		return err
	}
	return r.keys.Wait(waits, readyKey)
}

// commit counts this rank as connected. The last one proposes success.
func (r *Round) commit(ctx context.Context) error {
	r.keys.awaited.Store(&[]string{lateKey}) // which stays absent while the others are late
	connected, err := r.keys.Add(ctx, connectedKey, 1)
	if err == nil && connected == int64(r.cfg.Size) {
		_, err = r.propose(ctx, outcome{Kind: formed})
	}
	return err
}
