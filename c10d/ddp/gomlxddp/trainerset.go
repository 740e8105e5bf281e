package gomlxddp

import (
	"fmt"
	"runtime"
	"sync"
	"weak"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"

	"github.com/goc10d/goc10d/c10d"
)

// othersScope has a variable for each trainer of a set, which counts the updates of the others. The global
// step counts those of all, so the difference is the trainer's place in its own data, also in a checkpoint.
const othersScope = ownScope + "/others"

// A trainerSet is the trainers that take turns on one store, as in a GAN. They are those that got their first loop
// before any of them made an update, and each is known by its place in that order.
type trainerSet struct {
	group      weak.Pointer[c10d.Group] // on which a member last got a loop
	size       int
	hasTrained bool
	isReplaced bool // whether a later trainer has taken over the store
}

// trainerSets holds each store's latest trainerSet, by a weak pointer. The store itself would put it into checkpoints.
var trainerSets sync.Map

// join makes d a member of the store's trainerSet, or of a new one if it is too late for that.
func (d *DDP) join(store *model.Store, g *c10d.Group) {
	key := weak.Make(store)
	entry, known := trainerSets.Load(key)
	if !known {
		runtime.AddCleanup(store, func(key weak.Pointer[model.Store]) { trainerSets.Delete(key) }, key)
	}
	t, _ := entry.(*trainerSet)
	switch {
	case t != nil && t == d.trainerSet:
		t.group = weak.Make(g) // The last group may have ended before the other members had joined.
		return
	case t == nil || t.hasTrained || t.group != weak.Make(g):
		if t != nil {
			t.isReplaced = true
		}
		t = &trainerSet{group: weak.Make(g)}
		trainerSets.Store(key, t)
	}
	d.trainerSet, d.place = t, t.size
	t.size++
}

func othersPath(place int) string { return fmt.Sprintf("%s/%d", othersScope, place) }

func (r *run) updatesOfOthers(place int) int64 {
	v := r.store.GetVariable(othersPath(place))
	if v == nil {
		return 0
	}
	return tensors.ToScalar[int64](v.MustValue())
}

// ownUpdates returns the global step without the updates of the store's other trainers.
func (r *run) ownUpdates() int { return int(r.trainer.GlobalStep() - r.updatesOfOthers(r.ddp.place)) }

// countForOthers counts an update of this trainer for the others.
func (r *run) countForOthers() error {
	r.ddp.trainerSet.hasTrained = true
	for place := range r.ddp.trainerSet.size {
		if place == r.ddp.place {
			continue
		}
		count := tensors.FromScalar(r.updatesOfOthers(place) + 1)
		if err := r.store.VariableWithValue(othersPath(place), int64(0)).SetTrainable(false).SetValue(count); err != nil {
			return err
		}
	}
	return nil
}

// clearStore drops what steps have left behind, but not what the graphs of the store's other trainers use.
func (r *run) clearStore(earlier *run) error {
	scopes := []string{scratchScope, accumulatorScope}
	if r.ddp.trainerSet.size > 1 {
		scopes = []string{r.scratch}
		if earlier != nil {
			for _, sum := range earlier.weights.sums {
				if err := r.store.DeleteVariable(sum.Path()); err != nil {
					return err
				}
			}
		}
	}
	if r.trainer.GlobalStep() == 0 { // as after optimizer.DeleteGlobalStep
		scopes = append(scopes, othersScope)
	}
	for _, scope := range scopes {
		if err := r.store.DeleteVariablesInScope(scope); err != nil {
			return err
		}
	}
	return nil
}
