package gorgoniaddp

import (
	"cmp"
	"context"
	"errors"

	"gorgonia.org/gorgonia"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// An OptimSolver is a solver on package optim, so its state can be saved, unlike that of Gorgonia's own.
// It can be the inner solver of [Wrap].
type OptimSolver struct {
	// Optimizer has the state, the learning rate and the statistics.
	Optimizer *optim.Optimizer
	params    parameters
}

// NewSolver returns a solver for params, which follow the rules of [Wrap] and need names of their own.
// It is collective only if cfg names a group.
func NewSolver(ctx context.Context, params gorgonia.Nodes, rule optim.Rule, cfg optim.Config) (*OptimSolver, error) {
	s := &OptimSolver{}
	m, invalid := s.params.adopt(params, nil)
	if invalid != nil {
		rule = nil // which fails the other ranks too
	}
	var err error
	if s.Optimizer, err = optim.NewWithConfig(ctx, m.Params, rule, cfg); err != nil {
		return nil, cmp.Or(invalid, err)
	}
	return s, nil
}

// Step updates the parameters in model, and clears their gradients, as Gorgonia's solvers do.
func (s *OptimSolver) Step(model []gorgonia.ValueGrad) error {
	return s.params.step(context.Background(), s.Optimizer, model)
}

// A ShardedSolver takes the place of [Wrap] and its inner solver, and gives each rank only its share of the optimiser's state.
type ShardedSolver struct {
	// Model has the state, the learning rate and the statistics.
	Model  *fsdp.Model
	params parameters
}

// WrapSharded is [fsdp.Wrap] for params, which follow the rules of [Wrap] and need names of their own.
func WrapSharded(ctx context.Context, g *c10d.Group, params gorgonia.Nodes, rule optim.Rule, cfg fsdp.Config) (*ShardedSolver, error) {
	s := &ShardedSolver{}
	m, invalid := s.params.adopt(params, nil)
	if invalid != nil {
		rule = nil // which fails the other ranks too
	}
	var err error
	if s.Model, err = fsdp.Wrap(ctx, g, m, rule, cfg); err != nil {
		return nil, cmp.Or(invalid, err)
	}
	return s, nil
}

// Step is StepContext without a context: only the group's timeout limits it.
func (s *ShardedSolver) Step(model []gorgonia.ValueGrad) error {
	return s.StepContext(context.Background(), model)
}

// StepContext averages the gradients of the parameters in model, updates them alike on all ranks, and
// clears the gradients. It is collective.
func (s *ShardedSolver) StepContext(ctx context.Context, model []gorgonia.ValueGrad) error {
	return s.params.step(ctx, s.Model, model)
}

// Close frees the solver's memory, and leaves the group open. It may be repeated.
func (s *ShardedSolver) Close() error { return s.Model.Close() }

var _, _ gorgonia.Solver = (*OptimSolver)(nil), (*ShardedSolver)(nil)

// An updater is an optim.Optimizer or an fsdp.Model.
type updater interface {
	SetGrad(name string, grad tensor.Tensor) error
	Skip(name string) error
	Step(context.Context) error
}

// step looks the gradients up each time, as Gorgonia makes them during the first run and is free to replace them.
func (ps *parameters) step(ctx context.Context, u updater, model []gorgonia.ValueGrad) error {
	trainable, err := ps.trainable(model)
	if err != nil {
		return err
	}
	grads := map[*gorgonia.Node]tensor.Tensor{}
	for _, entry := range trainable {
		n := entry.(*gorgonia.Node)
		if grads[n], err = gradOf(n); err != nil {
			return invalidParam(n, err)
		}
	}
	for i, n := range ps.nodes {
		if value, err := valueOf(n); err != nil || !value.Aliases(ps.module.Params[i].Value) {
			return invalidParam(n, errors.New("its value has moved, as after gorgonia.Let: copy into the value that the solver was given"))
		}
	}
	for _, n := range ps.nodes {
		if grad, listed := grads[n]; listed {
			err = u.SetGrad(n.Name(), grad)
		} else if ps.trains[n] {
			err = u.Skip(n.Name())
		}
		if err != nil {
			return err
		}
	}
	err = u.Step(ctx)
	for _, grad := range grads {
		err = errors.Join(err, tensorutil.Zero(grad))
	}
	return err
}
