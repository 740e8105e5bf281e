package checkpoint

import (
	"cmp"
	"context"
	"slices"
	"unsafe"

	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A target is memory of the caller's that a load is to fill.
type target struct {
	name string
	into tensor.Tensor
	// fill puts the stored values in dst, which is into or has its dtype and shape.
	fill func(dst tensor.Tensor) error
}

// fillAll fills the targets of all ranks, unless any rank has two that would overwrite each other.
func fillAll(c call, targets []target, mine error) error {
	if mine == nil {
		mine = checkTies(c.ctx, targets)
	}
	err := c.agree(mine)
	if err != nil {
		return err
	}
	for i := 0; i < len(targets) && err == nil; i++ {
		err = targets[i].fill(targets[i].into)
	}
	return c.agree(err)
}

func checkTies(ctx context.Context, targets []target) (err error) {
	ts := make([]tensor.Tensor, len(targets))
	for i, t := range targets {
		ts[i] = t.into
	}
	if _, _, found := tensorutil.FindOverlap(ts, nil); !found {
		return nil
	}
	// Of many names for one memory, each need only be compared with the first.
	originals := tensorutil.Originals(ts)
	tensorutil.FindOverlap(ts, func(i, j int) bool {
		if err == nil && originals[i] == i && (originals[j] == i || originals[j] == j) && ts[i].Overlaps(ts[j]) {
			err = rehearse(ctx, targets[i], targets[j])
		}
		return false
	})
	return err
}

// rehearse fills two targets in scratch memory that is laid out like theirs, and sees whether the second
// changes the first. That serves for every kind of overlap, such as a transpose or a slice.
func rehearse(ctx context.Context, a, b target) error {
	const alignment = 16
	start := min(addressOf(a.into), addressOf(b.into)) &^ (alignment - 1)
	scratch, err := tensor.New(tensor.CPU, tensor.Uint8, int(max(endOf(a.into), endOf(b.into))-start))
	if err != nil {
		return err
	}
	defer scratch.Free() //nolint:errcheck // host memory always goes
	view := func(t tensor.Tensor) (tensor.Tensor, error) {
		return tensor.Wrap(unsafe.Add(scratch.UnsafePointer(), addressOf(t)-start), tensor.CPU, t.DType(), t.Shape(), t.Strides())
	}
	first, errA := view(a.into)
	second, errB := view(b.into)
	if err := cmp.Or(errA, errB); err != nil {
		return err
	}
	digestAfter := func(t target, dst tensor.Tensor) ([]uint64, error) {
		if err := t.fill(dst); err != nil {
			return nil, err
		}
		return digestsOf(ctx, []tensor.Tensor{first})
	}
	before, err := digestAfter(a, first)
	if err != nil {
		return err
	}
	after, err := digestAfter(b, second)
	if err == nil && !slices.Equal(before, after) {
		return misfit("%q and %q share memory here, but differ in the checkpoint: untie them, or skip one by passing the zero Tensor", a.name, b.name)
	}
	return err
}

func addressOf(t tensor.Tensor) uintptr { return uintptr(t.UnsafePointer()) }

// endOf returns the address after the last element of a tensor that is not empty.
func endOf(t tensor.Tensor) uintptr {
	span, strides := 1, t.Strides()
	for dim, length := range t.Shape() {
		span += (length - 1) * strides[dim]
	}
	return addressOf(t) + uintptr(span*t.DType().Size())
}
