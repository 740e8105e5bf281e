// Package membership forms groups, and says who is to blame if one does not form.
//
// Each attempt to form a group is a [Round], with keys of its own in the job's
// store. A round has one outcome, which every member returns. The last member to
// connect proposes success, any member that fails proposes its failure, and the
// first proposal wins. All members watch the outcome from the start, so one
// rank's failure ends the others' waits at once. Rounds also keep the attempts of a
// restarted job apart, as restart.go explains.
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
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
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

	// Restarts says whether Store may hold a round whose members a launcher has since stopped.
	Restarts rendezvous.Restarts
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
	for replaced := ""; ; {
		r := &Round{cfg: cfg, self: rendezvous.NewOwner()}
		switch err := r.run(ctx, replaced, connect); {
		case err == nil:
			return r, nil
		case !errors.Is(err, errReplaced):
			return nil, err
		}
		replaced = r.ID
	}
}

// run takes this rank through one round.
func (r *Round) run(ctx context.Context, replaced string, connect func(context.Context, store.Store) error) error {
	cfg := r.cfg
	// Waits end with the first failure. Requests go on, so that the failure is recorded.
	waits, fail := context.WithCancelCause(ctx)
	requests, stop := timeouts.Extend(waits, timeouts.Report)
	defer stop()
	defer fail(nil)

	if err := r.claimRank(requests, replaced); err != nil {
		return err
	}
	var o outcome
	var storeErr error
	var watcher sync.WaitGroup
	read := tcpstore.Watch(waits, r.keys.Store, outcomeKey, r.lastWill())
	watcher.Go(func() { o, storeErr = r.awaitOutcome(ctx, waits, requests, fail, read) })
	if cfg.FindLost != nil {
		go func() { fail(pollForLoss(waits, cfg.FindLost)) }()
	}

	err := r.agree(requests)
	agreed := err == nil
	if err == nil {
		err = r.awaitMembers(waits, requests)
	}
	connecting := err == nil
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
		return nil
	}
	if o.Replaced && !connecting {
		return errReplaced
	}
	err = cmp.Or(storeErr, r.blame(ctx, o, own), err)
	if errors.Is(err, fault.ErrMismatch) && cfg.Rank == 0 {
		// The store may end with this rank, before ranks that started later have read the outcome.
		_ = r.keys.Wait(requests, r.keysOfOthers(rankKey, 0, cfg.Size)...)
	}
	if agreed {
		r.Release(requests)
	}
	return err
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

// awaitMembers returns once all members have arrived.
func (r *Round) awaitMembers(waits, requests context.Context) error {
	if err := r.barrier(waits, requests, arrivedKey, readyKey); err != nil || !r.restartable() {
		return err
	}
	return r.barrier(waits, requests, presentKey, liveKey)
}

// barrier waits for the key open, which the last member sets unless the round has already failed.
func (r *Round) barrier(waits, requests context.Context, counter, open string) error {
	arrived, err := r.keys.Add(requests, counter, 1)
	if err == nil && arrived == int64(r.cfg.Size) {
		var failed bool
		if failed, err = r.keys.Check(requests, outcomeKey); err == nil && !failed {
			if !r.restartable() { // a restarted member must find the round by its name, to end the others' waits
				err = r.freeName(requests)
			}
			return cmp.Or(err, r.keys.Set(requests, open, nil))
		}
	}
	if err != nil {
		return err
	}
	return r.keys.Wait(waits, open)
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
