package fsdp

import (
	"strings"

	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// State returns this rank's part of the parameters, the buffers and the optimiser's state, for
// [checkpoint.SaveSharded] and [checkpoint.LoadSharded]. The names and whole shapes are the same under [Wrap],
// [New] and DDP with package optim, so each can resume from the others on any number of ranks.
//
// The tensors are the model's own, and stay valid until Close. The next pass sees whatever is loaded into them.
func (m *Model) State() map[string]checkpoint.Shard {
	if m.closed {
		return map[string]checkpoint.Shard{}
	}
	state := m.mode.state()
	for name, t := range m.optimizer.State() {
		if dot := strings.LastIndexByte(name, '.'); len(t.Shape()) > 0 {
			m.byName[name[:dot]].addShard(state, name, t)
		} else {
			state[name] = checkpoint.Shard{Tensor: t} // a count of steps or a rate, which every rank has
		}
	}
	return state
}

func (w *wrapper) state() map[string]checkpoint.Shard {
	var given ddp.Module
	for _, p := range w.module.Params {
		given.Params = append(given.Params, p)
	}
	for _, b := range w.module.Buffers {
		given.Buffers = append(given.Buffers, b)
	}
	state, _ := given.Shards() // Wrap has checked the module
	return state
}

func (s *sharder) state() map[string]checkpoint.Shard {
	s.drain()
	s.outdated.Store(true)
	state := map[string]checkpoint.Shard{}
	for _, p := range s.params {
		p.addShard(state, p.name, tensor.Tensor(raw.Tensor(p.value).Watch(&s.outdated)))
	}
	return state
}

// addShard takes a tensor that is cut as p is. Only its owner has a scalar.
func (p *param) addShard(state map[string]checkpoint.Shard, name string, rows tensor.Tensor) {
	if len(p.shape) > 0 {
		shape, offset := module.Locate(p.placement, p.shape)
		first, _ := mesh.Chunk(p.rows(), p.shards.Size(), p.shards.Rank())
		offset[0] += first
		state[name] = checkpoint.Shard{Tensor: rows, Shape: shape, Offset: offset}
	} else if scalar, err := rows.Reshape(); err == nil {
		state[name] = checkpoint.Shard{Tensor: scalar}
	}
}
