package fsdp

import (
	"context"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A unit is parameters whose whole tensors exist at the same time, and the buckets in which those travel.
type unit struct {
	params           []*param
	gathers, reduces []*bucket
}

// partsOf returns the argument of a List call, which lasts until the next. An Async call keeps a copy.
func (m *Model) partsOf(g *c10d.Group, part func(rank int) tensor.Tensor) []tensor.Tensor {
	m.list = m.list[:0]
	for rank := range g.Size() {
		m.list = append(m.list, part(rank))
	}
	return m.list
}

func (m *Model) listOf(b *bucket, fulls []fullTensor) []tensor.Tensor {
	return m.partsOf(b.group, func(rank int) tensor.Tensor { return b.part(fulls, rank) })
}

// ownValues returns this rank's part of a gather, which it first fills unless the shard itself will do.
func (u *unit) ownValues(b *bucket, values []fullTensor) (tensor.Tensor, error) {
	if p := u.params[b.members[0]]; !b.isPacked() && p.dtype == b.dtype {
		return p.value, nil
	}
	own := b.group.Rank()
	return b.part(values, own), b.eachSlot(values, own, func(i int, slot tensor.Tensor) error { return tensor.Convert(slot, u.params[i].value) })
}

// gather fills in the members of some of a unit's buckets among its whole values.
func (m *Model) gather(ctx context.Context, u *unit, buckets []*bucket, values []fullTensor) error {
	for _, b := range buckets {
		own, err := u.ownValues(b, values)
		switch {
		case err != nil:
		case b.isFlat:
			err = b.group.AllGather(ctx, b.all(values), own)
		default:
			err = b.group.AllGatherList(ctx, m.listOf(b, values), own)
		}
		if err == nil {
			err = b.unpack(values)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// startGather leaves it to the caller to unpack the bucket.
func (m *Model) startGather(ctx context.Context, u *unit, b *bucket, values []fullTensor) (*c10d.Work, error) {
	switch own, err := u.ownValues(b, values); {
	case err != nil:
		return nil, err
	case b.isFlat:
		return b.group.AllGatherAsync(ctx, b.all(values), own), nil
	default:
		return b.group.AllGatherListAsync(ctx, m.listOf(b, values), own), nil
	}
}

// noteUse records which of a unit's whole gradients this rank has computed, and clears the others.
func (u *unit) noteUse(grads []fullTensor) error {
	for i, p := range u.params {
		if p.used = p.used || !p.skipped; p.skipped {
			if err := tensorutil.Zero(grads[i].Tensor); err != nil {
				return err
			}
		}
		p.skipped = false
	}
	return nil
}

// reduce averages the whole gradients in some of a unit's buckets, which it spoils, and adds this rank's rows of the result to its shards.
func (m *Model) reduce(ctx context.Context, u *unit, buckets []*bucket, grads []fullTensor) error {
	for _, b := range buckets {
		if err := m.reduceBucket(ctx, u, b, grads); err != nil {
			return err
		}
		for _, i := range b.members {
			u.params[i].hasGrad = true
		}
	}
	return nil
}

func (m *Model) reduceBucket(ctx context.Context, u *unit, b *bucket, grads []fullTensor) error {
	own, first := b.group.Rank(), u.params[b.members[0]]
	// The first average of a step can go straight into the shard.
	dst, isDirect := first.grad, !b.isPacked() && !first.hasGrad && first.dtype == b.dtype
	if !isDirect {
		dst = b.part(grads, own)
	}
	err := b.pack(grads)
	switch {
	case err != nil:
	case b.isFlat:
		err = b.group.ReduceScatter(ctx, dst, b.all(grads), c10d.Avg)
	default:
		err = b.group.ReduceScatterList(ctx, dst, m.listOf(b, grads), c10d.Avg)
	}
	if err != nil || isDirect {
		return err
	}
	return b.eachSlot(grads, own, func(i int, average tensor.Tensor) error {
		if p := u.params[i]; p.hasGrad {
			return m.add(p.grad, average)
		}
		return tensor.Convert(u.params[i].grad, average)
	})
}
