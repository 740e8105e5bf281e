package optim

import (
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/internal/module"
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// State returns the optimiser's own tensors, under names such as "weight.exp_avg", and the rate from
// [Optimizer.SetLR] as "weight.scheduled_lr". Save them with the parameters, and load into them, and
// training goes on bit for bit. [checkpoint.Save] refuses them if they differ between ranks, so for
// parameters with a Placement use [Optimizer.Shards].
func (o *Optimizer) State() map[string]tensor.Tensor {
	state := map[string]tensor.Tensor{}
	for name, s := range o.shards() {
		state[name] = tensor.Tensor(raw.Tensor(s.Tensor).AsReplica())
	}
	return state
}

// Shards is like [Optimizer.State], for [checkpoint.SaveSharded] and [checkpoint.LoadSharded]. The state
// of a parameter with a Placement is the same box of the whole.
func (o *Optimizer) Shards() (map[string]checkpoint.Shard, error) {
	switch {
	case o.closed:
		return nil, errClosed
	case o.cfg.Shards != nil && o.cfg.Shards.Size() > 1:
		return nil, invalid("Config.Shards does not say which part of a tensor a rank has: give the parameters a Placement in its place")
	}
	return o.shards(), nil
}

func (o *Optimizer) shards() map[string]checkpoint.Shard {
	shards := map[string]checkpoint.Shard{}
	addScalar := func(name string, element tensor.Tensor) {
		scalar, _ := element.Reshape() // one element is a scalar
		shards[name] = checkpoint.Shard{Tensor: scalar}
	}
	for _, p := range o.params {
		for i, moment := range o.rule.moments() {
			shape, offset := module.Locate(p.placement, p.value.Shape())
			shards[p.name+"."+moment] = checkpoint.Shard{Tensor: p.moments[i], Shape: shape, Offset: offset}
		}
		if o.rule.countsSteps() {
			addScalar(p.name+".step", tensor.Of(p.step))
		}
		addScalar(p.name+module.RateSuffix, tensor.Of(p.rate))
	}
	return shards
}
