package gomlxddp

// After each epoch, RunEpochs estimates its last step from the number of batches that it got, and schedules such
// as the cosine one depend on that. It gets too few in an epoch that had begun before the call, as after a
// resume, so this file gives it the estimate of an unbroken run.

import (
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
)

// An estimate is what is known of the epochs in one call of RunEpochs.
type estimate struct {
	epochs      int // the argument of RunEpochs, or 0 until that is known
	length, fed int // the batches of the last epoch, and those of them that the loop got
	// original is the program's loop, while a probe has its place.
	original *train.Loop
}

// needsProbe reports whether the loop has not yet revealed the number of epochs that its next step depends on.
func (e *estimate) needsProbe() bool { return e.epochs == 0 && e.length > 0 && e.fed == 0 }

// probe finds the number of epochs, which RunEpochs keeps in a local variable and shows only in its estimate
// after an epoch with a step. So the loop makes an epoch of one step with no hooks, on a trainer that does nothing.
func (r *run) probe(yield func(train.Batch) bool) (more bool) {
	identity := func(_ *model.Scope, x *graph.Node) *graph.Node { return x }
	first := func(_, predictions []*graph.Node) *graph.Node { return predictions[0] }
	trainer := train.NewTrainer(r.trainer.Backend(), model.NewStore(), identity, first, idle{}, nil, nil)
	defer trainer.ResetComputationGraphs()

	original := *r.loop
	*r.loop = *train.NewLoop(trainer)
	r.loop.Epoch = -1 // There is another epoch after this one, however few there are.
	if more = yield(train.Batch{Inputs: []*tensors.Tensor{tensors.FromScalar(float32(0))}}); more {
		r.cursor.estimate.original = &original
	} else {
		*r.loop = original
	}
	return more
}

type idle struct{}

func (idle) UpdateGraph(*model.Scope, *graph.Graph, *graph.Node) {}

func (idle) Clear(*model.Scope) error { return nil }

// correctEstimate runs as RunEpochs begins an epoch.
func (r *run) correctEstimate() error {
	e, loop := &r.cursor.estimate, r.loop
	switch ahead := loop.EndStep - loop.LoopStep; {
	case e.original != nil:
		*loop, e.original, e.epochs = *e.original, nil, ahead
	case e.fed > 0:
		e.epochs = loop.Epoch + ahead/e.fed
	}
	if e.epochs == 0 || e.fed == e.length {
		return nil
	}
	loop.EndStep = r.cursor.start + e.length*(e.epochs-loop.Epoch)
	last := r.store.Scope(train.TrainerAbsoluteScope).GetVariable(train.TrainLastStepVarName)
	return last.SetValue(tensors.FromScalar(int64(loop.EndStep)))
}
