package tensor

import (
	"errors"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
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
	return adopt(unsafe.Pointer(unsafe.SliceData(words)), d, t, shape, nil)
}

func newOnDevice(d Device, t DType, shape []int, bytes int) (Tensor, error) {
	data, err := bindings.DeviceAllocate(int32(d.typ), d.index, bytes)
	if err != nil {
		return Tensor{}, fault.FromLibrary(err)
	}
	release := func() error { return fault.FromLibrary(bindings.DeviceFree(int32(d.typ), d.index, data)) }
	result, err := adopt(data, d, t, shape, release)
	if err != nil {
		return Tensor{}, errors.Join(err, release())
	}
	return result, nil
}

// adopt returns a tensor that owns its memory. If it fails, nothing calls release.
func adopt(data unsafe.Pointer, d Device, t DType, shape []int, release func() error) (Tensor, error) {
	wrapped, err := Wrap(data, d, t, shape, nil)
	if err != nil {
		return Tensor{}, err
	}
	return Tensor(raw.Tensor(wrapped).Adopt(release)), nil
}

// Free releases memory from [New] or c10d.Group.Alloc, for all views of it: their
// later use is an error. Calls that were made earlier still complete, and the
// memory goes once the last of them lets go. Free may be repeated, and does
// nothing to memory that the caller owns. On a GPU it waits for all work there, as cudaFree does.
func (t Tensor) Free() error { return raw.Tensor(t).Free() }
