package tensor

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
)

// Tensor is a view of memory. Copies of it share the elements.
type Tensor struct {
	// Go keeps a struct of at most four words in registers, which a small collective notices.
	data  unsafe.Pointer
	count int
	dtype DType
	more  *details // nil for a slice
}

// details is what a slice does not need. It never changes once its tensor is made.
type details struct {
	layout
	device Device
	stream uintptr
	owner  *owner         // nil for memory that the caller owns
	view   *bindings.View // the above for the library; nil if a slice would do
}

var ofSlice details

func (t Tensor) details() *details {
	if t.more == nil {
		return &ofSlice
	}
	return t.more
}

func (t Tensor) with(d details) Tensor {
	d.view = nil
	if d.merged != nil || d.device != CPU || d.stream != 0 {
		d.view = &bindings.View{Layout: d.merged, DeviceType: int32(d.device.kind), DeviceIndex: d.device.index, Stream: d.stream}
	}
	t.more = &d
	return t
}

func invalid(format string, args ...any) error {
	return fault.Newf(fault.ErrInvalid, "tensor: "+format, args...)
}

// Of views a slice as a tensor of one dimension. It neither copies nor allocates.
func Of[T Element](data []T) Tensor {
	return Tensor{data: unsafe.Pointer(unsafe.SliceData(data)), count: len(data), dtype: dtypeOf[T]()}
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
	return Tensor{data: data, count: count, dtype: t}.with(details{layout: l, device: d}), nil
}

// Data returns the elements of a contiguous tensor in host memory, without copying them.
func Data[T Element](t Tensor) ([]T, error) {
	if err := t.usable(); err != nil {
		return nil, err
	}
	switch want := dtypeOf[T](); {
	case t.dtype != want:
		return nil, invalid("the elements are %v, not %v", t.dtype, want)
	case t.Device() != CPU:
		return nil, invalid("the elements are on %v: Copy them to the CPU", t.Device())
	case !t.Contiguous():
		return nil, invalid("the elements of this view are not adjacent: Copy them to a new tensor")
	}
	return unsafe.Slice((*T)(t.data), t.count), nil
}

// DType returns the element type, which the zero Tensor lacks.
func (t Tensor) DType() DType { return t.dtype }

// Device returns where the elements are.
func (t Tensor) Device() Device { return t.details().device }

// Len returns the number of elements, which is 1 for a scalar.
func (t Tensor) Len() int { return t.count }

// Bytes returns the size of the elements, without the gaps of a view.
func (t Tensor) Bytes() int { return t.count * t.dtype.Size() }

// Shape returns the length of each dimension. A scalar has none.
func (t Tensor) Shape() []int {
	if t.more == nil {
		return []int{t.count}
	}
	return slices.Clone(t.more.shape)
}

// Strides returns the elements from one index to the next, for each dimension.
func (t Tensor) Strides() []int {
	if t.more == nil {
		return []int{1}
	}
	return slices.Clone(t.more.strides)
}

// Contiguous reports whether the elements are adjacent and in row-major order.
func (t Tensor) Contiguous() bool { return t.details().merged == nil }

// UnsafePointer returns the address of the first element, on the tensor's device.
func (t Tensor) UnsafePointer() unsafe.Pointer { return t.data }

// String describes the tensor without its elements, as in "float32[2 3] on cpu".
func (t Tensor) String() string { return fmt.Sprintf("%v%v on %v", t.dtype, t.Shape(), t.Device()) }
