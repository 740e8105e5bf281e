package c10d

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"syscall"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/liveness"
)

// hosts makes the ranks of a vanished host count as dead in all of a world's groups.
type hosts struct {
	monitor *liveness.Monitor // nil on one host
	telling sync.WaitGroup

	vanished context.Context //nolint:containedctx // it ends with the first loss, which is its cause
	vanish   context.CancelCauseFunc

	mu   sync.Mutex
	lost map[int]string // the reasons, by world rank
}

// findLocalRank is the first step in connecting the group from Init.
func (w *world) findLocalRank(ctx context.Context, own store.Store) (err error) {
	if w.plan.PyTorch != 0 {
		w.localRank = w.plan.PyTorchLocalRank
		return nil
	}
	w.localRank, err = w.plan.LocalRank(ctx, store.Prefixed(own, "local rank"))
	return err
}

// watchHosts is the last step in connecting the group from Init, if that spans hosts.
func (w *world) watchHosts(ctx context.Context, m Membership, backend adapter) (err error) {
	library, ok := backend.(*native)
	if !ok || m.Group != worldName || library.group.Address() == "" {
		return nil
	}
	cfg := liveness.Config{
		Store: store.Prefixed(m.Store, "liveness"), Rank: m.Rank, Size: m.Size,
		Address: library.group.Address(), Timeout: w.plan.HostTimeout, OnLoss: w.loseRank,
		OnGuest: w.inspector.answerGuest,
	}
	// MPI does not tell which network it uses, and a firewall may admit only its ports.
	if library.traits().UsesMPI {
		cfg.OnUnreachable = func(err error) {
			w.tracer.log(slog.LevelWarn, "cannot watch a host", worldName, m.Rank, "error", err)
		}
	}
	w.hosts.monitor, err = liveness.Start(ctx, cfg)
	if errors.Is(err, syscall.EMFILE) {
		return fmt.Errorf("raise ulimit -n: this rank needs more file descriptors to watch the other hosts: %w", err)
	}
	return err
}

func (w *world) loseRank(worldRank int, reason string) {
	w.hosts.vanish(fault.Blame(worldRank, fmt.Errorf("%w: rank %d %s", ErrPeerLost, worldRank, reason)))
	w.hosts.mu.Lock()
	w.hosts.lost[worldRank] = reason
	w.hosts.mu.Unlock()
	w.mu.Lock()
	groups := slices.Clone(w.groups)
	w.mu.Unlock()
	for _, g := range groups {
		w.hosts.telling.Go(func() { g.disconnect(worldRank, reason) }) // one that is ending would hold up the others
	}
}

// catchUp tells a group that has just been added to the world of the losses so far.
func (h *hosts) catchUp(g *Group) {
	h.mu.Lock()
	lost := maps.Clone(h.lost)
	h.mu.Unlock()
	for worldRank, reason := range lost {
		g.disconnect(worldRank, reason)
	}
}

func (h *hosts) close() {
	if h.monitor != nil {
		h.monitor.Close()
		h.telling.Wait()
	}
}

func (g *Group) disconnect(worldRank int, reason string) {
	if peer := g.GroupRank(worldRank); peer != noRank {
		g.backend.(*native).disconnect(peer, reason)
	}
}
