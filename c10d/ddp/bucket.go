package ddp

import (
	"context"
	"errors"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// A slot is one gradient and its place in a bucket. Parameters that share a gradient share a slot.
type slot struct {
	grad tensor.Tensor // may move between steps
	view tensor.Tensor // its part of the bucket's memory, in its shape
}

// A bucket is a set of gradients of one dtype and device that are averaged by one collective.
type bucket struct {
	slots []*slot
	flat  tensor.Tensor // unset for a single gradient, which is reduced where it lies
	work  *c10d.Work    // between start and finish
}

// newBuckets assigns the slots to buckets. Both are in the order of reduction.
func newBuckets(slots []*slot, limitsBytes []int) ([]*bucket, error) {
	grads := make([]tensor.Tensor, len(slots))
	for i, s := range slots {
		grads[i] = s.grad
	}
	assignment, err := tensor.Buckets(grads, limitsBytes...)
	if err != nil {
		return nil, err
	}
	var buckets []*bucket
	for _, members := range assignment {
		b := &bucket{}
		for _, i := range members {
			b.slots = append(b.slots, slots[i])
		}
		buckets = append(buckets, b)
		if err := b.allocate(); err != nil {
			return nil, errors.Join(err, freeBuckets(buckets))
		}
	}
	return buckets, nil
}

func freeBuckets(buckets []*bucket) error {
	var errs []error
	for _, b := range buckets {
		if isSet(b.flat) {
			errs = append(errs, b.flat.Free())
		}
	}
	return errors.Join(errs...)
}

func (b *bucket) inPlace() bool { return len(b.slots) == 1 }

func (b *bucket) allocate() (err error) {
	if b.inPlace() {
		return nil
	}
	total, lengths := 0, make([]int, len(b.slots))
	for i, s := range b.slots {
		lengths[i] = s.grad.Len()
		total += lengths[i]
	}
	first := b.slots[0].grad
	if b.flat, err = tensor.New(first.Device(), first.DType(), total); err != nil {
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
	}
	return nil
}

// start packs the gradients and starts to average them.
func (b *bucket) start(ctx context.Context, g *c10d.Group) error {
	if b.inPlace() {
		b.work = g.AllReduceAsync(ctx, b.slots[0].grad, c10d.Avg)
		return nil
	}
	for _, s := range b.slots {
		if err := tensor.Copy(s.view, s.grad); err != nil {
			return err
		}
	}
	b.work = g.AllReduceAsync(ctx, b.flat, c10d.Avg)
	return nil
}

// finish waits for the averages and unpacks them. It does nothing if the bucket has not started.
func (b *bucket) finish() error {
	work := b.work
	if work == nil {
		return nil
	}
	b.work = nil
	if err := work.Wait(); err != nil || b.inPlace() {
		return err
	}
	for _, s := range b.slots {
		if err := tensor.Copy(s.grad, s.view); err != nil {
			return err
		}
	}
	return nil
}
