package ddp

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// From these sizes on, a collective of its own costs a gradient less than being copied twice.
const (
	aloneBytesOnHost = 32 << 10
	aloneBytes       = 4 << 20 // over a network or on a device, where every collective is dear
)

// rebuildTries bounds the steps in which the ranks look for an order of arrival. It is more than one
// because an adapter may learn only from the first step where the gradients are.
const rebuildTries = 3

// A bucket is a set of gradients of one dtype and device that start together.
type bucket struct {
	index   int
	slots   []*slot
	flat    tensor.Tensor // set only for views or a hook
	awaited int           // its slots that are not ready in this step
}

// makeBuckets assigns the slots to buckets in d.order. It is collective.
func (d *DDP) makeBuckets(ctx context.Context) error {
	if err := freeAll(d.bucketMemory()); err != nil {
		return err
	}
	grads := make([]tensor.Tensor, len(d.order))
	for i, s := range d.order {
		grads[i] = s.grad
	}
	assignment, err := tensor.Buckets(grads, d.cfg.bucketLimits()...)
	if err != nil {
		return err
	}
	// A bucket holds up all later ones, so they go in the order in which they will be full.
	slices.SortFunc(assignment, func(a, b []int) int { return slices.Max(a) - slices.Max(b) })
	d.buckets = nil
	for index, members := range assignment {
		b := &bucket{index: index}
		for _, i := range members {
			b.slots, d.order[i].bucket = append(b.slots, d.order[i]), b
		}
		d.buckets = append(d.buckets, b)
		if d.cfg.BucketViews || d.cfg.Hook != nil {
			if err := d.allocate(ctx, b); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *DDP) allocate(ctx context.Context, b *bucket) (err error) {
	total, lengths := 0, make([]int, len(b.slots))
	for i, s := range b.slots {
		lengths[i] = s.grad.Len()
		total += lengths[i]
	}
	first := b.slots[0].grad
	if b.flat, err = d.group.Alloc(ctx, first.Device(), first.DType(), total); err != nil {
		return err
	}
	parts, err := b.flat.Split(lengths...)
	if err != nil {
		return err
	}
	for i, s := range b.slots {
		if s.view, err = parts[i].Reshape(s.grad.Shape()...); err != nil {
			return err
		}
		if d.cfg.BucketViews {
			s.grad = s.view
		}
	}
	return nil
}

func (d *DDP) bucketMemory() []tensor.Tensor {
	var flats []tensor.Tensor
	for _, b := range d.buckets {
		flats = append(flats, b.flat)
	}
	return flats
}

// rebuild gives every rank the buckets that suit the order in which the gradients reached source.
func (d *DDP) rebuild(ctx context.Context, source int) error {
	if d.rebuildTries == 0 {
		return nil
	}
	d.rebuildTries--
	const never = math.MaxInt
	arrival := slices.Repeat([]int{never}, len(d.slots)) // by a slot's first parameter
	for position, s := range d.step.arrived {
		arrival[s.params[0]] = position
	}
	if err := d.group.Broadcast(ctx, tensor.Of(arrival), source); err != nil || slices.Min(arrival) == never {
		return err
	}
	d.rebuildTries = 0
	byArrival := func(a, b *slot) int { return arrival[a.params[0]] - arrival[b.params[0]] }
	if slices.IsSortedFunc(d.order, byArrival) {
		return nil
	}
	slices.SortStableFunc(d.order, byArrival)
	return d.makeBuckets(ctx)
}

// reduce averages a bucket, and adds its cost to stats. It may run beside Ready, so of d it reads
// only what never changes.
func (d *DDP) reduce(ctx context.Context, b *bucket, divisor int, stats *Stats) error {
	start := time.Now()
	var bytes int
	var err error
	switch {
	case d.cfg.Hook != nil:
		bytes, err = d.runHook(ctx, b, divisor)
	case d.cfg.BucketViews:
		bytes, err = b.flat.Bytes(), d.group.AllReduce(ctx, b.flat, average(d.group, divisor))
	default:
		bytes, err = b.reduceInPlace(ctx, d.group, average(d.group, divisor))
	}
	stats.Buckets++
	stats.Bytes += bytes
	stats.Communication += time.Since(start)
	return err
}

func average(g *c10d.Group, divisor int) c10d.ReduceOp {
	if divisor == g.Size() {
		return c10d.Avg
	}
	return c10d.PreMulSum(1 / float64(divisor))
}

// reduceInPlace reduces each large gradient where it lies, which takes one pass over it where
// packing would take three, and all the small ones together.
func (b *bucket) reduceInPlace(ctx context.Context, g *c10d.Group, op c10d.ReduceOp) (bytes int, err error) {
	large := aloneBytes
	if backend := g.Backend(); (backend == "shm" || backend == "threaded") && b.slots[0].grad.Device() == tensor.CPU {
		large = aloneBytesOnHost
	}
	var small []tensor.Tensor
	for _, s := range b.slots {
		bytes += s.grad.Bytes()
		if s.grad.Bytes() < large && len(b.slots) > 1 {
			small = append(small, s.grad)
		} else if err := g.AllReduce(ctx, s.grad, op); err != nil {
			return bytes, err
		}
	}
	if len(small) == 0 {
		return bytes, nil
	}
	return bytes, g.AllReduceCoalesced(ctx, small, op, laterBucketBytes)
}
