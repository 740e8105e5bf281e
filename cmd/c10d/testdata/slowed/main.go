// Slowed trains until it is stopped, in the way that its first argument names. The second is the
// world rank that computes four times as long as the others, or -1. It computes by sleeping.
// After a few steps every rank writes its flight records and prints its process ID.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/c10d/pipeline"
	"github.com/goc10d/goc10d/tensor"
)

const (
	layers = 4
	short  = 16      // elements of a send that runs ahead of its receive
	long   = 1 << 16 // and of one that stays pending
)

const (
	passTime = 10 * time.Millisecond

	// The first records must be long enough to show a straggler, or naming nobody would prove nothing.
	leastSteps, leastTime = 3, time.Second
)

var slowness time.Duration = 1

func compute() { time.Sleep(slowness * passTime) }

type step func(context.Context) error

func main() { launch.Main(4, train) }

func train(ctx context.Context, g *c10d.Group) (err error) {
	if os.Args[2] == strconv.Itoa(g.Rank()) {
		slowness = 4
	}
	var next step
	switch os.Args[1] {
	case "ddp":
		next, err = replicated(ctx, g, compute)
	case "ddp-late":
		next, err = lateForEachBucket(ctx, g)
	case "fsdp":
		next, err = sharded(ctx, g)
	case "1f1b":
		next, err = staged(ctx, g, pipeline.OneFOneB, long)
	case "gpipe":
		next, err = staged(ctx, g, pipeline.GPipe, short)
	case "mesh":
		next, err = stagedAndReplicated(ctx, g)
	default:
		err = fmt.Errorf("unknown training %q", os.Args[1])
	}
	for i, start, dumped := 0, time.Now(), false; err == nil; i++ {
		if !dumped && i >= leastSteps && time.Since(start) >= leastTime {
			dumped, err = true, g.DumpTrace()
			fmt.Println("pid", os.Getpid())
		}
		err = errors.Join(err, next(ctx))
	}
	return err
}

func floats(n int) tensor.Tensor { return tensor.Of(make([]float32, n)) }

func wrap(ctx context.Context, g *c10d.Group, layers int) (*ddp.DDP, error) {
	var module ddp.Module
	for i := range layers {
		module.Params = append(module.Params, ddp.Param{Name: strconv.Itoa(i), Value: floats(short), Grad: floats(short)})
	}
	return ddp.New(ctx, g, module, ddp.Config{BucketBytes: 1})
}

// backward overlaps each layer's bucket with the next layer.
func backward(ctx context.Context, d *ddp.DDP, layers int, compute func()) error {
	for i := layers - 1; i >= 0; i-- {
		compute()
		if err := d.Ready(i); err != nil {
			return err
		}
	}
	return d.Sync(ctx)
}

func replicated(ctx context.Context, g *c10d.Group, compute func()) (step, error) {
	d, err := wrap(ctx, g, layers)
	return func(ctx context.Context) error { return backward(ctx, d, layers, compute) }, err
}

// lateForEachBucket slows only the first of many passes. The others' all-reduces then wait all the time, but their steps lose little.
func lateForEachBucket(ctx context.Context, g *c10d.Group) (step, error) {
	const layers = 35
	d, err := wrap(ctx, g, layers)
	return func(ctx context.Context) error {
		compute()
		return backward(ctx, d, layers, func() { time.Sleep(passTime) })
	}, err
}

func sharded(ctx context.Context, g *c10d.Group) (step, error) {
	units := make([]fsdp.Unit, layers)
	for i := range units {
		units[i].Params = []fsdp.Param{{Name: strconv.Itoa(i), DType: tensor.Float32, Shape: []int{short}}}
	}
	m, err := fsdp.New(ctx, g, units, optim.AdamW{LR: 1e-3}, fsdp.Config{})
	return func(ctx context.Context) (err error) {
		for i := range units {
			err = errors.Join(err, m.Forward(ctx, i, func([]tensor.Tensor) error { compute(); return nil }))
		}
		for i := layers - 1; i >= 0; i-- {
			err = errors.Join(err, m.Backward(ctx, i, func(_, _ []tensor.Tensor) error { compute(); return nil }))
		}
		return errors.Join(err, m.Step(ctx))
	}, err
}

func staged(ctx context.Context, g *c10d.Group, schedule pipeline.Schedule, width int) (step, error) {
	pass := func(context.Context, pipeline.Pass) error { compute(); return nil }
	stage := pipeline.Stage{Forward: pass, Backward: pass}
	if g.Rank() < g.Size()-1 {
		stage.DType, stage.Shape = tensor.Float32, []int{width}
	}
	p, err := pipeline.New(ctx, g, stage, pipeline.Config{Schedule: schedule, Microbatches: 4})
	return p.Step, err
}

func stagedAndReplicated(ctx context.Context, g *c10d.Group) (step, error) {
	m, err := mesh.New(ctx, g, mesh.Dim{Name: "pp", Size: 2}, mesh.Dim{Name: "dp", Size: 2})
	if err != nil {
		return nil, err
	}
	stages, err := m.Group(ctx, "pp")
	if err != nil {
		return nil, err
	}
	replicas, err := m.Group(ctx, "dp")
	if err != nil {
		return nil, err
	}
	passes, err := staged(ctx, stages, pipeline.OneFOneB, short)
	if err != nil {
		return nil, err
	}
	average, err := replicated(ctx, replicas, func() {})
	return func(ctx context.Context) error { return errors.Join(passes(ctx), average(ctx)) }, err
}
