package gorgoniaddp

import (
	"context"
	"maps"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

var errClosed = fault.Newf(c10d.ErrClosed, "gorgoniaddp: used after Close")

// Step is StepContext without a context: only the group's timeout limits it.
func (s *Solver) Step(model []gorgonia.ValueGrad) error {
	return s.StepContext(context.Background(), model)
}

// StepContext averages the gradients of all wrapped parameters over the ranks, broadcasts the
// BatchNorm statistics, then steps the inner solver on model, less any frozen parameters. It is
// collective. Everything in model must have been passed to Wrap.
//
// If the averaging fails, the group is broken and no parameter has changed.
func (s *Solver) StepContext(ctx context.Context, model []gorgonia.ValueGrad) error {
	trainable, err := s.trainable(model)
	switch {
	case s.closed:
		return errClosed
	case ctx == nil:
		return invalidf("the context is nil")
	case s.muted:
		return invalidf("Step was called inside NoSync")
	case err != nil:
		return err
	}
	if err := s.eachGradient((*gradient).locate); err != nil {
		return err
	}
	if err := s.average(ctx); err != nil {
		return agree.Break(err, s.group)
	}
	s.steps++
	// A solver may add to the gradients, as for weight decay.
	return s.NoSync(func() error { return s.inner.Step(trainable) })
}

func (s *Solver) average(ctx context.Context) error {
	again, err := s.attempt(ctx, slices.ContainsFunc(s.gradients, (*gradient).stale))
	if err != nil {
		return err
	}
	if again {
		if err := s.sync(ctx); err != nil {
			return err
		}
	}
	if err := s.eachGradient((*gradient).store); err != nil {
		return err
	}
	return s.ddp.SyncBuffers(ctx)
}

// attempt completes what the hooks began, and reports whether any rank found that spoilt.
func (s *Solver) attempt(ctx context.Context, spoilt bool) (again bool, err error) {
	if err := s.sync(ctx); err != nil {
		return false, err
	}
	return s.ddp.Any(ctx, spoilt)
}

// sync averages the copies, once it has made those that no hook did.
func (s *Solver) sync(ctx context.Context) error {
	for _, g := range s.gradients {
		if !g.sent {
			if err := g.load(); err != nil {
				return err
			}
		}
		g.endStep()
	}
	return s.ddp.Sync(ctx)
}

func (s *Solver) eachGradient(do func(*gradient) error) error {
	for _, g := range s.gradients {
		if err := do(g); err != nil {
			return err
		}
	}
	return nil
}

// NoSync calls run, such as a machine's RunAll, and sends nothing meanwhile. Gradients add up until
// Step with or without it. It saves communication where the number of runs differs from step to step.
func (s *Solver) NoSync(run func() error) error {
	defer func(muted bool) { s.muted = muted }(s.muted)
	s.muted = true
	return run()
}

// Join says that this rank has run out of batches, and returns once all have. See [ddp.DDP.Join].
// All ranks also get the state of an inner [OptimSolver].
func (s *Solver) Join(ctx context.Context) error {
	switch {
	case s.closed:
		return errClosed
	case !s.uneven:
		return invalidf("Join needs Config.Uneven")
	}
	var err error
	// A run without a step has begun one. The others must discard it, and repeat theirs.
	if slices.ContainsFunc(s.gradients, func(g *gradient) bool { return g.sent }) {
		_, err = s.attempt(ctx, true)
	}
	if err == nil {
		err = s.ddp.Join(ctx)
	}
	if err == nil {
		err = s.broadcastOptimizer(ctx)
	}
	return agree.Break(err, s.group)
}

// broadcastOptimizer sends the state from a rank that has made every step since the last Join.
func (s *Solver) broadcastOptimizer(ctx context.Context) error {
	inner, ok := s.inner.(*OptimSolver)
	if !ok {
		return nil
	}
	steps, err := agree.Ints(ctx, s.private, s.steps, nil)
	if s.steps = 0; err != nil {
		return err
	}
	state := inner.Optimizer.State()
	var tensors []tensor.Tensor
	for _, name := range slices.Sorted(maps.Keys(state)) {
		if !slices.Contains(s.ignored, name[:strings.LastIndexByte(name, '.')]) {
			tensors = append(tensors, state[name])
		}
	}
	return s.private.BroadcastCoalesced(ctx, tensors, slices.Index(steps, slices.Max(steps)), broadcastBufferBytes)
}

const broadcastBufferBytes = 25 << 20
