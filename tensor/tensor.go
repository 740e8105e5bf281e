package tensor

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
)

// Tensor is a view of memory. Copies of it share the elements.
type Tensor raw.Tensor

func (t Tensor) details() *raw.Details { return raw.Tensor(t).Details() }

func invalid(format string, args ...any) error {
	return fault.Newf(fault.ErrInvalid, "tensor: "+format, args...)
}

// Of views a slice as a tensor of one dimension. It neither copies nor allocates.
func Of[T Element](data []T) Tensor {
	return Tensor(raw.Slice(unsafe.Pointer(unsafe.SliceData(data)), len(data), uint8(dtypeOf[T]())))
}

// Wrap views memory that the caller owns, and keeps valid while the tensor is
// in use. Strides count elements, and nil stands for row-major order. They may
// not be negative, or make two elements share an address.
func Wrap(data unsafe.Pointer, d Device, t DType, shape, strides []int) (Tensor, error) {
	if !t.valid() {
		return Tensor{}, invalid("%v is not an element type", t)
	}
	l, count, err := newLayout(shape, strides)
	if err != nil {
		return Tensor{}, err
	}
	if data == nil && count > 0 {
		return Tensor{}, invalid("shape %v needs memory, but the address is nil", shape)
	}
	details := raw.Details{Layout: l, DeviceType: int32(d.typ), DeviceIndex: d.index}
	return Tensor(raw.Slice(data, count, uint8(t)).With(details)), nil
}

// Data returns the elements of a contiguous tensor in host memory, without copying them.
func Data[T Element](t Tensor) ([]T, error) {
	if err := raw.Tensor(t).Check(); err != nil {
		return nil, err
	}
	switch want := dtypeOf[T](); {
	case t.DType() != want:
		return nil, invalid("the elements are %v, not %v", t.DType(), want)
	case t.Device() != CPU:
		return nil, invalid("the elements are on %v: Copy them to the CPU", t.Device())
	case !t.Contiguous():
		return nil, invalid("the elements of this view are not adjacent: Copy them to a new tensor")
	}
	return unsafe.Slice((*T)(t.UnsafePointer()), t.Len()), nil
}

// DType returns the element type, which the zero Tensor lacks.
func (t Tensor) DType() DType { return DType(raw.Tensor(t).DType()) }

// Device returns where the elements are.
func (t Tensor) Device() Device {
	d := t.details()
	return Device{deviceType(d.DeviceType), d.DeviceIndex}
}

// Len returns the number of elements, which is 1 for a scalar.
func (t Tensor) Len() int { return raw.Tensor(t).Count() }

// Bytes returns the size of the elements, without the gaps of a view.
func (t Tensor) Bytes() int { return t.Len() * t.DType().Size() }

// Shape returns the length of each dimension. A scalar has none.
func (t Tensor) Shape() []int {
	if t.details().Shape == nil {
		return []int{t.Len()}
	}
	return slices.Clone(t.details().Shape)
}

// Strides returns the elements from one index to the next, for each dimension.
func (t Tensor) Strides() []int {
	if t.details().Shape == nil {
		return []int{1}
	}
	return slices.Clone(t.details().Strides)
}

// Contiguous reports whether the elements are adjacent and in row-major order.
func (t Tensor) Contiguous() bool { return t.details().Merged == nil }

// UnsafePointer returns the address of the first element, on the tensor's device.
func (t Tensor) UnsafePointer() unsafe.Pointer { return raw.Tensor(t).Data() }

// String describes the tensor without its elements, as in "float32[2 3] on cpu".
func (t Tensor) String() string { return fmt.Sprintf("%v%v on %v", t.DType(), t.Shape(), t.Device()) }
