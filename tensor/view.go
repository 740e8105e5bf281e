package tensor

import (
	"unsafe"

	"github.com/goc10d/goc10d/internal/memory/raw"
)

// view returns the elements of t from offset on, in another layout.
func (t Tensor) view(offset int, shape, strides []int) (Tensor, error) {
	if err := raw.Tensor(t).Check(); err != nil {
		return Tensor{}, err
	}
	l, count, err := newLayout(shape, strides)
	if err != nil {
		return Tensor{}, err
	}
	data := t.UnsafePointer()
	if count > 0 { // an empty view could point past the end, which Go forbids
		data = unsafe.Add(data, offset*t.DType().Size())
	}
	d := *t.details()
	d.Layout = l
	return Tensor(raw.Slice(data, count, uint8(t.DType())).With(d)), nil
}

// Reshape views the elements of a contiguous tensor in another shape.
func (t Tensor) Reshape(shape ...int) (Tensor, error) {
	if !t.Contiguous() {
		return Tensor{}, invalid("only adjacent elements can be reshaped: Copy this view first")
	}
	reshaped, err := t.view(0, shape, nil)
	if err == nil && reshaped.Len() != t.Len() {
		return Tensor{}, invalid("shape %v does not hold %d elements", shape, t.Len())
	}
	return reshaped, err
}

// Narrow views length indices of one dimension, from start on.
func (t Tensor) Narrow(dim, start, length int) (Tensor, error) {
	shape, strides := t.Shape(), t.Strides()
	if dim < 0 || dim >= len(shape) {
		return Tensor{}, invalid("shape %v has no dimension %d", shape, dim)
	}
	if start < 0 || length < 0 || length > shape[dim]-start {
		return Tensor{}, invalid("dimension %d of shape %v has no %d indices from %d on", dim, shape, length, start)
	}
	shape[dim] = length
	return t.view(start*strides[dim], shape, strides)
}

// Split cuts the first dimension into views of the given lengths, which must
// add up to its own. The List collectives take them as uneven parts.
func (t Tensor) Split(lengths ...int) ([]Tensor, error) {
	parts := make([]Tensor, len(lengths))
	shape, start := t.Shape(), 0
	for i, length := range lengths {
		part, err := t.Narrow(0, start, length)
		if err != nil {
			return nil, err
		}
		parts[i], start = part, start+length
	}
	if len(shape) == 0 || start != shape[0] {
		return nil, invalid("lengths %v do not add up to the first dimension of shape %v", lengths, shape)
	}
	return parts, nil
}

// Transpose views the tensor with two dimensions swapped.
func (t Tensor) Transpose(i, j int) (Tensor, error) {
	shape, strides := t.Shape(), t.Strides()
	if min(i, j) < 0 || max(i, j) >= len(shape) {
		return Tensor{}, invalid("shape %v has no dimensions %d and %d", shape, i, j)
	}
	shape[i], shape[j] = shape[j], shape[i]
	strides[i], strides[j] = strides[j], strides[i]
	return t.view(0, shape, strides)
}
