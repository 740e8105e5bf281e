package main

import (
	"context"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/pipeline"
	"github.com/goc10d/goc10d/tensor"
)

// A stage is this rank's layers, whose weights the model lends one layer at a time.
type stage struct {
	layers []layer
	units  []fsdp.Unit
	model  *fsdp.Model
	// If the model does not know the replicas, backward can average over them as 8-bit integers.
	int8Replicas *c10d.Group

	data  []microbatch
	taped map[int]tape // by slot
	// The last stage calls output with its probabilities, which it may turn into their gradient.
	output func(b microbatch, probabilities matrix)
}

// A tape is what a microbatch's forward pass keeps for the backward pass.
type tape struct {
	backs []backward
	y     matrix
}

func (s *stage) forward(ctx context.Context, p pipeline.Pass) error {
	b, kept := s.data[p.Microbatch], tape{make([]backward, len(s.layers)), matrices(p.In)[0]}
	for i, l := range s.layers {
		if err := s.model.Forward(ctx, i, func(values []tensor.Tensor) error {
			kept.y, kept.backs[i] = l(matrices(values...), b, kept.y)
			return nil
		}); err != nil {
			return err
		}
		if err := s.sumParts(ctx, i, kept.y); err != nil {
			return err
		}
	}
	if s.taped[p.Slot] = kept; p.Out.Len() == 0 {
		s.output(b, kept.y)
	}
	copy(matrices(p.Out)[0].Data, kept.y.Data)
	return nil
}

func (s *stage) backward(ctx context.Context, p pipeline.Pass) error {
	kept, grad := s.taped[p.Slot], matrices(p.OutGrad)[0]
	if p.OutGrad.Len() == 0 {
		grad = kept.y
	}
	for i, back := range slices.Backward(kept.backs) {
		if err := s.model.Backward(ctx, i, func(values, grads []tensor.Tensor) error {
			dw := matrices(grads...)
			grad = back(matrices(values...), dw, grad)
			for i := 0; i < len(grads) && grads[i].DType() == tensor.BFloat16; i++ {
				_ = tensor.Convert(grads[i], tensor.Of(dw[i].Data)) // They have one length.
			}
			return s.averageAsInt8(ctx, grads)
		}); err != nil {
			return err
		}
		if err := s.sumParts(ctx, i, grad); err != nil {
			return err
		}
	}
	copy(matrices(p.InGrad)[0].Data, grad.Data)
	return nil
}

// sumParts completes the output of a layer, or the gradient of its input, if each rank has only a part of its
// weights. The sum has the same bits on all those ranks, so the layers that each has whole stay equal too.
func (s *stage) sumParts(ctx context.Context, layer int, term matrix) error {
	parts := s.units[layer].Params[0].Placement.Group
	if parts == nil {
		return nil
	}
	return parts.AllReduce(ctx, tensor.Of(term.Data), c10d.Sum)
}

// declare describes the stage for microbatches of so many sequences.
func (s *stage) declare(j job, sequences int) pipeline.Stage {
	return pipeline.Stage{DType: tensor.Float32, Shape: []int{sequences * j.length, j.width}, Forward: s.forward, Backward: s.backward}
}
