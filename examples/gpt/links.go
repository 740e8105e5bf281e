package main

import (
	"context"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

// This file is for replicas with slow links between them.

// newAverager averages this rank's shards with the same shards of the other replicas.
func (r *run) newAverager(ctx context.Context, replicas *c10d.Group) (*localsgd.Averager, error) {
	var shards ddp.Module
	state := r.model.State()
	for _, u := range r.units {
		for _, p := range u.Params {
			if !slices.ContainsFunc(shards.Params, func(q ddp.Param) bool { return q.Name == p.Name }) {
				shards.Params = append(shards.Params, ddp.Param{Name: p.Name, Value: state[p.Name].Tensor})
			}
		}
	}
	cfg := localsgd.Config{Every: r.every}
	if r.diloco {
		cfg.Outer = optim.SGD{LR: 0.7, Momentum: 0.9, Nesterov: true}
	}
	if r.compress {
		cfg.Hook = ddp.CompressInt8
	}
	return localsgd.New(ctx, replicas, shards, cfg)
}

// averageAsInt8 averages a layer's gradients over the replicas, if the stage is to do that.
func (s *stage) averageAsInt8(ctx context.Context, grads []tensor.Tensor) error {
	if s.int8Replicas == nil {
		return nil
	}
	for _, grad := range grads {
		if _, err := ddp.CompressInt8(ctx, s.int8Replicas, ddp.Bucket{Grads: grad, Divisor: s.int8Replicas.Size()}); err != nil {
			return err
		}
	}
	return nil
}
