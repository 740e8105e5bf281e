package ddp

import (
	"context"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// reduce averages a bucket, and adds its cost to stats. It may run beside Ready, so of d it reads
// only what never changes.
func (d *DDP) reduce(ctx context.Context, b *bucket, divisor int, stats *Stats) error {
	reduce := d.reduceInPlace
	if tensorutil.IsSet(b.flat) {
		reduce = d.reduceFlat
	}
	if b.group != d.group {
		divisor = b.group.Size() // no rank joins in a module with such parts
	}
	start := time.Now()
	bytes, err := reduce(ctx, b, divisor)
	stats.Buckets++
	stats.Bytes += bytes
	stats.Communication += time.Since(start)
	return err
}

func (b *bucket) average(divisor int) c10d.ReduceOp {
	if divisor == b.group.Size() {
		return c10d.Avg
	}
	return c10d.PreMulSum(1 / float64(divisor))
}

func (d *DDP) reduceFlat(ctx context.Context, b *bucket, divisor int) (bytes int, err error) {
	copied := b.slots
	if d.cfg.BucketViews {
		copied = nil
	}
	if err := forEach(copied, (*slot).pack); err != nil {
		return 0, err
	}
	unpack := (*slot).unpack
	if d.cfg.Hook != nil {
		bytes, err = d.runHook(ctx, b, divisor)
		unpack = (*slot).unpackAfterHook
	} else {
		bytes, err = b.flat.Bytes(), b.group.AllReduce(ctx, b.afterEvents(b.flat), b.average(divisor))
	}
	if err != nil {
		return 0, err
	}
	return bytes, forEach(copied, unpack)
}

// reduceInPlace reduces each large gradient where it lies, and all the small ones together.
func (d *DDP) reduceInPlace(ctx context.Context, b *bucket, divisor int) (bytes int, err error) {
	g, op, large := b.group, b.average(divisor), groupext.Of(b.group).AloneBytes(d.onHost)
	var small []tensor.Tensor
	for _, s := range b.slots {
		bytes += s.grad.Bytes()
		if s.grad.Bytes() < large && len(b.slots) > 1 {
			small = append(small, b.afterEvents(s.grad))
		} else if err := g.AllReduce(ctx, b.afterEvents(s.grad), op); err != nil {
			return 0, err
		}
	}
	if len(small) == 0 {
		return bytes, nil
	}
	return bytes, g.AllReduceCoalesced(ctx, small, op, laterBucketBytes)
}
