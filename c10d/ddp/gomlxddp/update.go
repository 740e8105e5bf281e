package gomlxddp

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/tensor"
)

// updateIndexName is the output that says which of the trainer's graphs has run.
const updateIndexName = "/update"

// An update is the second half of one of the trainer's graphs. A graph cannot call the host, so the
// trainer's ends with the gradients, and this one applies them once they are averaged.
type update struct {
	backward  *graph.Graph
	params    []*model.Variable // sorted by path, as the order of a store depends on how it was loaded
	flats     []*model.Variable // the outputs that hold their gradients, as flatten lays them out
	lossDType dtypes.DType
	perStep   map[string]train.ModelGraphFn // by scope
	exec      *model.Exec
}

// deferUpdate ends the trainer's graph, and notes what that graph would have done next.
func (r *run) deferUpdate(scope *model.Scope, grads []*graph.Node, lossDType dtypes.DType) {
	if len(grads) == 0 {
		panic(invalid("the model uses no trainable variable"))
	}
	g := grads[0].Graph()
	u := &update{backward: g, lossDType: lossDType, perStep: map[string]train.ModelGraphFn{}}
	params := trainable(scope, g)
	u.params = slices.SortedFunc(slices.Values(params), byPath)
	// The weights add up to 1, and the average divides by the number of ranks.
	weight := graph.MulScalar(r.store.GetVariable(r.scratch+weightName).NodeValue(g), r.group.Size())
	for _, flat := range flatten(reorder(grads, params, u.params)) {
		// The graphs for all shapes of a batch share an output.
		name := fmt.Sprintf("/gradients/%v_%d", flat.DType(), flat.Shape().Size())
		u.flats = append(u.flats, r.outputs.set(r.store, r.scratch+name, scale(flat, weight)))
	}
	r.outputs.set(r.store, r.scratch+updateIndexName, graph.Const(g, int32(len(r.updates))))

	// These functions belong after the update, so the trainer must not find them.
	for p := range r.store.IterGraphParams(g) {
		if fn, ok := p.Value.(train.ModelGraphFn); ok && p.Key == train.TrainerPerStepUpdateGraphFnParamKey {
			u.perStep[p.Scope] = fn
		}
	}
	for path := range u.perStep {
		r.store.Scope(path).SetGraphParam(g, train.TrainerPerStepUpdateGraphFnParamKey, nil)
	}
	u.exec = model.MustNewExec(r.trainer.Backend(), r.store, func(scope *model.Scope, g *graph.Graph) {
		u.build(r.ddp, scope, g)
	})
	r.updates = append(r.updates, u)
}

// trainable lists the variables that GoMLX pairs, in this order, with a list of gradients.
func trainable(scope *model.Scope, g *graph.Graph) (params []*model.Variable) {
	for v := range scope.IterVariables() {
		if v.Trainable && v.InUseByGraph(g) {
			params = append(params, v)
		}
	}
	return params
}

// reorder takes nodes that belong to the variables in from, and returns them in the order of to.
func reorder(nodes []*graph.Node, from, to []*model.Variable) []*graph.Node {
	byVariable := make(map[*model.Variable]*graph.Node, len(from))
	for i, v := range from {
		byVariable[v] = nodes[i]
	}
	ordered := make([]*graph.Node, len(to))
	for i, v := range to {
		ordered[i] = byVariable[v]
	}
	return ordered
}

// scale multiplies x by a scalar, without rounding that to 16 bits.
func scale(x, factor *graph.Node) *graph.Node {
	dtype := x.DType()
	if dtype == dtypes.Float16 || dtype == dtypes.BFloat16 {
		dtype = dtypes.Float32
	}
	return graph.ConvertDType(graph.Mul(graph.ConvertDType(x, dtype), graph.ConvertDType(factor, dtype)), x.DType())
}

func (u *update) build(d *DDP, scope *model.Scope, g *graph.Graph) {
	scope.Store().SetTraining(g, true)
	if d.sharded != nil {
		optimizer.IncrementGlobalStep(g, dtypes.Int64) // The weights have been updated in place.
	} else {
		u.optimize(d, scope, g)
	}
	for _, path := range slices.Sorted(maps.Keys(u.perStep)) {
		u.callPerStep(scope.Store().Scope(path), g)
	}
	train.ExecPerStepUpdateGraphFn(g) // The optimiser may have added its own.
}

