package gomlxddp

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/support/exceptions"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/optim"
)

// Config tunes a [DDP]. The zero value suits most models. All ranks pass the same.
type Config struct {
	// ClipNorm scales the averaged gradients down if their joint L2 norm exceeds it. Zero never does.
	ClipNorm float64
	// LossPerRank trains on the mean of the ranks' own losses, weighted by their rows, much as PyTorch does.
	// That objective depends on the number of ranks. It is for a loss that is refused otherwise.
	LossPerRank bool
	// Hook reduces the gradients in place of the plain average, as [ddp.CompressBFloat16] does. A bucket has all
	// gradients of one dtype, on the backend's device, in the order of their variables' paths.
	Hook ddp.Hook
	// NoDecay reports, by their paths, the variables that weight decay leaves alone. It is for [WrapSharded].
	NoDecay func(path string) bool
	// RuleFor gives a variable a rule of its own, as in [optim.Config]. It is for [WrapSharded], whose rule then needs an LR.
	RuleFor func(path string) optim.Rule
}

// A DDP is a GoMLX optimiser that applies the average of all ranks' gradients. It serves one trainer,
// and like that trainer one goroutine at a time.
type DDP struct {
	inner      optimizer.Interface
	cfg        Config
	state      *elastic.State // nil outside an elastic job
	run        *run           // nil before the first NewLoop
	trainerSet *trainerSet
	place      int // in its trainerSet

	sharded *sharded // in place of inner, after WrapSharded

	hasTrained bool // whether this process has applied an update
	stats      ddp.Stats
}

// Wrap returns the optimiser to pass to [train.NewTrainer] in place of opt, which must implement
// [train.OptimizeWithGradients], as all of GoMLX's do. [DDP.NewLoop] reports bad arguments.
func Wrap(opt optimizer.Interface, cfg Config) *DDP { return &DDP{inner: opt, cfg: cfg} }

// NewLoop takes the place of [train.NewLoop]. It is collective.
//
// All ranks get the variables of a rank with the highest global step, and the loop starts at
// that step. A step that an earlier loop left unfinished is undone, and that loop must not run again.
// If the ranks differ in their Config, in gradient accumulation, in a hyperparameter or in the shape
// of a variable, all get [c10d.ErrMismatch].
//
// The context governs all later calls on g, which stays the caller's to close.
func (d *DDP) NewLoop(ctx context.Context, g *c10d.Group, trainer *train.Trainer) (*train.Loop, error) {
	if err := d.check(g, trainer); err != nil {
		return nil, err
	}
	if d.run == nil {
		trainer.OnExecCreation(func(exec *model.Exec, kind train.GraphType) {
			if kind == train.TrainType {
				d.run.adopt(exec)
			}
		})
	} else if err := d.run.close(); err != nil {
		return nil, err
	}
	d.join(trainer.Store(), g)
	earlier := d.run
	d.run = newRun(ctx, d, g, trainer)
	if err := catch(func() error { return d.run.open(earlier) }); err != nil {
		return nil, err
	}
	return d.run.loop, nil
}

func (d *DDP) check(g *c10d.Group, trainer *train.Trainer) error {
	_, takesGradients := d.inner.(train.OptimizeWithGradients)
	_, wrappedTwice := d.inner.(*DDP)
	switch {
	case g == nil || trainer == nil:
		return invalid("NewLoop needs a group and a trainer, and got nil")
	case d.sharded != nil && d.sharded.check(d) != nil:
		return d.sharded.check(d)
	case d.sharded == nil && (d.cfg.NoDecay != nil || d.cfg.RuleFor != nil):
		return invalid("Config.NoDecay and Config.RuleFor are for WrapSharded, and GoMLX's optimisers would ignore them")
	case d.sharded == nil && !takesGradients:
		return invalid("the optimiser %T cannot apply averaged gradients, as it lacks UpdateGraphWithGradients", d.inner)
	case wrappedTwice:
		return invalid("the optimiser is wrapped twice")
	case !(d.cfg.ClipNorm >= 0) || math.IsInf(d.cfg.ClipNorm, 0):
		return invalid("ClipNorm is %v, and must be finite and not negative", d.cfg.ClipNorm)
	case d.run != nil && d.run.trainer != trainer:
		return invalid("this DDP already serves another trainer: call Wrap for each")
	}
	return checkOwnGPU(g, trainer.Backend())
}

// State returns what to pass to [elastic.Run] or launch.Elastic. It counts the updates and holds no
// tensors, because a process that joins has no variables yet: [DDP.NewLoop] hands those over. NewLoop
// returns [elastic.ErrStateLost] if every process that had them has gone before it could.
func (d *DDP) State() *elastic.State {
	if d.state == nil {
		d.state = new(elastic.State)
	}
	return d.state
}

// Stats describes the averaging of the last update on this rank. It is zero under [WrapSharded].
func (d *DDP) Stats() ddp.Stats { return d.stats }

// UpdateGraph implements [optimizer.Interface], for the trainer to call.
func (d *DDP) UpdateGraph(scope *model.Scope, _ *graph.Graph, loss *graph.Node) {
	d.UpdateGraphWithGradients(scope, scope.BuildTrainableVariablesGradientsGraph(loss), loss.DType())
}

// UpdateGraphWithGradients implements [train.OptimizeWithGradients], for the trainer to call.
// Like all functions that build a GoMLX graph it panics with its errors, which the trainer returns.
func (d *DDP) UpdateGraphWithGradients(scope *model.Scope, grads []*graph.Node, lossDType dtypes.DType) {
	if d.run == nil {
		panic(errOutsideLoop)
	}
	if d.run.gate.refusal != nil {
		panic(d.run.gate.refuse())
	}
	d.run.deferUpdate(scope, grads, lossDType)
}

// Clear implements [optimizer.Interface]: it deletes the optimiser's state. Before NewLoop it also gives up a
// checkpoint's state that is of the other kind, sharded or not, so that training goes on from the weights alone.
func (d *DDP) Clear(scope *model.Scope) error {
	loadHeldBack(scope.Store())
	if err := scope.Store().DeleteVariable(shardsPath); err != nil {
		return err
	}
	if d.sharded != nil {
		return errors.Join(d.sharded.close(), deleteMoments(scope.Store()))
	}
	return d.inner.Clear(scope)
}

var errOutsideLoop = invalid("a training step outside a loop from DDP.NewLoop would average no gradients: " +
	"do not call train.NewLoop or Trainer.TrainStep yourself")

func invalid(format string, args ...any) error {
	return fmt.Errorf("gomlxddp: %w: %w", c10d.ErrInvalid, fmt.Errorf(format, args...))
}

func mismatch(format string, args ...any) error {
	return fmt.Errorf("gomlxddp: %w: %w", c10d.ErrMismatch, fmt.Errorf(format, args...))
}

// catch returns the error of fn, or the one with which GoMLX panics inside it.
func catch(fn func() error) (err error) {
	if thrown := exceptions.TryCatch[error](func() { err = fn() }); thrown != nil {
		return thrown
	}
	return err
}
