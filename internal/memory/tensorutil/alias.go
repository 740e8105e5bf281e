package tensorutil

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/tensor"
)

// A region is the memory that a tensor covers. A tensor, its transposes and its reshapes have equal
// regions.
type region struct {
	device tensor.Device
	dtype  tensor.DType
	start  uintptr
	end    uintptr
	gaps   string // the layout, if the elements do not fill the memory from first to last
}

// regionOf reports false for a tensor that covers no memory.
func regionOf(t tensor.Tensor) (region, bool) {
	if !IsSet(t) || t.Len() == 0 {
		return region{}, false
	}
	type axis struct{ stride, size int }
	var axes []axis
	span, strides := 1, t.Strides()
	for dim, size := range t.Shape() {
		if size > 1 {
			axes = append(axes, axis{strides[dim], size})
			span += (size - 1) * strides[dim]
		}
	}
	start := uintptr(t.UnsafePointer())
	r := region{device: t.Device(), dtype: t.DType(), start: start, end: start + uintptr(span*t.DType().Size())}
	if span != t.Len() {
		slices.SortFunc(axes, func(a, b axis) int { return cmp.Compare(a.stride, b.stride) })
		r.gaps = fmt.Sprint(axes)
	}
	return r, true
}

// Originals returns, for each tensor, the index of the first one with the same memory.
func Originals(ts []tensor.Tensor) []int {
	first := make([]int, len(ts))
	seen := map[region]int{}
	for i, t := range ts {
		first[i] = i
		r, ok := regionOf(t)
		if !ok {
			continue
		}
		if j, ok := seen[r]; ok {
			first[i] = j
		} else {
			seen[r] = i
		}
	}
	return first
}

// Distinct returns ts without the tensors that are unset or repeat an earlier one's memory.
func Distinct(ts []tensor.Tensor) []tensor.Tensor {
	var kept []tensor.Tensor
	for i, first := range Originals(ts) {
		if first == i && IsSet(ts[i]) {
			kept = append(kept, ts[i])
		}
	}
	return kept
}

// PartialOverlap finds two tensors that share some of their memory but not all.
func PartialOverlap(ts []tensor.Tensor) (i, j int, found bool) {
	unique := make([]tensor.Tensor, len(ts))
	for i, first := range Originals(ts) {
		if first == i {
			unique[i] = ts[i]
		}
	}
	return FindOverlap(unique, nil)
}

// IsSet reports whether t is not the zero Tensor.
func IsSet(t tensor.Tensor) bool { return t.DType() != 0 }
