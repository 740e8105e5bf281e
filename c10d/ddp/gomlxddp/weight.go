package gomlxddp

import (
	"slices"
	"strings"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/initializer"
)

// weightName is the variable by which the trainer's graph multiplies its gradients: the rank's fraction of the rows.
const weightName = "/weight"

// weights gives each step's gradients the weight that this rank's loss has in the batch's.
//
// That is the fraction of the rows, unless the loss divides by a count. Then it is known only after the step,
// and the gradients are corrected. GoMLX accumulates gradients without weights, so its sums are weighted and
// set aside before a step that may have another weight.
type weights struct {
	byRows float64 // the value of the variable
	last   float64 // the last step's weight, which is that of all in GoMLX's sums
	vary   bool    // whether the loss of any graph divides by a count
	isNew  bool    // whether GoMLX's sums have grown since they were set aside

	sums       []*model.Variable // GoMLX's, for this trainer
	mover      *model.Exec
	correctors map[*update]*model.Exec
}

// setWeight prepares for a step in which this rank has the given fraction of the rows.
func (r *run) setWeight(byRows float64) error {
	w := &r.weights
	if byRows != w.byRows {
		w.byRows = byRows
		v := r.store.VariableWithValue(r.scratch+weightName, r.scalar(0)).SetTrainable(false)
		if err := v.SetValue(r.scalar(byRows)); err != nil {
			return err
		}
	}
	if !w.isNew || len(w.sums) == 0 || !w.vary && byRows == w.last {
		return nil
	}
	w.isNew = false
	if w.mover == nil {
		w.close() // The correctors know only what had been set aside.
		w.mover = r.newWeigher(r.setAside)
	}
	_, err := w.mover.Call(r.scalar(w.last))
	return err
}

// noteGraph takes account of a new graph of the trainer, before it runs.
func (r *run) noteGraph(g *graph.Graph) error {
	w := &r.weights
	// The graph may be the first whose loss divides by a count.
	if err := r.setWeight(w.byRows); err != nil {
		return err
	}
	for sum := range r.store.Scope(accumulatorScope).IterVariables() {
		if sum.InUseByGraph(g) && !slices.Contains(w.sums, sum) {
			w.sums = append(w.sums, sum)
			w.close()
		}
	}
	return nil
}

func (r *run) asidePath(param string) string { return r.scratch + "/aside" + param }

func (r *run) setAside(weight *graph.Node) {
	for _, sum := range r.weights.sums {
		path := r.asidePath(strings.TrimPrefix(sum.Path(), accumulatorScope))
		aside := r.store.VariableWithShape(path, sum.Shape(), initializer.Zero).SetTrainable(false)
		aside.SetNodeValue(graph.Add(aside.NodeValue(weight), weighted(sum.NodeValue(weight), weight)))
		sum.SetNodeValue(graph.Zeros(weight.Graph(), sum.Shape()))
	}
}

// correctGradients gives the gradients of an update the last step's weight, and adds what has been set aside.
func (r *run) correctGradients(u *update) error {
	w := &r.weights
	hasAside := func(v *model.Variable) bool { return r.store.GetVariable(r.asidePath(v.Path())) != nil }
	if w.last == w.byRows && (len(w.sums) == 0 || !slices.ContainsFunc(u.params, hasAside)) {
		return nil
	}
	if w.correctors == nil {
		w.correctors = map[*update]*model.Exec{}
	}
	if w.correctors[u] == nil {
		w.correctors[u] = r.newWeigher(func(factor *graph.Node) {
			for _, flat := range u.flats {
				flat.SetNodeValue(weighted(flat.NodeValue(factor), factor))
			}
			if slices.ContainsFunc(u.params, hasAside) {
				r.addAside(u, factor)
			}
		})
	}
	_, err := w.correctors[u].Call(r.scalar(w.last / w.byRows))
	return err
}

func (r *run) addAside(u *update, factor *graph.Node) {
	g := factor.Graph()
	parts := make([]*graph.Node, len(u.params))
	for i, v := range u.params {
		parts[i] = graph.Zeros(g, v.Shape())
		if aside := r.store.GetVariable(r.asidePath(v.Path())); aside != nil {
			parts[i] = aside.NodeValue(g)
			aside.SetNodeValue(graph.Zeros(g, v.Shape()))
		}
	}
	// The trainer's graph has done the same to its gradients.
	factor = graph.Scalar(g, factor.DType(), float64(r.group.Size())/float64(r.stepsPerUpdate))
	for i, flat := range flatten(parts) {
		u.flats[i].SetNodeValue(graph.Add(u.flats[i].NodeValue(g), scale(flat, factor)))
	}
}

// weighted is scale, but a weight of 0 also hides the NaNs of a rank that had nothing to count.
func weighted(x, weight *graph.Node) *graph.Node {
	return graph.Where(graph.IsZero(weight), graph.ZerosLike(x), scale(x, weight))
}

func (r *run) newWeigher(fn func(weight *graph.Node)) *model.Exec {
	return model.MustNewExec(r.trainer.Backend(), r.store, func(_ *model.Scope, weight *graph.Node) { fn(weight) })
}

// close frees the executors, which are made again when they are needed.
func (w *weights) close() {
	if w.mover != nil {
		w.mover.Finalize()
	}
	for _, exec := range w.correctors {
		exec.Finalize()
	}
	w.mover, w.correctors = nil, nil
}

// scalar returns x in the widest type that the backend has.
func (r *run) scalar(x float64) *tensors.Tensor {
	if r.trainer.Backend().Capabilities().DTypes[dtypes.Float64] {
		return tensors.FromScalar(x)
	}
	return tensors.FromScalar(float32(x))
}
