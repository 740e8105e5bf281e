package localsgd

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

const outerSuffix = ".outer"

// State returns the averager's own tensors, which are equal on all ranks: the outer parameters, such as
// "weight.outer", the outer rule's state, and the counts "localsgd.rounds" and "localsgd.steps".
//
// At the end of a round, [checkpoint.Save] can store them with the module's, for any number of ranks to go on
// from. That leaves out the ranks' own optimisers, which [Averager.Shards] includes.
func (a *Averager) State() map[string]tensor.Tensor {
	if a.closed {
		return map[string]tensor.Tensor{}
	}
	state := a.optimizer.State()
	add := func(name string, t tensor.Tensor) { state[name] = tensor.Tensor(raw.Tensor(t).AsReplica()) }
	for _, p := range a.params {
		add(p.name+outerSuffix, p.outer)
	}
	for name, count := range map[string][]int64{"localsgd.rounds": a.rounds[:], "localsgd.steps": a.steps[:]} {
		scalar, _ := tensor.Of(count).Reshape() // one element is a scalar
		add(name, scalar)
	}
	return state
}

// Shards returns all that decides the next step, for [checkpoint.SaveSharded] and [checkpoint.LoadSharded]:
// State, this rank's parameters and buffers, and inner. With it the same number of ranks resumes bit for bit,
// even in the middle of a round.
//
// inner is the rest of what is this replica's own, such as its optimiser's Shards, and may be nil. If it also has
// a parameter's name, as an fsdp model's State has, that entry says which box of the whole the parameter is.
// Rank 0's entries keep their names, and those of rank 1 start with "replica1.", and so on.
func (a *Averager) Shards(inner map[string]checkpoint.Shard) (map[string]checkpoint.Shard, error) {
	if err := a.checkStarted(); err != nil {
		return nil, err
	}
	own, err := a.module.Shards()
	if err != nil {
		return nil, err
	}
	for name, s := range own {
		if other, listed := inner[name]; listed && (!other.Tensor.Aliases(s.Tensor) || !slices.Equal(other.Tensor.Shape(), s.Tensor.Shape())) {
			return nil, invalid("the module and the inner state have different tensors under the name %q", name)
		}
	}
	maps.Copy(own, inner)

	shards := map[string]checkpoint.Shard{}
	for name, t := range a.State() {
		s := checkpoint.Shard{Tensor: t}
		if len(t.Shape()) > 0 { // It is cut as its parameter is.
			p := own[name[:strings.LastIndex(name, outerSuffix)]]
			s.Shape, s.Offset = p.Shape, p.Offset
		}
		shards[name] = s
	}
	prefix := ""
	if rank := a.group.Rank(); rank > 0 {
		prefix = fmt.Sprintf("replica%d.", rank)
	}
	for name, s := range own {
		if _, taken := shards[name]; taken {
			return nil, invalid("the inner state has %q, which is the averager's own: leave it out", name)
		}
		shards[prefix+name] = s
	}
	return shards, nil
}
