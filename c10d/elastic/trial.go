package elastic

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

// A trialResult says how a trial has ended.
type trialResult struct {
	trial string
	err   error
}

// try runs this process's part in a trial, beside the program. The result is the
// candidate's to give, and cancels ctx. A peer ends the trial only if none comes.
func (m *member) try(ctx context.Context, t generation.Trial, results chan<- trialResult) {
	limited, cancel := context.WithTimeout(ctx, m.patience())
	defer cancel()
	err := m.runTrial(limited, t)
	if t.Rank != 0 {
		<-limited.Done()
		_, err = timeouts.Sleep(ctx, timeouts.Newcomer), context.DeadlineExceeded
	} else if err != nil && !errors.Is(err, c10d.ErrMismatch) {
		_ = timeouts.Sleep(ctx, timeouts.RootCause) // if a peer has died, its eviction cancels the trial
	}
	send(ctx, results, trialResult{t.Name, err})
}

// runTrial shows that the candidate has the job's layout, and that it and its peers reach each other's stores and ranks.
func (m *member) runTrial(ctx context.Context, t generation.Trial) error {
	candidate, peers := t.Ranks[0], t.Ranks[1:]
	if t.Rank != 0 {
		if err := m.reach(ctx, t, candidate); err != nil {
			return err
		}
	} else if err := m.checkLinks(ctx, t, peers); err != nil {
		return err
	}
	if err := m.exchange(ctx, t); err != nil {
		return fmt.Errorf("a trial group with %d of the members, %s the first, failed: %w", len(peers), peers[0].Name, err)
	}
	return nil
}

// reach leaves this process's mark in another's store. One on loopback never serves a group with other hosts.
func (m *member) reach(ctx context.Context, t generation.Trial, other generation.Member) error {
	if other.Local {
		return nil
	}
	client, err := m.open(ctx, other)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Set(ctx, markOf(t, m.self), nil)
}

func markOf(t generation.Trial, m generation.Member) string { return t.Name + "/reached/" + m.Process }

// checkLinks has the candidate name a link that fails, in either direction.
func (m *member) checkLinks(ctx context.Context, t generation.Trial, peers []generation.Member) error {
	for _, peer := range peers {
		if err := m.reach(ctx, t, peer); err != nil {
			return err
		}
	}
	if m.self.Local {
		return nil
	}
	own, err := m.open(ctx, m.self)
	if err != nil {
		return err
	}
	defer own.Close()
	for _, peer := range peers {
		if err := own.Wait(ctx, markOf(t, peer)); err != nil {
			return fmt.Errorf("%s has not reached this process at %s within %v", peer.Name, m.self.Store, m.patience())
		}
	}
	return nil
}

func (m *member) exchange(ctx context.Context, t generation.Trial) (err error) {
	// The backend's own deadline comes first, because its error says what it was waiting for.
	cfg := m.Group
	cfg.Rank, cfg.Size, cfg.Logger, cfg.Timeout = t.Rank, len(t.Ranks), nil, m.patience()-2*timeouts.RootCause
	g, leave, err := m.join(ctx, cfg, t.Server(), t.Name)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			g.Abort(err)
		}
		leave()
	}()
	if err := compareLayouts(ctx, g, m.layout, 1); err != nil {
		return err
	}
	// A backend may connect two ranks only when they first need it.
	for peer := range g.Size() {
		if (peer == 0) != (t.Rank == 0) {
			if err := g.SendRecv(ctx, tensor.Of([]int64{0}), peer, tensor.Of([]int64{0}), peer, 0); err != nil {
				return err
			}
		}
	}
	return g.Barrier(ctx)
}
