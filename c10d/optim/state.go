package optim

import (
	"fmt"

	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

const (
	stepSuffix   = ".step"
	masterSuffix = ".master"
)

func (p *param) hasMaster() bool { return p.value.DType().Size() == 2 }

// stateSuffixes returns what follows the parameter's name for each tensor of its state.
func (p *param) stateSuffixes() (suffixes []string) {
	if p.hasMaster() {
		suffixes = append(suffixes, masterSuffix)
	}
	for _, moment := range p.rule.moments() {
		suffixes = append(suffixes, "."+moment)
	}
	return suffixes
}

// allocateState leaves the master zero too. It adopts the value in the first step, by when a wrapper may have broadcast another.
func (p *param) allocateState() error {
	dtype := p.value.DType()
	if p.hasMaster() {
		dtype = tensor.Float32
	}
	for range p.stateSuffixes() {
		t, err := tensor.New(p.value.Device(), dtype, p.value.Shape()...)
		if err != nil {
			return fmt.Errorf("the state of %q: %w", p.name, err)
		}
		p.state = append(p.state, t)
	}
	return nil
}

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
		for i, suffix := range p.stateSuffixes() {
			shape, offset := module.Locate(p.placement, p.value.Shape())
			shards[p.name+suffix] = checkpoint.Shard{Tensor: p.state[i], Shape: shape, Offset: offset}
		}
		if p.rule.countsSteps() {
			addScalar(p.name+stepSuffix, tensor.Of(p.step))
		}
		addScalar(p.name+module.RateSuffix, tensor.Of(p.rate))
	}
	return shards
}
