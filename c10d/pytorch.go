package c10d

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/goc10d/goc10d/internal/rendezvous"
)

// pytorchBackend is the library's name for the backend that talks to that PyTorch.
func pytorchBackend(v rendezvous.PyTorch) string { return fmt.Sprint("pytorch", int(v)) }

func checkPyTorch(cfg Config, plan rendezvous.Plan) error {
	if cfg.NewBackend != nil {
		return invalid("Config.NewBackend cannot join a PyTorch group")
	}
	if err := probe(pytorchBackend(plan.PyTorch)).Err; err != nil {
		return fmt.Errorf("cannot join a PyTorch group: %w", err)
	}
	return nil
}

// joinPyTorch stands in for [world.form], whose meeting Python ranks would not attend.
func (w *world) joinPyTorch(ctx context.Context, plan rendezvous.Plan) (*Group, error) {
	s := w.session
	m := Membership{Group: worldName, Rank: plan.Rank, Size: plan.Size, Store: plan.PyTorch.GlooStore(s.store), Timeout: w.timeout}
	backend, err := library{backend: pytorchBackend(plan.PyTorch), address: s.address}.join(ctx, m)
	if err != nil {
		return nil, fmt.Errorf("joining the PyTorch group: %w", fromRendezvous(err))
	}
	if err := plan.PyTorch.Conclude(ctx, s.store, plan.Rank, plan.Size); err != nil {
		return nil, errors.Join(fromRendezvous(err), backend.Close(nil))
	}
	g := newGroup(m, firstRanks(plan.Size), backend, w)
	g.log(slog.LevelInfo, "joined the PyTorch group", "size", plan.Size)
	w.withPyTorch, w.groups = true, []*Group{g}
	return g, nil
}

// requireGoPeers refuses, before it sends anything, an operation that is made
// of calls that no Python rank would answer. The backend refuses single calls.
func (g *Group) requireGoPeers(op string) error {
	if g.world.withPyTorch {
		return g.opError(op, invalid("a PyTorch group does not offer this call, which only Go ranks could answer"))
	}
	return nil
}
