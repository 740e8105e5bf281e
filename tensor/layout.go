package tensor

import (
	"cmp"
	"slices"

	"github.com/goc10d/goc10d/internal/memory/raw"
)

const (
	maxDims     = 32
	maxElements = 1 << 44 // beyond any memory, and far from overflowing a count of bytes
)

type dim struct{ length, stride int }

func newLayout(shape, strides []int) (l raw.Layout, count int, err error) {
	if count, err = countOf(shape); err != nil {
		return raw.Layout{}, 0, err
	}
	if strides == nil {
		strides = rowMajor(shape)
	} else if len(strides) != len(shape) {
		return raw.Layout{}, 0, invalid("shape %v needs %d strides, not %v", shape, len(shape), strides)
	}
	l = raw.Layout{Shape: append([]int{}, shape...), Strides: append([]int{}, strides...)}
	if count == 0 {
		return l, 0, nil
	}
	dims := dimsOf(l)
	if !disjoint(dims) {
		return raw.Layout{}, 0, invalid("strides %v of shape %v are negative, too large, or make elements overlap",
			strides, shape)
	}
	if dims = merge(dims); len(dims) > 1 || len(dims) == 1 && dims[0].stride != 1 {
		l.Merged = make([]int64, 2*len(dims))
		for i, d := range dims {
			l.Merged[i], l.Merged[len(dims)+i] = int64(d.length), int64(d.stride)
		}
	}
	return l, count, nil
}

func countOf(shape []int) (int, error) {
	if len(shape) > maxDims {
		return 0, invalid("a shape has at most %d dimensions, not %d", maxDims, len(shape))
	}
	count := 1
	for _, length := range shape {
		if length < 0 {
			return 0, invalid("shape %v has a negative length", shape)
		}
		if length > 0 && int64(count) > maxElements/int64(length) {
			return 0, invalid("shape %v has more than 2^44 elements", shape)
		}
		count *= max(length, 1)
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	return count, nil
}

func rowMajor(shape []int) []int {
	strides := make([]int, len(shape))
	stride := 1
	for i, length := range slices.Backward(shape) {
		strides[i] = stride
		stride *= max(length, 1)
	}
	return strides
}

// dimsOf leaves out the dimensions of length 1, whose strides mean nothing.
func dimsOf(l raw.Layout) []dim {
	var dims []dim
	for i, length := range l.Shape {
		if length > 1 {
			dims = append(dims, dim{length, l.Strides[i]})
		}
	}
	return dims
}

// merge joins each dimension to the one before it if together they step evenly.
func merge(dims []dim) []dim {
	var merged []dim
	for _, d := range dims {
		if last := len(merged) - 1; last >= 0 && merged[last].stride == d.length*d.stride {
			merged[last] = dim{merged[last].length * d.length, d.stride}
		} else {
			merged = append(merged, d)
		}
	}
	return merged
}

// inAddressOrder sorts dimensions so that row-major order walks up through memory.
func inAddressOrder(dims []dim) []dim {
	return slices.SortedFunc(slices.Values(dims), func(a, b dim) int { return cmp.Compare(b.stride, a.stride) })
}

// disjoint reports whether each stride clears all that the smaller ones reach,
// as it does in every slice and transpose of an array.
func disjoint(dims []dim) bool {
	reach := 1
	for _, d := range slices.Backward(inAddressOrder(dims)) {
		if d.stride < reach || int64(d.stride) > maxElements/int64(d.length) {
			return false
		}
		reach += (d.length - 1) * d.stride
	}
	return true
}
