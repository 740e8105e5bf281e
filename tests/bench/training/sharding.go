package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/c10d/pipeline"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/testing/turns"
	"github.com/goc10d/goc10d/tensor"
)

var adamW = optim.AdamW{LR: 1e-3, WeightDecay: 0.01}

// As in ../peers/torch_fsdp_bench.py, a forward pass reads each weight once and a backward pass writes each gradient.
func forwardPass(values []tensor.Tensor) (err error) {
	for i := 0; i < len(values) && err == nil; i++ {
		_, err = tensorutil.SumOfSquares(values[i])
	}
	return err
}

var halves = map[tensor.DType]tensor.Tensor{
	tensor.Float32:  tensor.Of(slices.Repeat([]float32{0.5}, patternLen)),
	tensor.BFloat16: tensor.Of(slices.Repeat([]tensor.BF16{tensor.BF16From(0.5)}, patternLen)),
}

const patternLen = 4096

func bytesOf(t tensor.Tensor) []byte { return unsafe.Slice((*byte)(t.UnsafePointer()), t.Bytes()) }

func backwardPass(_, grads []tensor.Tensor) error {
	for _, t := range grads {
		for grad, pattern := bytesOf(t), bytesOf(halves[t.DType()]); len(grad) > 0; {
			grad = grad[copy(grad, pattern):]
		}
	}
	return nil
}

// models have the lengths of those in the peer.
var models = map[string][]int{"large": lengths, "small": slices.Repeat([]int{4096, 64}, 1000)}

// newStep returns a whole AdamW step under "ddp", "wrap" or "new", the last in so many units. With "_mixed" after
// the way, the passes have bfloat16.
func newStep(ctx context.Context, g *c10d.Group, way string, lengths []int, units int) (func() error, error) {
	dtype, cfg := tensor.Float32, fsdp.Config{}
	way, isMixed := strings.CutSuffix(way, "_mixed")
	if isMixed {
		dtype, cfg.Compute = tensor.BFloat16, tensor.BFloat16
	}
	if way == "new" {
		return newShardedStep(ctx, g, lengths, units, cfg)
	}
	var values, grads []tensor.Tensor
	var module ddp.Module
	for i, length := range lengths {
		value, valueErr := tensor.New(tensor.CPU, dtype, length)
		grad, err := tensor.New(tensor.CPU, dtype, length)
		if err := cmp.Or(valueErr, err); err != nil {
			return nil, err
		}
		values, grads = append(values, value), append(grads, grad)
		module.Params = append(module.Params, ddp.Param{Name: fmt.Sprint(i), Value: value, Grad: grad})
	}
	if way == "wrap" {
		m, err := fsdp.Wrap(ctx, g, module, adamW, fsdp.Config{})
		return func() error { return cmp.Or(forwardPass(values), backwardPass(values, grads), m.Step(ctx)) }, err
	}
	d, ddpErr := ddp.New(ctx, g, module, ddp.Config{})
	o, err := optim.New(module.Params, adamW)
	return func() error {
		return cmp.Or(forwardPass(values), backwardPass(values, grads), d.Sync(ctx), o.Step(ctx))
	}, cmp.Or(ddpErr, err)
}

func newShardedStep(ctx context.Context, g *c10d.Group, lengths []int, count int, cfg fsdp.Config) (func() error, error) {
	units := make([]fsdp.Unit, count)
	for i, length := range lengths {
		u := &units[i*count/len(lengths)]
		u.Params = append(u.Params, fsdp.Param{Name: fmt.Sprint(i), DType: tensor.Float32, Shape: []int{length}})
	}
	m, err := fsdp.New(ctx, g, units, adamW, cfg)
	return func() (err error) {
		for i := range count {
			err = cmp.Or(err, m.Forward(ctx, i, forwardPass))
		}
		for i := range count {
			err = cmp.Or(err, m.Backward(ctx, count-1-i, backwardPass))
		}
		return cmp.Or(err, m.Step(ctx))
	}, err
}

func float32Bytes(lengths []int) (bytes int) {
	for _, length := range lengths {
		bytes += length * tensor.Float32.Size()
	}
	return bytes
}

func timeSharding(ctx context.Context, g *c10d.Group, lengths []int) error {
	const peersUnits = 8
	var cases []turns.Case
	for _, way := range []string{"ddp", "wrap", "new", "wrap_mixed", "new_mixed"} {
		step, err := newStep(ctx, g, way, lengths, peersUnits)
		if err != nil {
			return err
		}
		cases = append(cases, turns.Case{Name: way + "_step", Bytes: float32Bytes(lengths), Calls: 1, Run: step})
	}
	return turns.Time(ctx, g, cases...)
}

func timePipeline(ctx context.Context, g *c10d.Group) error {
	const microbatches, activationLen = 8, 100_003
	// Like the peer's, each pass writes one activation.
	zeros := tensor.Of(make([]float32, activationLen))
	pass := func(_ context.Context, p pipeline.Pass) error {
		return tensor.Copy(cmp.Or(p.InGrad, p.Out, p.In), zeros)
	}
	p, err := pipeline.New(ctx, g, pipeline.Stage{DType: tensor.Float32, Shape: []int{activationLen}, Forward: pass, Backward: pass},
		pipeline.Config{Schedule: pipeline.OneFOneB, Microbatches: microbatches})
	if err != nil {
		return err
	}
	return turns.Time(ctx, g, turns.Case{Name: "pipeline_step", Bytes: zeros.Bytes(), Calls: 5, Run: func() error { return p.Step(ctx) }})
}

func measureShardingMemory(ctx context.Context, g *c10d.Group, way string, units, scale int) error {
	scaled := slices.Clone(lengths)
	for i := range scaled {
		scaled[i] *= scale
	}
	return reportGrowth(ctx, g, float32Bytes(scaled), func() error {
		step, err := newStep(ctx, g, way, scaled, units)
		for i := 0; i < 10 && err == nil; i++ {
			err = step()
		}
		return err
	})
}
