package c10d

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/internal/membership/rendezvous"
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

// joinPyTorch makes the backend as init_process_group does, under PyTorch's keys.
func (w *world) joinPyTorch(ctx context.Context, m Membership) (adapter, error) {
	m.Store = w.plan.PyTorch.GlooStore(w.conn.Store)
	backend, err := w.library.join(ctx, m)
	if err != nil {
		return nil, fmt.Errorf("joining the PyTorch group: %w", err)
	}
	if err := w.plan.PyTorch.Conclude(ctx, w.conn.Store, m.Rank, m.Size); err != nil {
		return nil, errors.Join(err, backend.end(nil, func() {}))
	}
	return backend, nil
}

// requireGoPeers refuses, before it sends anything, an operation that is made
// of calls that no Python rank would answer. The backend refuses single calls.
func (g *Group) requireGoPeers(op string) error {
	if g.world.plan.PyTorch != 0 {
		return g.opError(op, invalid("a PyTorch group does not offer this call, which only Go ranks could answer"))
	}
	return nil
}
