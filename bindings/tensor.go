package bindings

// #include <goc10d.h>
import "C"

import (
	"runtime"
	"unsafe"
)

// Copy copies between tensors of one count that do not overlap. Their dtypes may differ as goc10d_copy allows.
func Copy(dst, src Tensor) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	to, _ := pinAll([]Tensor{dst}, &pins)
	from, _ := pinAll([]Tensor{src}, &pins)
	return takeError(C.goc10d_copy(to, from))
}

// AssignBuckets returns the number of each tensor's bucket.
func AssignBuckets(ts []Tensor, limitsBytes []int64) ([]int64, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	tensors, count := pinAll(ts, &pins)
	buckets := make([]int64, len(ts))
	err := takeError(C.goc10d_assign_buckets(tensors, count,
		(*C.int64_t)(unsafe.SliceData(limitsBytes)), C.size_t(len(limitsBytes)),
		(*C.int64_t)(unsafe.SliceData(buckets))))
	return buckets, err
}
