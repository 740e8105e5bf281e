package optim

import (
	"context"
	"fmt"
	"math"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// gradNorm counts each element of the model once.
func (o *Optimizer) gradNorm(ctx context.Context) (float64, error) {
	total, err := o.sumOfSquares(nil)
	if err != nil {
		return 0, err
	}
	for _, d := range o.divisions {
		parts, err := o.sumOfSquares(d.group)
		if err == nil {
			parts, err = sumOver(ctx, d.group, parts)
		}
		if err != nil {
			return 0, err
		}
		if d.addsToNorm {
			total += parts
		}
	}
	if total, err = sumOver(ctx, o.cfg.Shards, total); err == nil {
		total, err = sumOver(ctx, o.cfg.Stages, total)
	}
	return math.Sqrt(total), err
}

// sumOfSquares covers the gradients that a group divides, or for nil those that are whole.
func (o *Optimizer) sumOfSquares(divider *c10d.Group) (total float64, _ error) {
	for _, p := range o.params {
		if p.skipped || module.GroupOf(p.placement) != divider || p.holders != nil && p.holders.Rank() > 0 {
			continue
		}
		sum, err := tensorutil.SumOfSquares(p.grad)
		if err != nil {
			return 0, fmt.Errorf("the gradient of %q: %w", p.name, err)
		}
		total += sum
	}
	return total, nil
}

// sumOver takes a group that may be nil.
func sumOver(ctx context.Context, g *c10d.Group, x float64) (float64, error) {
	if g == nil {
		return x, nil
	}
	sum := []float64{x}
	err := g.AllReduce(ctx, tensor.Of(sum), c10d.Sum)
	return sum[0], err
}
