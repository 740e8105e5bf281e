package tensor

import (
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/raw"
)

// Copy copies the elements of src to dst in row-major order. They must have one
// type and length; their devices and shapes may differ, and they may overlap.
// The copy is complete when it returns.
func Copy(dst, src Tensor) error {
	if err := raw.Tensor(dst).Retain(); err != nil {
		return err
	}
	defer raw.Tensor(dst).Release()
	if err := raw.Tensor(src).Retain(); err != nil {
		return err
	}
	defer raw.Tensor(src).Release()
	to, err := raw.Tensor(dst).Binding()
	if err != nil {
		return err
	}
	from, err := raw.Tensor(src).Binding()
	if err != nil {
		return err
	}
	switch {
	case dst.DType() != src.DType() || dst.Len() != src.Len():
		return invalid("cannot copy %v to %v", src, dst)
	case dst.Device() == CPU && src.Device() == CPU && dst.Contiguous() && src.Contiguous():
		copy(unsafe.Slice((*byte)(dst.UnsafePointer()), dst.Bytes()), unsafe.Slice((*byte)(src.UnsafePointer()), src.Bytes()))
		return nil
	case dst.Overlaps(src):
		return copyThroughHost(dst, src)
	}
	return fault.FromLibrary(bindings.Copy(to, from))
}

func copyThroughHost(dst, src Tensor) error {
	between, err := New(CPU, src.DType(), src.Len())
	if err != nil {
		return err
	}
	if err := Copy(between, src); err != nil {
		return err
	}
	return Copy(dst, between)
}
