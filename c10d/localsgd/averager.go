package localsgd

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// An Averager brings the replicas of a module together after each round. It holds two copies of the
// parameters that train, and the outer rule's state. It is for one goroutine at a time.
type Averager struct {
	cfg    Config
	module ddp.Module
	params []*param // those that train, once each

	// The end of a round is a step of DDP on the outer parameters, with the changes for gradients.
	outer     ddp.Module
	optimizer *optim.Optimizer
	group     *c10d.Group // nil until Start, as is ddp
	ddp       *ddp.DDP

	rounds, steps [1]int64         // the finished rounds, and the steps since the last
	samples       []module.Replica // of State
	closed        bool
}

type param struct {
	name                 string
	value, outer, change tensor.Tensor
}

// Step follows each local update. The last call of a round is collective, and leaves the same parameters
// on all ranks. The others cost nothing.
//
// Any error of that last call breaks the group. If a peer or the link is the cause, the parameters, the outer
// ones and the outer rule's state are as before the call.
func (a *Averager) Step(ctx context.Context) error {
	if err := a.checkStarted(); err != nil {
		return err
	}
	if a.steps[0]++; a.steps[0] < int64(a.cfg.Every) {
		return nil
	}
	return a.abort(a.endRound(ctx))
}

func (a *Averager) endRound(ctx context.Context) error {
	if err := module.CompareSamples(ctx, a.group, a.samples, int(a.rounds[0]*int64(a.cfg.Every)+a.steps[0]),
		"all ranks must load the averager's state from the same save"); err != nil {
		return err
	}
	for _, p := range a.params {
		if err := subtract(p.change, p.outer, p.value); err != nil {
			return fmt.Errorf("parameter %q: %w", p.name, err)
		}
	}
	if err := a.ddp.Sync(ctx); err != nil {
		return err
	}
	// Nothing from here on needs a peer, so the outer state changes wholly or not at all.
	if err := a.optimizer.Step(ctx); err != nil {
		return err
	}
	a.rounds[0]++
	return a.beginRound()
}

// subtract sets dst to x - y, by a step of plain SGD.
func subtract(dst, x, y tensor.Tensor) error {
	if err := tensor.Copy(dst, x); err != nil {
		return err
	}
	return tensorutil.Update(bindings.Rule{GradScale: 1, StepSize: -1}, dst, y)
}

func (a *Averager) beginRound() error {
	a.steps[0] = 0
	for _, p := range a.params {
		if err := tensor.Copy(p.value, p.outer); err != nil {
			return fmt.Errorf("parameter %q: %w", p.name, err)
		}
	}
	return nil
}

// abort breaks the group, whose other ranks would wait for this one or go on without its update.
func (a *Averager) abort(err error) error {
	if err == nil {
		return nil
	}
	return agree.Break(fmt.Errorf("localsgd: %w", err), a.group)
}

func (a *Averager) checkStarted() error {
	switch {
	case a.closed:
		return errClosed
	case a.group == nil:
		return invalid("the averager has no group: call Start")
	}
	return nil
}

// Close frees the averager's memory, with the tensors of State, and leaves the group open. It involves no other
// rank, and may be repeated. Later calls return [c10d.ErrClosed].
func (a *Averager) Close() error {
	err := a.leaveGroup()
	if a.optimizer != nil {
		err = errors.Join(err, a.optimizer.Close())
	}
	for _, p := range a.params {
		err = errors.Join(err, tensorutil.FreeAll(p.outer, p.change))
	}
	*a = Averager{closed: true}
	return err
}

var errClosed = fault.Newf(c10d.ErrClosed, "localsgd: used after Close")

func invalid(format string, args ...any) error {
	return fmt.Errorf("localsgd: %w: %w", c10d.ErrInvalid, fmt.Errorf(format, args...))
}
