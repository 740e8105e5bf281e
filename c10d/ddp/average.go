package ddp

import (
	"context"
	"fmt"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// Average is [DDP.Sync] for a framework that keeps its replicas equal by itself, and packs its gradients into
// flat tensors of its own. Each of those is a bucket, and is averaged where it lies, by hook unless that is nil.
// When Average returns, its work on a device is complete.
//
// It is collective, and any error breaks the group. A group of one rank costs nothing without a hook.
func Average(ctx context.Context, g *c10d.Group, buckets []tensor.Tensor, hook Hook) (Stats, error) {
	switch {
	case g == nil:
		return Stats{}, errNilGroup
	case ctx == nil:
		return Stats{}, invalid("the context is nil")
	}
	d := &DDP{group: g, cfg: Config{Hook: hook, BucketViews: true}}
	start := time.Now()
	for i, flat := range buckets {
		if err := d.averageBucket(ctx, i, flat); err != nil {
			return Stats{}, d.abort("averaging gradients", err)
		}
	}
	d.stats.Exposed = time.Since(start)
	return d.stats, nil
}

func (d *DDP) averageBucket(ctx context.Context, index int, flat tensor.Tensor) error {
	if err := module.CheckGrad(flat, flat); err != nil {
		return fmt.Errorf("%w: bucket %d: %w", c10d.ErrInvalid, index, err)
	}
	if len(flat.Shape()) != 1 {
		return fmt.Errorf("%w: bucket %d is %v, and needs one dimension", c10d.ErrInvalid, index, flat)
	}
	if d.group.Size() == 1 && d.cfg.Hook == nil {
		return nil
	}
	b := &bucket{index: index, group: d.group, flat: flat, slots: []*slot{{params: []int{index}, grad: flat}}}
	if err := d.reduce(ctx, b, d.group.Size(), &d.stats); err != nil || d.cfg.Hook == nil {
		return err
	}
	return b.awaitEvents() // A hook may have left work on the stream.
}
