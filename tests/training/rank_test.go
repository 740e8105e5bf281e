//go:build cgo

package training

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

// A run trains some steps on one layout, from a checkpoint unless it starts at step 0, and saves.
type run struct {
	model
	layout
	mistake  mistake
	from, to int
	dir      string
}

// A part is what a rank has of one layer.
type part struct {
	weight
	layer     int
	size      [2]int
	indices   []int // of its elements in the whole
	rows      []int
	placement mesh.Placement
}

// A rank is one rank of a run.
type rank struct {
	run
	groups
	world *c10d.Group
	parts []part

	module    ddp.Module // unless the way is New
	ddp       *ddp.DDP
	optimizer *optim.Optimizer
	sharded   *fsdp.Model
}

// train returns the norm of each step.
func (r run) train(ctx context.Context, g *c10d.Group) (norms []float64, err error) {
	x := &rank{run: r, world: g}
	if x.groups, err = r.form(ctx, g); err != nil {
		return nil, err
	}
	x.cutLayers()
	if err := x.start(ctx); err != nil {
		return nil, err
	}
	state, err := x.state()
	if err == nil && r.from > 0 {
		_, err = checkpoint.LoadSharded(ctx, g, r.dir, state)
	}
	for step := r.from; step < r.to && err == nil; step++ {
		var stats optim.Stats
		stats, err = x.step(ctx, step)
		norms = append(norms, stats.GradNorm)
	}
	if err != nil {
		return nil, err
	}
	return norms, checkpoint.SaveSharded(ctx, g, r.dir, state, nil)
}

func (x *rank) cutLayers() {
	each := len(x.layers) / x.Stages
	for layer := x.stages.Rank() * each; layer < (x.stages.Rank()+1)*each; layer++ {
		p := part{weight: x.layers[layer], layer: layer, size: x.layers[layer].shape}
		var offset [2]int
		if p.dim >= 0 {
			p.placement = mesh.Placement{Group: x.divider, Dim: p.dim, Length: p.shape[p.dim]}
			offset[p.dim], p.size[p.dim] = mesh.Chunk(p.shape[p.dim], x.divider.Size(), x.divider.Rank())
		}
		for i := range p.size[0] * p.size[1] {
			p.indices = append(p.indices, (offset[0]+i/p.size[1])*p.shape[1]+offset[1]+i%p.size[1])
		}
		p.rows = x.rows(p.dim >= 0)
		if x.plantInPart(&p) {
			x.parts = append(x.parts, p)
		}
	}
}

func floats(t tensor.Tensor) []float64 {
	data, err := tensor.Data[float64](t)
	if err != nil {
		panic(err)
	}
	return data
}

// fill gives the right first values only to the ranks from which the others should get theirs.
func (x *rank) fill(p part, value tensor.Tensor) {
	isSource := x.from == 0 && (p.name != tiedName || x.stages.Rank() == 0)
	// A stage without a placement does not tell the library of the divider.
	hasParts := slices.ContainsFunc(x.parts, func(p part) bool { return p.placement.Group != nil })
	if p.dim < 0 {
		isSource = isSource && x.data.Rank() == 0 && (x.divider.Rank() == 0 || !hasParts)
	} else {
		isSource = isSource && slices.Contains(p.rows, 0)
	}
	for i, index := range p.indices {
		if floats(value)[i] = p.initial(index); !isSource {
			floats(value)[i] = float64(100 + x.world.Rank())
		}
	}
}

// forLibrary returns nil for the zero rule.
func (r rule) forLibrary() optim.Rule {
	switch rate := firstRate * r.scale; r.algorithm {
	case "SGD":
		return optim.SGD{LR: rate, Momentum: momentum, WeightDecay: decay}
	case "AdamW":
		return optim.AdamW{LR: rate, Beta1: beta1, Beta2: beta2, Eps: eps, WeightDecay: decay}
	case "RMSprop":
		return optim.Elementwise{LR: rate, WeightDecay: decay, State: []string{"square_avg"}, Update: func(e optim.Elements) {
			for i, g := range e.Grad {
				e.State[0][i] += (1 - beta1) * (g*g - e.State[0][i])
				e.Value[i] -= e.LR * g / (math.Sqrt(e.State[0][i]) + eps)
			}
		}}
	}
	return nil
}

