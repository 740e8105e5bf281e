package tensorutil

import (
	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// AssignBuckets groups tensors as the coalesced collectives and PyTorch do. It
// returns the indices of the tensors in each bucket.
//
// Each dtype and device has one open bucket, which closes once it reaches its
// limit. The next bucket of that kind takes the next limit, and the last limit
// repeats. Buckets come in the order of their first tensors.
func AssignBuckets(ts []tensor.Tensor, limitsBytes ...int) ([][]int, error) {
	described := make([]bindings.Tensor, len(ts))
	for i, t := range ts {
		var err error
		if described[i], err = raw.Tensor(t).Binding(); err != nil {
			return nil, err
		}
	}
	limits := make([]int64, len(limitsBytes))
	for i, limit := range limitsBytes {
		limits[i] = int64(limit)
	}
	numbers, err := bindings.AssignBuckets(described, limits)
	if err != nil {
		return nil, fault.FromLibrary(err)
	}
	var buckets [][]int
	for i, number := range numbers {
		if int(number) == len(buckets) {
			buckets = append(buckets, nil)
		}
		buckets[number] = append(buckets[number], i)
	}
	return buckets, nil
}
