package tensor

import (
	"sync/atomic"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
)

// owner is shared by all views of memory from New.
type owner struct{ freed atomic.Bool }

// New returns a tensor of zeros. Release it with [Tensor.Free].
func New(d Device, t DType, shape ...int) (Tensor, error) {
	count, err := countOf(shape)
	if err != nil {
		return Tensor{}, err
	}
	if d != CPU {
		return Tensor{}, fault.Newf(fault.ErrUnavailable, "tensor: only host memory can be allocated, not %v", d)
	}
	if err := checkHostMemory(count * t.Size()); err != nil {
		return Tensor{}, err
	}
	// Words, so that every element type is aligned.
	words := make([]uint64, (count*t.Size()+7)/8)
	result, err := Wrap(unsafe.Pointer(unsafe.SliceData(words)), d, t, shape, nil)
	if err == nil {
		result.owner = new(owner)
	}
	return result, err
}

// Free releases memory from [New], for all views of it: their later use is an
// error. It may be repeated, and does nothing to memory that the caller owns.
func (t Tensor) Free() error {
	if t.owner != nil {
		t.owner.freed.Store(true)
	}
	return nil
}

var (
	errZero  = invalid("the zero Tensor has no elements or type: make one with Of or New")
	errFreed = invalid("the tensor was freed")
)

func (t Tensor) usable() error {
	switch {
	case t.dtype == 0:
		return errZero
	case t.owner != nil && t.owner.freed.Load():
		return errFreed
	}
	return nil
}

// Binding describes the tensor to package bindings. It fails for the zero Tensor and for a freed one.
func (t Tensor) Binding() (bindings.Tensor, error) {
	return bindings.Tensor{
		Data: t.data, Count: t.count, DType: uint8(t.dtype), Layout: t.merged(),
		DeviceType: int32(t.device.kind), DeviceIndex: t.device.index,
	}, t.usable()
}

// Copy copies the elements of src to dst in row-major order. They must have one
// type and length; their shapes may differ, and they may overlap.
func Copy(dst, src Tensor) error {
	to, err := dst.Binding()
	if err != nil {
		return err
	}
	from, err := src.Binding()
	if err != nil {
		return err
	}
	switch {
	case dst.dtype != src.dtype || dst.count != src.count:
		return invalid("cannot copy %v to %v", src, dst)
	case dst.device == CPU && src.device == CPU && dst.Contiguous() && src.Contiguous():
		copy(unsafe.Slice((*byte)(dst.data), dst.Bytes()), unsafe.Slice((*byte)(src.data), src.Bytes()))
		return nil
	case dst.Overlaps(src):
		return copyThroughHost(dst, src)
	}
	return fault.FromLibrary(bindings.Copy(to, from))
}

func copyThroughHost(dst, src Tensor) error {
	between, err := New(CPU, src.dtype, src.count)
	if err != nil {
		return err
	}
	if err := Copy(between, src); err != nil {
		return err
	}
	return Copy(dst, between)
}
