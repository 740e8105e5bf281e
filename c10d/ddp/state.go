package ddp

import (
	"cmp"

	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// State returns the parameters and buffers by name, for [checkpoint.Save] and [checkpoint.Load]. Add the
// optimiser's tensors to the map to save them too. Save refuses parameters that differ between ranks, and
// stores the buffers of rank 0.
//
// It fails if two have one name, or if a parameter is a part, since a checkpoint would then lose data.
func (m Module) State() (map[string]tensor.Tensor, error) {
	shards, err := m.Shards()
	if err != nil {
		return nil, err
	}
	state := map[string]tensor.Tensor{}
	for name, s := range shards {
		state[name] = s.Tensor
	}
	for _, p := range m.Params {
		if module.GroupOf(p.Placement) != nil {
			return nil, invalid("parameter %q is only a part, which checkpoint.Save would take for the whole: use Shards and checkpoint.SaveSharded", p.Name)
		} else if tensorutil.IsSet(p.Value) {
			state[p.Name] = tensor.Tensor(raw.Tensor(p.Value).AsReplica())
		}
	}
	return state, nil
}

// Shards is like [Module.State], for [checkpoint.SaveSharded] and [checkpoint.LoadSharded]. A parameter
// with a Placement is a box of the whole tensor, and buffers are marked MayDiffer.
func (m Module) Shards() (map[string]checkpoint.Shard, error) {
	lists, shards := module.Of(m.Params, m.Buffers), map[string]checkpoint.Shard{}
	if err := cmp.Or(lists.CheckNames(), lists.CheckPlacements(module.CheckPlacement)); err != nil {
		return nil, invalid("%w", err)
	}
	for _, p := range m.Params {
		if tensorutil.IsSet(p.Value) { // an ignored one needs no value
			shape, offset := module.Locate(p.Placement, p.Value.Shape())
			shards[p.Name] = checkpoint.Shard{Tensor: p.Value, Shape: shape, Offset: offset}
		}
	}
	for _, b := range m.Buffers {
		if tensorutil.IsSet(b.Value) {
			shards[b.Name] = checkpoint.Shard{Tensor: b.Value, MayDiffer: true}
		}
	}
	return shards, nil
}
