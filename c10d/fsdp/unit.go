package fsdp

import (
	"cmp"
	"context"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A unit is parameters whose whole tensors exist at the same time. A wrapped module is one unit.
type unit struct {
	name   string
	params []*param
	values [2][]whole // New has them in either of two buffers
	grads  []whole    // unset for a frozen parameter

	gathers, reduces []*bucket
}

// makeBuckets assigns the buckets of every unit, and allocates for those that are packed.
func (m *Model) makeBuckets() (err error) {
	gatherWire := m.cfg.Wire
	if m.lender == nil {
		gatherWire = 0 // the whole values are the only ones, and must not be rounded
	}
	var gathers, reduces [][]*bucket
	for _, u := range m.units {
		if u.gathers, err = m.assignBuckets(u, u.values[0], gatherWire); err != nil {
			return err
		}
		if u.reduces, err = m.assignBuckets(u, u.grads, m.cfg.Wire); err != nil {
			return err
		}
		reduces = slices.AppendSeq(reduces, slices.Chunk(u.reduces, 1))
		if m.lender != nil {
			gathers = append(gathers, u.gathers) // a unit is fetched all at once
		} else {
			gathers = slices.AppendSeq(gathers, slices.Chunk(u.gathers, 1))
		}
	}
	return cmp.Or(m.placeAll(gathers), m.placeAll(reduces))
}

// startGather starts to fill in a bucket's members among wholes.
func (m *Model) startGather(ctx context.Context, u *unit, b *bucket, wholes []whole) (*c10d.Work, error) {
	rank, own := b.group.Rank(), u.params[b.members[0]].value
	if b.isPacked() {
		own = b.parts[rank]
	}
	if err := b.pack(rank, func(i int) tensor.Tensor { return u.params[i].value }); err != nil {
		return nil, err
	}
	return b.allGather(ctx, wholes, own), nil
}

func finishGather(work *c10d.Work, b *bucket, wholes []whole) error {
	err := work.Wait()
	for rank := 0; rank < len(b.parts) && err == nil; rank++ {
		err = b.unpack(rank, func(i int) tensor.Tensor { return wholes[i].rows[rank] })
	}
	return err
}

// noteUse records which of a unit's whole gradients this rank has computed, and clears the others.
func (u *unit) noteUse() error {
	for i, p := range u.params {
		if p.used = p.used || !p.skipped; p.skipped {
			if err := tensorutil.Zero(u.grads[i].Tensor); err != nil {
				return err
			}
		}
		p.skipped = false
	}
	return nil
}

// reduce averages a unit's whole gradients, which it spoils, and adds this rank's rows of the result to its shards.
func (m *Model) reduce(ctx context.Context, u *unit) error {
	for _, b := range u.reduces {
		if err := m.reduceBucket(ctx, u, b); err != nil {
			return err
		}
	}
	for i, p := range u.params {
		if p.hasGrad {
			if err := tensorutil.Add(p.grad, u.grads[i].own()); err != nil {
				return err
			}
		}
		p.hasGrad = p.trains
	}
	return nil
}

func (m *Model) reduceBucket(ctx context.Context, u *unit, b *bucket) error {
	own := b.group.Rank()
	// The first average of a step goes straight into the shard, and a later one waits to be added.
	target := func(i int) tensor.Tensor {
		if !u.params[i].hasGrad {
			return u.params[i].grad
		}
		return u.grads[i].rows[own]
	}
	for rank := range b.parts {
		if err := b.pack(rank, func(i int) tensor.Tensor { return u.grads[i].rows[rank] }); err != nil {
			return err
		}
	}
	dst := target(b.members[0])
	if b.isPacked() {
		dst = b.parts[own]
	}
	if err := b.reduceScatter(ctx, dst, u.grads); err != nil {
		return err
	}
	return b.unpack(own, target)
}
