// Package gorgoniaddp makes a Gorgonia model data-parallel by wrapping its solver. The graph, the
// machine and the training loop stay as they are:
//
//	vm := gorgonia.NewTapeMachine(graph, gorgonia.BindDualValues(params...))
//	solver, err := gorgoniaddp.Wrap(ctx, g, params, gorgonia.NewAdamSolver(), ddp.Config{})
//	if err != nil {
//		return err
//	}
//	defer solver.Close()
//
// Each rank then runs the machine on its own batches and calls Step as usual.
//
// Gorgonia races with itself when graphs are built concurrently. Ranks that are goroutines of one
// process must build theirs one at a time, and can then run them together.
package gorgoniaddp

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
)

// A Solver averages gradients over the ranks before another solver applies them. Like Gorgonia's
// solvers, it is for one goroutine at a time.
type Solver struct {
	ddp    *ddp.DDP
	inner  gorgonia.Solver
	params gorgonia.Nodes          // in the order of the ddp.Module
	trains map[*gorgonia.Node]bool // has every parameter; false for a frozen one
}

var _ gorgonia.Solver = (*Solver)(nil)

// Wrap checks that all ranks have the same params, gives them rank 0's values, and returns a solver
// that keeps them equal. It is collective, and fails on every rank or on none, as [ddp.New] does.
//
// The params need values, but their gradients need not exist before the first step. If gorgonia.Grad
// has been called for some of them, the others are frozen: they are broadcast and never updated.
func Wrap(ctx context.Context, g *c10d.Group, params gorgonia.Nodes, inner gorgonia.Solver, cfg ddp.Config) (*Solver, error) {
	s := &Solver{inner: inner, trains: map[*gorgonia.Node]bool{}}
	module, invalid := s.adopt(params)
	// Even a rank with bad arguments joins in. Its module is empty, which fails the others too.
	d, err := ddp.New(ctx, g, module, cfg)
	if err := cmp.Or(invalid, err); err != nil {
		return nil, err
	}
	s.ddp = d
	return s, nil
}

// adopt records the distinct params and returns them as a module.
func (s *Solver) adopt(params gorgonia.Nodes) (ddp.Module, error) {
	if s.inner == nil {
		return ddp.Module{}, invalidf("the inner solver is nil")
	}
	if i := slices.Index(params, nil); i >= 0 {
		return ddp.Module{}, invalidf("parameter %d is nil", i)
	}
	differentiated := slices.ContainsFunc(params, func(n *gorgonia.Node) bool { return n.Deriv() != nil })

	var m ddp.Module
	for _, n := range params {
		if _, seen := s.trains[n]; seen {
			continue
		}
		s.trains[n] = n.Deriv() != nil || !differentiated
		p, err := newParam(n, s.trains[n])
		if err != nil {
			return ddp.Module{}, invalidParam(n, err)
		}
		s.params, m.Params = append(s.params, n), append(m.Params, p)
	}
	return m, nil
}

// Step is StepContext without a context: only the group's timeout limits it.
func (s *Solver) Step(model []gorgonia.ValueGrad) error {
	return s.StepContext(context.Background(), model)
}

// StepContext averages the gradients of all wrapped parameters over the ranks, then steps the inner
// solver on model, less any frozen parameters. It is collective. Everything in model must have been
// passed to Wrap. If the averaging fails, no parameter has changed.
func (s *Solver) StepContext(ctx context.Context, model []gorgonia.ValueGrad) error {
	trainable, err := s.trainable(model)
	if err != nil {
		return err
	}
	if err := s.locateGrads(); err != nil {
		return err
	}
	if err := s.ddp.Sync(ctx); err != nil {
		return err
	}
	return s.inner.Step(trainable)
}

func (s *Solver) trainable(model []gorgonia.ValueGrad) ([]gorgonia.ValueGrad, error) {
	kept := make([]gorgonia.ValueGrad, 0, len(model))
	for i, entry := range model {
		n, _ := entry.(*gorgonia.Node)
		if n == nil {
			return nil, invalidf("entry %d of the model is not a node; use gorgonia.NodesToValueGrads", i)
		}
		trains, wrapped := s.trains[n]
		switch {
		case !wrapped:
			return nil, invalidf("parameter %q was not passed to Wrap, so it would drift apart between ranks", n.Name())
		case trains:
			kept = append(kept, n)
		case n.Deriv() != nil:
			return nil, invalidf("parameter %q got its gradient after Wrap took it for frozen", n.Name())
		}
	}
	return kept, nil
}

// locateGrads runs at every step, as Gorgonia makes gradients during the first run and is free to
// replace them later.
func (s *Solver) locateGrads() error {
	for i, n := range s.params {
		if !s.trains[n] {
			continue
		}
		grad, err := gradOf(n)
		if err != nil {
			return invalidParam(n, err)
		}
		if err := s.ddp.SetGrad(i, grad); err != nil {
			return err
		}
	}
	return nil
}

// Close frees the solver's buckets. It leaves the group open, and can be repeated.
func (s *Solver) Close() error { return s.ddp.Close() }

func invalidf(format string, args ...any) error {
	return fmt.Errorf("gorgoniaddp: %w: %w", c10d.ErrInvalid, fmt.Errorf(format, args...))
}

func invalidParam(n *gorgonia.Node, err error) error {
	return invalidf("parameter %q: %w", n.Name(), err)
}
