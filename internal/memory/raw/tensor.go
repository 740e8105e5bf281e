// Package raw is what a tensor.Tensor is made of. The library's own packages
// convert to it, at no cost, for what users do not need: raw.Tensor(t).Retain().
package raw

import (
	"sync/atomic"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
)

// Tensor is the underlying type of tensor.Tensor.
type Tensor struct {
	// Go keeps a struct of at most four words in registers, which a small collective notices.
	data  unsafe.Pointer
	count int
	dtype uint8
	more  *Details // nil for a slice
}

// Details is what a slice does not need. It never changes once its tensor is made.
type Details struct {
	Layout
	DeviceType, DeviceIndex int32
	Stream                  uintptr
	// IsReplica marks a tensor of a training state that all ranks should have alike, for checkpoint.Save to check.
	IsReplica bool

	view  *bindings.View // the above for the library; nil if a slice would do
	owner *owner         // nil for memory that the caller owns
	used  *atomic.Bool   // from Watch
}

// Layout places the elements of a tensor. It is zero for a slice.
type Layout struct {
	Shape, Strides []int
	// Merged is the shortest shape that walks the same elements in the same
	// order, followed by its strides. It is nil if they are contiguous.
	Merged []int64
}

// Slice describes contiguous elements in host memory.
func Slice(data unsafe.Pointer, count int, dtype uint8) Tensor {
	return Tensor{data: data, count: count, dtype: dtype}
}

// With returns t with other details.
func (t Tensor) With(d Details) Tensor {
	d.view = nil
	if d.Merged != nil || d.DeviceType != 0 || d.Stream != 0 {
		d.view = &bindings.View{Layout: d.Merged, DeviceType: d.DeviceType, DeviceIndex: d.DeviceIndex, Stream: d.Stream}
	}
	t.more = &d
	return t
}

// AsReplica returns t with [Details.IsReplica] set.
func (t Tensor) AsReplica() Tensor {
	d := *t.Details()
	d.IsReplica, t.more = true, &d
	return t
}

// Flat returns a contiguous tensor as one of a single dimension, whose length [Tensor.Range] can change.
func (t Tensor) Flat() Tensor {
	if t.Details().Shape == nil {
		return t
	}
	d := *t.more
	d.Layout = Layout{}
	return t.With(d)
}

// Range returns count elements of a tensor from [Tensor.Flat], from the given byte on. It neither checks nor allocates.
func (t Tensor) Range(firstByte, count int) Tensor {
	if t.count = count; count > 0 { // an empty view could point past the end, which Go forbids
		t.data = unsafe.Add(t.data, firstByte)
	}
	return t
}

// Data returns the address of the first element.
func (t Tensor) Data() unsafe.Pointer { return t.data }

// Count returns the number of elements.
func (t Tensor) Count() int { return t.count }

// DType returns the element type, numbered as in goc10d.h.
func (t Tensor) DType() uint8 { return t.dtype }

// IsSlice reports whether t has no details.
func (t Tensor) IsSlice() bool { return t.more == nil }

// IsPlain reports whether the elements are contiguous and in host memory.
func (t Tensor) IsPlain() bool { return t.more == nil || t.more.view == nil }

var ofSlice Details

// Details returns the rest, which the caller must not change.
func (t Tensor) Details() *Details {
	if t.more == nil {
		return &ofSlice
	}
	return t.more
}

var (
	errZero  = fault.Newf(fault.ErrInvalid, "tensor: the zero Tensor has no elements or type: make one with Of or New")
	errFreed = fault.Newf(fault.ErrInvalid, "tensor: the tensor was freed")
)

// Check fails for the zero Tensor and for a freed one.
func (t Tensor) Check() error {
	switch {
	case t.dtype == 0:
		return errZero
	case t.more != nil && t.more.owner != nil && t.more.use().freed():
		return errFreed
	}
	return nil
}

// Binding describes the tensor to package bindings, and fails as Check does.
func (t Tensor) Binding() (bindings.Tensor, error) { return t.Described(), t.Check() }

// Described is Binding for a tensor that is retained.
func (t Tensor) Described() bindings.Tensor {
	return bindings.Tensor{Data: t.data, Count: t.count, DType: t.dtype, View: t.Details().view}
}
