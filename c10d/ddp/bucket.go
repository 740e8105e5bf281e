package ddp

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// rebuildTries bounds the steps in which the ranks look for an order of arrival. It is more than one
// because an adapter may learn only from the first step where the gradients are.
const rebuildTries = 3

// A bucket is a set of gradients of one dtype, device and group that start together.
type bucket struct {
	index   int
	group   *c10d.Group
	slots   []*slot
	flat    tensor.Tensor // unset if the gradients are averaged where they lie
	length  int           // of all its gradients
	awaited int           // its slots that are not ready in this step
	events  raw.Events    // the work that was queued for its gradients when it was started
}

// recordEvents keeps a bucket that starts now from waiting for the rest of the backward pass.
// If that fails, so does the averaging, which waits for the same streams.
func (b *bucket) recordEvents() {
	if b.slots[0].grad.Device() == tensor.CPU {
		return
	}
	b.events.Destroy()
	b.events, _ = raw.RecordEvents(func(yield func(raw.Tensor) bool) {
		for _, s := range b.slots {
			if !yield(raw.Tensor(s.grad)) {
				return
			}
		}
	})
}

// awaitEvents waits by copying nothing.
func (b *bucket) awaitEvents() error {
	none, err := b.afterEvents(b.flat).Narrow(0, 0, 0)
	return cmp.Or(err, tensor.Copy(none, none))
}

// afterEvents returns a view of a gradient, or of the bucket's memory, for the bucket's own calls.
func (b *bucket) afterEvents(t tensor.Tensor) tensor.Tensor {
	return tensor.Tensor(raw.Tensor(t).After(b.events))
}

// makeBuckets assigns the slots to buckets in d.order. It is collective.
func (d *DDP) makeBuckets(ctx context.Context) error {
	if err := tensorutil.FreeAll(d.bucketMemory()...); err != nil {
		return err
	}
	var assignment [][]int
	for _, g := range d.holders.Groups {
		var grads []tensor.Tensor
		var positions []int
		for i, s := range d.order {
			if s.group == g {
				grads, positions = append(grads, s.grad), append(positions, i)
			}
		}
		buckets, err := tensorutil.AssignBuckets(grads, d.cfg.bucketLimits()...)
		if err != nil {
			return err
		}
		for _, members := range buckets {
			for j, i := range members {
				members[j] = positions[i]
			}
		}
		assignment = append(assignment, buckets...)
	}
	// A bucket holds up all later ones, so they go in the order in which they will be full. Ranks
	// with different parts have different buckets, but this order is common to all, so none waits in a circle.
	slices.SortFunc(assignment, func(a, b []int) int { return slices.Max(a) - slices.Max(b) })
	for _, b := range d.buckets {
		b.events.Destroy()
	}
	d.buckets = nil
	for index, members := range assignment {
		b := &bucket{index: index, group: d.order[members[0]].group}
		for _, i := range members {
			b.slots, d.order[i].bucket = append(b.slots, d.order[i]), b
			b.length += d.order[i].grad.Len()
		}
		d.buckets = append(d.buckets, b)
	}
	for _, g := range d.holders.Groups {
		if err := d.allocate(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

// maxStagedBytes bounds the memory that is spent on nothing but speed.
const maxStagedBytes = 64 << 20

// needsMemory reports whether b is averaged in memory of its own, and not where its gradients lie.
// On shm, two copies cost less than the hundreds of waits in which private memory would travel.
func (d *DDP) needsMemory(b *bucket) bool {
	first := b.slots[0].grad
	backend := groupext.Of(b.group).Features()
	staged := backend.SharesMemory && !backend.OneAddressSpace && b.group.Size() > 1 && d.onHost &&
		b.length*first.DType().Size() <= maxStagedBytes
	return staged || d.cfg.BucketViews || d.cfg.Hook != nil
}

// allocate is for the buckets of g. It gives views memory for good. Other buckets are averaged one at a time, so those of one
// dtype and device take turns in the memory of the longest.
func (d *DDP) allocate(ctx context.Context, g *c10d.Group) (err error) {
	type kind struct {
		device tensor.Device
		dtype  tensor.DType
	}
	longest := map[kind]tensor.Tensor{}
	for _, b := range slices.SortedStableFunc(slices.Values(d.buckets), func(a, b *bucket) int { return b.length - a.length }) {
		k := kind{b.slots[0].grad.Device(), b.slots[0].grad.DType()}
		switch {
		case b.group != g || !d.needsMemory(b):
			continue
		case d.cfg.BucketViews || !tensorutil.IsSet(longest[k]):
			b.flat, err = g.Alloc(ctx, k.device, k.dtype, b.length)
			longest[k] = b.flat
		default:
			b.flat, err = longest[k].Narrow(0, 0, b.length)
		}
		if err == nil {
			err = b.makeViews(d.cfg.BucketViews)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bucket) makeViews(asGrads bool) error {
	lengths := make([]int, len(b.slots))
	for i, s := range b.slots {
		lengths[i] = s.grad.Len()
	}
	parts, err := b.flat.Split(lengths...)
	if err != nil {
		return err
	}
	for i, s := range b.slots {
		if s.view, err = parts[i].Reshape(s.grad.Shape()...); err != nil {
			return err
		}
		if asGrads {
			s.grad = s.view.OnStream(raw.Tensor(s.grad).Details().Stream)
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
