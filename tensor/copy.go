package tensor

import (
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
)

// Copy copies the elements of src to dst in row-major order. They must have one
// type and length; their devices and shapes may differ, and they may overlap.
// The copy is complete when it returns.
func Copy(dst, src Tensor) error { return copyOrConvert(dst, src, false) }

// Convert is like [Copy], but the two may also have different float types. It rounds to the
// nearest value, and a tie to the even one; a value beyond the range of dst becomes infinite.
func Convert(dst, src Tensor) error {
	return copyOrConvert(dst, src, dst.DType() != src.DType() && dst.DType().IsFloat() && src.DType().IsFloat())
}

func copyOrConvert(dst, src Tensor, converts bool) error {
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
	switch dstPlain, srcPlain := dst.isPlain(), src.isPlain(); {
	case dst.DType() != src.DType() && !converts, dst.Len() != src.Len():
		return invalid("cannot copy %v to %v", src, dst)
	case dstPlain && srcPlain && !converts:
		copy(unsafe.Slice((*byte)(dst.UnsafePointer()), dst.Bytes()), unsafe.Slice((*byte)(src.UnsafePointer()), src.Bytes()))
		return nil
	case dstPlain && srcPlain && !dst.Overlaps(src):
		return fault.FromLibrary(bindings.Convert(dst.UnsafePointer(), uint8(dst.DType()), src.UnsafePointer(), uint8(src.DType()), dst.Len()))
	case converts && !dst.Overlaps(src) && raw.HasKernels(raw.Tensor(dst), raw.Tensor(src)):
	case converts && !srcPlain, dst.Overlaps(src):
		return throughHost(dst, src, src.DType())
	case converts && !dstPlain:
		return throughHost(dst, src, dst.DType())
	}
	return fault.FromLibrary(bindings.Copy(to, from))
}

func (t Tensor) isPlain() bool { return t.Device() == CPU && t.Contiguous() }

// throughHost goes by way of contiguous host memory of the given type.
func throughHost(dst, src Tensor, via DType) error {
	between, err := New(CPU, via, src.Len())
	if err != nil {
		return err
	}
	if err := Convert(between, src); err != nil {
		return err
	}
	return Convert(dst, between)
}
