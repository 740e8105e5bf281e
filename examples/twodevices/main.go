// Twodevices trains a model whose two layers sit on two devices of each rank.
//
//	go run ./examples/twodevices
//
// The devices are virtual, so it runs anywhere. With GPUs they would be tensor.CUDA(i), and a
// framework's kernels would do the work of layer.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

const (
	steps = 500
	rate  = 0.05
)

func main() {
	launch.Main(2, func(ctx context.Context, g *c10d.Group) (err error) {
		var model []*layer
		var module ddp.Module
		for i := range 2 {
			l, err := newLayer(fmt.Sprint("layer", i), tensor.Virtual((2*g.Rank()+i)%16))
			if err != nil {
				return err
			}
			defer l.free()
			model, module.Params = append(model, l), append(module.Params, l.Param)
		}

		// A module on several devices moves its own activations, so Config names no device.
		d, err := ddp.New(ctx, g, module, ddp.Config{})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, d.Close()) }()

		rng := rand.New(rand.NewPCG(uint64(g.Rank()), 0))
		for range steps {
			x := 2*rng.Float32() - 1
			if err := step(ctx, d, model, x, 3*x+2); err != nil {
				return err
			}
		}
		if err := ddp.CheckReplicas(ctx, g, module.Params); err != nil || g.Rank() > 0 {
			return err
		}
		y, err := forward(model, 10)
		fmt.Printf("learnt 3x + 2 on %v and %v: at 10 it is %.1f\n", model[0].Value.Device(), model[1].Value.Device(), y)
		return err
	})
}

func forward(model []*layer, x float32) (y float32, err error) {
	for _, l := range model {
		if x, err = l.forward(x); err != nil {
			return 0, err
		}
	}
	return x, nil
}

func step(ctx context.Context, d *ddp.DDP, model []*layer, x, want float32) error {
	y, err := forward(model, x)
	if err != nil {
		return err
	}
	slope := y - want
	for i, l := range slices.Backward(model) {
		if slope, err = l.backward(slope); err != nil {
			return err
		}
		// The second device's bucket is averaged while the first device still computes.
		if err := d.Ready(i); err != nil {
			return err
		}
	}
	if err := d.Sync(ctx); err != nil {
		return err
	}
	return errors.Join(model[0].update(rate), model[1].update(rate))
}
