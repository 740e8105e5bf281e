package gomlxddp

import (
	"context"
	"fmt"
	"math"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/goc10d/goc10d/c10d"
)

// A run is the training on one group: all that lasts from one NewLoop to the next.
type run struct {
	// GoMLX's hooks take no context, so the one from NewLoop is kept.
	ctx     context.Context
	ddp     *DDP
	group   *c10d.Group
	trainer *train.Trainer
	store   *model.Store
	loop    *train.Loop
	scratch string // the scope of the variables that only this trainer's graphs use
	gate    *gate
	device  *device

	stepsPerUpdate int
	steps          int    // those finished, including the ones before a resume
	current        *share // the step that has begun and not finished
	cursor         cursor

	shared  map[string]bool // the paths of the variables that have been made equal
	buffers buffers
	outputs outputs
	updates []*update
	weights weights
}

func newRun(ctx context.Context, d *DDP, g *c10d.Group, trainer *train.Trainer) *run {
	return &run{
		ctx: ctx, ddp: d, group: g, trainer: trainer, store: trainer.Store(), gate: newGate(trainer.Store()),
		stepsPerUpdate: max(1, trainer.NumAccumulatingSteps()), shared: map[string]bool{}, outputs: outputs{}, device: newDevice(trainer.Backend()),
		scratch: fmt.Sprintf("%s/%d", scratchScope, d.place),
	}
}

func (r *run) open(earlier *run) error {
	// All ranks must build their graphs at the same steps, since that is when new variables are broadcast.
	r.trainer.ResetComputationGraphs()
	if n := r.trainer.NumAccumulatingSteps(); n > 0 {
		// Setting it again is the only way to restart the trainer's count.
		if err := r.trainer.AccumulateGradients(n); err != nil {
			return err
		}
	}
	prepareStore(r.store)
	if err := r.clearStore(earlier); err != nil {
		return err
	}
	if err := r.shareStore(); err != nil {
		return err
	}
	if err := r.findState(); err != nil {
		return err
	}
	r.loop = train.NewLoop(r.trainer)
	r.steps = r.ownUpdates() * r.stepsPerUpdate
	r.loop.LoopStep = r.steps
	r.noteProgress()
	// The program's own hooks come later, and so see averaged metrics and updated variables.
	const name, first = "gomlxddp", math.MinInt
	r.loop.OnStart(name, first, r.onStart)
	r.loop.OnStep(name, first, func(_ *train.Loop, metrics []*tensors.Tensor) error {
		return catch(func() error { return r.finishStep(metrics) })
	})
	r.loop.OnEnd(name, first, func(*train.Loop, []*tensors.Tensor) error {
		r.cursor.expected = nil
		return nil
	})
	return nil
}

// close takes the store back to the last update.
func (r *run) close() error {
	for _, u := range r.updates {
		u.exec.Finalize()
	}
	r.weights.close()
	r.cursor.close()
	r.outputs.close()
	r.device.close()
	return r.buffers.restore()
}

func (r *run) onStart(_ *train.Loop, ds train.Dataset) error {
	divided, ok := ds.(*dataset)
	switch {
	case r.ddp.run != r:
		return invalid("a later call of NewLoop has replaced this loop")
	case r.ddp.trainerSet.isReplaced:
		return invalid("a later trainer has taken over the store: for trainers that take turns, " +
			"call NewLoop for all of them before the first step")
	case r.current != nil:
		return invalid("a step of this loop has failed: call NewLoop again")
	case !ok || divided.ddp != r.ddp:
		return invalid("the loop needs a dataset straight from Shard or Sample of its DDP, not a %T", ds)
	case max(1, r.trainer.NumAccumulatingSteps()) != r.stepsPerUpdate:
		return invalid("Trainer.AccumulateGradients must come before NewLoop")
	case r.trainer.Store() != r.store:
		return invalid("Trainer.SetStore must come before NewLoop")
	case r.ownUpdates() != r.steps/r.stepsPerUpdate:
		return invalid("the global step has changed behind the loop: a checkpoint must be loaded before NewLoop")
	}
	r.wrapMetrics()
	r.cursor.expected, r.cursor.byEpochs, r.cursor.estimate = divided, r.loop.EndStep < 0, estimate{}
	return nil
}

func (r *run) noteProgress() {
	if r.ddp.state != nil {
		r.ddp.state.Step = int64(r.steps / r.stepsPerUpdate)
	}
}