func (x *rank) start(ctx context.Context) (err error) {
	rule := x.rule.forLibrary()
	cfg := fsdp.Config{NoDecay: x.noDecay, RuleFor: x.ownRule, MaxNorm: x.maxNorm, Stages: x.stages, Replicas: x.replicas}
	if x.isTied && x.Stages > 1 {
		cfg.Tied = []string{tiedName}
	}
	if x.Way == shardtest.New {
		x.sharded, err = fsdp.New(ctx, x.shards, x.units(), rule, cfg)
		return err
	}
	for _, p := range x.parts {
		if x.find(p.name) < 0 {
			value, valueErr := tensor.New(tensor.CPU, tensor.Float64, p.size[:]...)
			grad, gradErr := tensor.New(tensor.CPU, tensor.Float64, p.size[:]...)
			err = cmp.Or(err, valueErr, gradErr)
			x.fill(p, value)
			x.module.Params = append(x.module.Params, ddp.Param{Name: p.name, Value: value, Grad: grad, Placement: p.placement})
		}
	}
	switch {
	case err != nil:
	case x.Way == shardtest.Wrap:
		x.sharded, err = fsdp.Wrap(ctx, x.shards, x.module, rule, cfg)
	default:
		if x.ddp, err = ddp.New(ctx, x.data, x.module, ddp.Config{BucketBytes: 100}); err == nil {
			x.optimizer, err = optim.NewWithConfig(ctx, x.module.Params, rule,
				optim.Config{NoDecay: cfg.NoDecay, RuleFor: cfg.RuleFor, MaxNorm: cfg.MaxNorm, Stages: cfg.Stages, Tied: cfg.Tied})
		}
	}
	return err
}

func (x *rank) find(name string) int {
	return slices.IndexFunc(x.module.Params, func(p ddp.Param) bool { return p.Name == name })
}

func (x *rank) units() (units []fsdp.Unit) {
	for _, p := range x.parts {
		units = append(units, fsdp.Unit{
			Params: []fsdp.Param{{Name: p.name, DType: tensor.Float64, Shape: p.size[:], Placement: p.placement}},
			Init:   func(values []tensor.Tensor) error { x.fill(p, values[0]); return nil },
		})
	}
	return units
}

func (x *rank) state() (map[string]checkpoint.Shard, error) {
	if x.sharded != nil {
		return x.sharded.State(), nil
	}
	state, moduleErr := x.module.Shards()
	moments, err := x.optimizer.Shards()
	if err = errors.Join(moduleErr, err); err == nil {
		maps.Copy(state, moments)
	}
	return state, err
}

// addGradient adds that of one of so many microbatches.
func (p part) addGradient(step, microbatch, microbatches int, value, grad tensor.Tensor) {
	for i, index := range p.indices {
		for at := microbatch; at < len(p.rows); at += microbatches {
			floats(grad)[i] += gradient(p.layer, step, p.rows[at], index, floats(value)[i]) / float64(len(p.rows))
		}
	}
}

// backward makes the passes of the microbatches in a range.
func (x *rank) backward(ctx context.Context, step, from, to int) (err error) {
	for microbatch := from; microbatch < to; microbatch++ {
		for unit, p := range slices.Backward(x.parts) {
			if x.Way != shardtest.New {
				given := x.module.Params[x.find(p.name)]
				p.addGradient(step, microbatch, x.Microbatches, given.Value, given.Grad)
			} else if err == nil {
				err = x.sharded.Backward(ctx, unit, func(values, grads []tensor.Tensor) error {
					p.addGradient(step, microbatch, x.Microbatches, values[0], grads[0])
					return nil
				})
			}
		}
	}
	return err
}

func (x *rank) step(ctx context.Context, step int) (_ optim.Stats, err error) {
	var updater interface {
		SetLR(float64) error
		Step(context.Context) error
		Stats() optim.Stats
	} = x.sharded
	if x.sharded == nil {
		updater = x.optimizer
	}
	if rate, ok := x.rateBefore(step); ok {
		err = updater.SetLR(rate)
	}
	for _, p := range x.module.Params {
		clear(floats(p.Grad))
	}
	unsynced := 0
	if x.sharded != nil && err == nil {
		unsynced = x.InNoSync
		err = x.sharded.NoSync(func() error { return x.backward(ctx, step, 0, unsynced) })
	}
	if err == nil {
		err = x.backward(ctx, step, unsynced, x.Microbatches)
	}
	for i := len(x.module.Params) - 1; x.ddp != nil && i >= 0; i-- {
		err = cmp.Or(err, x.ddp.Ready(i))
	}
	if err == nil && x.ddp != nil {
		err = x.ddp.Sync(ctx)
	}
	if err == nil {
		err = updater.Step(ctx)
	}
	return updater.Stats(), err
}
