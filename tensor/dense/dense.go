// Package dense converts between the dense tensors of gorgonia.org/tensor and [tensor.Tensor],
// without copying. Scalars, empty tensors, slices, transposes and column-major tensors all work.
//
// The two sides share elements but not layout: a later Reshape or T of one leaves the other as it
// was.
package dense

import (
	"cmp"
	"slices"
	"unsafe"

	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// Of returns a view of the memory of d. It refuses a tensor that is masked or not in host memory.
func Of(d *gt.Dense) (tensor.Tensor, error) {
	if d == nil {
		return tensor.Tensor{}, invalid("the tensor is nil")
	}
	dtype, err := dtypeOf(d.Dtype())
	if err != nil {
		return tensor.Tensor{}, err
	}
	if !d.IsNativelyAccessible() {
		return tensor.Tensor{}, invalid("the tensor is not in host memory; use tensor.Wrap, which takes a device")
	}
	shape := []int(d.Shape())
	if len(d.Raw) == 0 {
		if !slices.Contains(shape, 0) {
			shape = []int{0} // Gorgonia gives the slice [i:i] the shape of [i:i+1]
		}
		return tensor.Wrap(nil, tensor.CPU, dtype, shape, nil)
	}
	if d.IsMasked() {
		return tensor.Tensor{}, invalid("the tensor is masked, and a view would expose the masked elements")
	}
	// Only the strides and d.Raw can be trusted. Gorgonia's contiguity flags are wrong for some
	// views, and Data hides its pointer from the garbage collector.
	strides, err := stridesOf(d)
	if err != nil {
		return tensor.Tensor{}, err
	}
	if have := len(d.Raw) / dtype.Size(); span(shape, strides) > have {
		return tensor.Tensor{}, invalid("shape %v with strides %v reaches beyond the tensor's %d elements",
			shape, strides, have)
	}
	return tensor.Wrap(unsafe.Pointer(unsafe.SliceData(d.Raw)), tensor.CPU, dtype, shape, strides)
}

// stridesOf returns one stride for each dimension. Gorgonia leaves some out for column-major
// vectors and single elements.
func stridesOf(d *gt.Dense) ([]int, error) {
	shape, strides := d.Shape(), d.Strides()
	switch {
	case len(strides) == len(shape):
		return strides, nil
	case shape.IsScalarEquiv():
		return slices.Repeat([]int{1}, len(shape)), nil
	case shape.IsVector() && len(strides) == 1:
		return slices.Repeat(strides, len(shape)), nil
	}
	return nil, invalid("the strides %v do not fit the shape %v", strides, []int(shape))
}

// From returns a Gorgonia tensor that shares the memory of t, which must be on the CPU. The result
// must not be used after t is freed.
//
// Gorgonia can store 16-bit floats, but not compute with them.
func From(t tensor.Tensor) (*gt.Dense, error) {
	if err := raw.Tensor(t).Check(); err != nil { // freed, or the zero Tensor
		return nil, err
	}
	dtype, err := gorgoniaDtype(t.DType())
	if err != nil {
		return nil, err
	}
	if t.Device() != tensor.CPU {
		return nil, invalid("the tensor is on %v; copy it to the CPU first", t.Device())
	}
	shape, strides := t.Shape(), t.Strides()
	if t.Len() == 0 {
		return over([]byte{}, dtype, shape), nil
	}
	memory := unsafe.Slice((*byte)(t.UnsafePointer()), span(shape, strides)*t.DType().Size())
	if t.Contiguous() {
		return over(memory, dtype, shape), nil
	}
	// Gorgonia's matrix products ignore strides, and know a transpose only if T made it.
	if stored, axes, ok := asTranspose(shape, strides); ok {
		d := over(memory, dtype, stored)
		return d, d.T(axes...)
	}
	// Slice marks the result as a view, without which Materialize would keep the gaps.
	view, err := over(memory, dtype, []int{span(shape, strides)}).Slice()
	if err != nil {
		return nil, err
	}
	d := view.(*gt.Dense)
	d.AP = gt.MakeAP(shape, strides, gt.NonContiguous, gt.NotTriangle)
	return d, nil
}

// over returns a row-major tensor on memory. Gorgonia's own options for that pass the pointer through
// a uintptr, and gt.Of writes to a global table without a lock.
func over(memory []byte, dtype gt.Dtype, shape []int) *gt.Dense {
	return gt.NewDense(dtype, shape, func(t gt.Tensor) { t.(*gt.Dense).Raw = memory })
}

// asTranspose reports whether a layout is a row-major tensor of shape stored, transposed by axes.
func asTranspose(shape, strides []int) (stored, axes []int, ok bool) {
	innermostFirst := make([]int, len(shape))
	for dim := range innermostFirst {
		innermostFirst[dim] = dim
	}
	slices.SortFunc(innermostFirst, func(a, b int) int { return cmp.Compare(strides[a], strides[b]) })

	stored, axes = make([]int, len(shape)), make([]int, len(shape))
	packed := 1
	for i, dim := range innermostFirst {
		if shape[dim] > 1 && strides[dim] != packed {
			return nil, nil, false
		}
		packed *= shape[dim]
		axes[dim] = len(shape) - 1 - i
		stored[axes[dim]] = shape[dim]
	}
	return stored, axes, true
}

// span returns the number of elements from the first of a view to its last, gaps included.
func span(shape, strides []int) int {
	if slices.Contains(shape, 0) {
		return 0
	}
	n := 1
	for dim, size := range shape {
		n += (size - 1) * strides[dim]
	}
	return n
}

func invalid(format string, args ...any) error {
	return fault.Newf(fault.ErrInvalid, "dense: "+format, args...)
}
