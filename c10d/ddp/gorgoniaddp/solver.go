package gorgoniaddp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
)

// A Solver averages gradients over the ranks before another solver applies them. Like Gorgonia's
// solvers, it is for one goroutine at a time.
type Solver struct {
	group *c10d.Group
	// Buckets start in the middle of the user's code, and at different points on ranks that have lost
	// their hooks. In a group of their own they cannot pair with the user's collectives.
	private *c10d.Group
	ddp     *ddp.DDP
	inner   gorgonia.Solver

	parameters
	gradients []*gradient // those that are averaged
	muted     bool        // while the hooks must send nothing
	uneven    bool
	ignored   []string
	steps     int // since the last Join
	closed    bool
}

var _ gorgonia.Solver = (*Solver)(nil)

// Wrap checks that all ranks have the same params, gives them rank 0's values, and returns a solver
// that keeps them equal. It is collective, and fails on every rank or on none, as [ddp.New] does.
//
// The params need values, but their gradients need not exist before the first step. If gorgonia.Grad
// has been called for some of them, the others are frozen: they are broadcast and never updated.
// The running statistics of every BatchNorm in their graph are the module's buffers.
func Wrap(ctx context.Context, g *c10d.Group, params gorgonia.Nodes, inner gorgonia.Solver, cfg ddp.Config) (*Solver, error) {
	if g == nil {
		return nil, invalidf("the group is nil")
	}
	private, err := g.Split(ctx, 0, g.Rank())
	if err != nil {
		return nil, fmt.Errorf("gorgoniaddp: %w", err)
	}
	s := &Solver{group: g, private: private, inner: inner, uneven: cfg.Uneven, ignored: slices.Clone(cfg.Ignore)}
	cfg.FindUnused = false // gorgonia.Grad refuses a parameter that the cost does not use
	module, invalid := s.follow(params, cfg)
	// Even a rank with bad arguments joins in. Its module is empty, which fails the others too.
	s.ddp, err = ddp.New(ctx, private, module, cfg)
	if err := cmp.Or(invalid, err); err != nil {
		return nil, errors.Join(err, private.Close())
	}
	for _, grad := range s.gradients {
		if grad.copy, err = s.ddp.Grad(grad.param); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// follow records params, and returns a module with memory for copies of their gradients.
func (s *Solver) follow(params gorgonia.Nodes, cfg ddp.Config) (ddp.Module, error) {
	if s.inner == nil {
		return ddp.Module{}, invalidf("the inner solver is nil")
	}
	m, err := s.adopt(params, cfg.Ignore)
	for i, p := range m.Params {
		if tensorutil.IsSet(p.Grad) {
			s.gradients = append(s.gradients, &gradient{solver: s, node: s.nodes[i], param: i})
		}
	}
	return m, err
}

// Module returns views of the parameters and BatchNorm statistics, for [ddp.CheckReplicas] and
// [ddp.Module.State]. It has no gradients.
func (s *Solver) Module() ddp.Module {
	return ddp.Module{Params: slices.Clone(s.module.Params), Buffers: slices.Clone(s.module.Buffers)}
}

// Stats describes the last step.
func (s *Solver) Stats() ddp.Stats { return s.ddp.Stats() }

// Close frees the solver's buckets and removes its hooks. It leaves the group open, and can be repeated.
func (s *Solver) Close() error {
	s.closed = true
	for _, g := range s.gradients {
		g.unhook()
	}
	// In this order a bucket that a false hook started ends here alone, and breaks no peer's last step.
	return errors.Join(s.private.Close(), s.ddp.Close())
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("gorgoniaddp: %w: %w", c10d.ErrInvalid, fmt.Errorf(format, args...))
}

func invalidParam(n *gorgonia.Node, err error) error {
	return invalidf("parameter %q: %w", n.Name(), err)
}
