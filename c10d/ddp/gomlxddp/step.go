package gomlxddp

import (
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
)

// A share describes this rank's part of one step's batch.
type share struct {
	shapes   []shapes.Shape // of the inputs and then the labels
	rows     int
	weight   float64 // the fraction of the batch's rows: the ranks' add up to 1
	portion  float64 // of its rows, which is 1 unless other ranks have the same
	checksum uint32  // of the whole batch
}

// beginStep runs as the dataset hands a batch to the loop, since GoMLX has no hook before a step.
func (r *run) beginStep(mine *share) error {
	if r.gate.hasRefused {
		return invalid("the trainer has tried a step outside this loop: call NewLoop again")
	}
	r.current = mine
	if err := r.buffers.save(r.device); err != nil {
		return err
	}
	if err := r.setWeight(mine.weight); err != nil {
		return err
	}
	if err := r.reseed(r.group.Rank()); err != nil {
		return err
	}
	r.gate.open()
	return r.outputs.attach()
}

// adopt takes charge of a new executor of training steps, just before its first call.
func (r *run) adopt(exec *model.Exec) {
	r.gate.add(exec)
	if r.gate.refusal != nil {
		return
	}
	if err := catch(func() error { return r.prepare(exec) }); err != nil {
		r.gate.shut(err) // GoMLX's hook has no result, but the call that follows does.
	}
}

// prepare builds the graph early. That creates the model's variables, which can then be made equal
// before any gradient is computed from them.
func (r *run) prepare(exec *model.Exec) error {
	if err := refuseAssignment(exec); err != nil {
		return err
	}
	g, err := exec.Compile(r.current.shapes...)
	if err != nil {
		return err
	}
	if err := r.store.InitializeVariables(r.trainer.Backend(), nil); err != nil {
		return err
	}
	seed, err := r.seedVariable(g)
	if err != nil {
		return err
	}
	var fresh, changed []*model.Variable
	for _, v := range replicated(r.store) {
		if !r.shared[v.Path()] && (v == seed || v.InUseByGraph(g)) {
			fresh = append(fresh, v)
		}
		if v.ChangedInGraph(g) {
			changed = append(changed, v)
		}
	}
	if err := r.shareNew(fresh); err != nil {
		return err
	}
	if err := r.noteGraph(g); err != nil {
		return err
	}
	if err := r.buffers.add(r.device, changed); err != nil {
		return err
	}
	return r.reseed(r.group.Rank())
}

// finishStep runs after the trainer's graph. The update follows the step's last collective, as
// package elastic requires.
func (r *run) finishStep(metrics []*tensors.Tensor) error {
	r.gate.shut(errOutsideLoop)
	weight, err := r.combineMetrics(metrics)
	if err != nil {
		return err
	}
	r.weights.last, r.weights.isNew = weight, true
	if (r.steps+1)%r.stepsPerUpdate == 0 {
		if err := r.averageAndUpdate(); err != nil {
			return err
		}
		if err := r.countForOthers(); err != nil {
			return err
		}
	}
	r.steps++
	r.current = nil
	r.noteProgress()
	return r.outputs.detach()
}

// leaveStep runs when the loop comes back for a batch or gives up, so also after a step has failed.
func (r *run) leaveStep() error {
	r.gate.shut(errOutsideLoop)
	return r.outputs.detach()
}
