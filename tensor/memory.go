package tensor

import (
	"errors"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
)

// New returns a tensor of zeros. Release it with [Tensor.Free].
func New(d Device, t DType, shape ...int) (Tensor, error) {
	count, err := countOf(shape)
	if err != nil {
		return Tensor{}, err
	}
	if d != CPU {
		return newOnDevice(d, t, shape, count*t.Size())
	}
	if err := checkHostMemory(count * t.Size()); err != nil {
		return Tensor{}, err
	}
	// Words, so that every element type is aligned.
	words := make([]uint64, (count*t.Size()+7)/8)
	return Adopt(unsafe.Pointer(unsafe.SliceData(words)), d, t, shape, nil)
}

func newOnDevice(d Device, t DType, shape []int, bytes int) (Tensor, error) {
	data, err := bindings.DeviceAllocate(int32(d.kind), d.index, bytes)
	if err != nil {
		return Tensor{}, fault.FromLibrary(err)
	}
	release := func() error { return fault.FromLibrary(bindings.DeviceFree(int32(d.kind), d.index, data)) }
	result, err := Adopt(data, d, t, shape, release)
	if err != nil {
		return Tensor{}, errors.Join(err, release())
	}
	return result, nil
}

var (
	errZero  = invalid("the zero Tensor has no elements or type: make one with Of or New")
	errFreed = invalid("the tensor was freed")
)

func (t Tensor) usable() error {
	switch {
	case t.dtype == 0:
		return errZero
	case t.more != nil && t.more.owner != nil && t.more.owner.freed():
		return errFreed
	}
	return nil
}

// Binding describes the tensor to package bindings. It fails for the zero Tensor
// and for a freed one, whose description stays good for as long as it is held.
func (t Tensor) Binding() (bindings.Tensor, error) {
	return bindings.Tensor{Data: t.data, Count: t.count, DType: uint8(t.dtype), View: t.details().view}, t.usable()
}

// Copy copies the elements of src to dst in row-major order. They must have one
// type and length; their devices and shapes may differ, and they may overlap.
// The copy is complete when it returns.
func Copy(dst, src Tensor) error {
	if err := dst.Hold(); err != nil {
		return err
	}
	defer dst.Release()
	if err := src.Hold(); err != nil {
		return err
	}
	defer src.Release()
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
	case dst.Device() == CPU && src.Device() == CPU && dst.Contiguous() && src.Contiguous():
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