// optimize clips the averaged gradients, and hands them to the wrapped optimiser.
func (u *update) optimize(d *DDP, scope *model.Scope, g *graph.Graph) {
	for _, v := range u.params {
		v.NodeValue(g) // An optimiser updates only what its graph has read.
	}
	var flats []*graph.Node
	for _, v := range u.flats {
		flats = append(flats, v.NodeValue(g))
	}
	grads := unflatten(g, flats, shapesOf(u.params))
	if d.cfg.ClipNorm > 0 {
		factor := clipFactor(flats, d.cfg.ClipNorm)
		for i := range grads {
			grads[i] = scale(grads[i], factor)
		}
	}
	grads = reorder(grads, u.params, trainable(scope, g))
	d.inner.(train.OptimizeWithGradients).UpdateGraphWithGradients(scope, grads, u.lossDType)
}

// clipFactor follows PyTorch's clip_grad_norm_.
func clipFactor(grads []*graph.Node, limit float64) *graph.Node {
	dtype := dtypes.Float32 // Squares overflow the 16-bit types.
	if slices.ContainsFunc(grads, func(grad *graph.Node) bool { return grad.DType() == dtypes.Float64 }) {
		dtype = dtypes.Float64
	}
	g := grads[0].Graph()
	sum := graph.ScalarZero(g, dtype)
	for _, grad := range grads {
		if grad.DType().IsComplex() {
			grad = graph.Abs(grad)
		}
		sum = graph.Add(sum, graph.ReduceAllSum(graph.Square(graph.ConvertDType(grad, dtype))))
	}
	return graph.MinScalar(graph.Div(graph.Scalar(g, dtype, limit), graph.AddScalar(graph.Sqrt(sum), 1e-6)), 1)
}

// callPerStep calls a function from AddPerStepUpdateGraphFn. GoMLX would accept its setting a variable to
// a node of the trainer's graph, which is already compiled, and the variable would never change.
func (u *update) callPerStep(scope *model.Scope, g *graph.Graph) {
	nodes := func() map[*model.Variable]*graph.Node {
		nodes := map[*model.Variable]*graph.Node{}
		for v := range scope.Store().IterVariables() {
			if v.InUseByGraph(u.backward) {
				nodes[v] = v.NodeValue(u.backward)
			}
		}
		return nodes
	}
	before := nodes()
	err := catch(func() error {
		u.perStep[scope.Scope()](scope, g)
		if !maps.Equal(before, nodes()) {
			return errors.New("it sets a variable to a node of the model's graph")
		}
		return nil
	})
	if err != nil {
		panic(invalid("the function that AddPerStepUpdateGraphFn got for scope %q runs in a graph of its own, "+
			"where it can use variables but none of the model's nodes: %w", scope.Scope(), err))
	}
}

func (r *run) averageAndUpdate() error {
	index := r.store.GetVariable(r.scratch + updateIndexName)
	if index == nil {
		return invalid("step %d left no gradients to average: pass the DDP to train.NewTrainer as its optimiser", r.steps)
	}
	u := r.updates[tensors.ToScalar[int32](index.MustValue())]
	for _, v := range u.params {
		if !r.shared[v.Path()] {
			return invalid("the variable %q exists for only some shapes of a batch, so the ranks cannot agree on it: "+
				"create it before NewLoop", v.Path())
		}
	}
	if err := r.correctGradients(u); err != nil {
		return err
	}
	if err := r.broadcastVariables(r.buffers.variables); err != nil {
		return err
	}
	var stats ddp.Stats
	err := r.device.withViews(valuesOf(u.flats), func(buckets []tensor.Tensor) (err error) {
		if r.ddp.sharded != nil {
			return r.ddp.sharded.step(r, u, buckets)
		}
		stats, err = ddp.Average(r.ctx, r.group, buckets, withLengths(r.ddp.cfg.Hook, u.params))
		return err
	})
	if err != nil {
		return err
	}

	if err := r.reseed(allRanks); err != nil {
		return err
	}
	before := r.trainer.GlobalStep()
	if _, err := u.exec.Call(); err != nil {
		return err
	}
	r.buffers.commit()
	r.ddp.hasTrained, r.ddp.stats = true, stats
	if r.trainer.GlobalStep() != before+1 {
		return invalid("the optimiser %T must call optimizer.IncrementGlobalStep once, or a run cannot resume", r.ddp.inner)
	}
	return nil
}
