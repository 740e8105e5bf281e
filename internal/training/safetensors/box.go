package safetensors

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
)

// A Box is a block of a tensor: Size indices along each dimension, from Offset on.
type Box struct{ Offset, Size []int }

// Whole returns the box that is all of a shape.
func Whole(shape []int) Box { return Box{make([]int, len(shape)), shape} }

func (b Box) String() string { return fmt.Sprintf("%v at %v", b.Size, b.Offset) }

// Len returns the number of elements.
func (b Box) Len() int { return volume(b.Size) }

// Within reports whether the box lies inside a tensor of the given shape.
func (b Box) Within(shape []int) bool {
	if len(b.Offset) != len(shape) || len(b.Size) != len(shape) {
		return false
	}
	for dim, length := range shape {
		if b.Offset[dim] < 0 || b.Size[dim] < 0 || length < b.Offset[dim] || b.Size[dim] > length-b.Offset[dim] {
			return false
		}
	}
	return true
}

func (b Box) end(dim int) int { return b.Offset[dim] + b.Size[dim] }

func (b Box) meets(other Box) bool {
	for dim := range b.Size {
		if max(b.Offset[dim], other.Offset[dim]) >= min(b.end(dim), other.end(dim)) {
			return false
		}
	}
	return true
}

// intersect takes a box that meets b.
func (b Box) intersect(other Box) Box {
	both := Box{make([]int, len(b.Size)), make([]int, len(b.Size))}
	for dim := range b.Size {
		both.Offset[dim] = max(b.Offset[dim], other.Offset[dim])
		both.Size[dim] = min(b.end(dim), other.end(dim)) - both.Offset[dim]
	}
	return both
}

// indexOf returns the place of a point of the tensor among the box's elements, in row-major order.
func (b Box) indexOf(point []int) (index int) {
	for dim, length := range b.Size {
		index = index*length + point[dim] - b.Offset[dim]
	}
	return index
}

// points yields, in row-major order, the points of the box that differ from its first in the
// leading dims dimensions alone. It reuses the slice.
func (b Box) points(dims int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		for point := slices.Clone(b.Offset); yield(point); {
			dim := dims - 1
			for ; dim >= 0 && point[dim]+1 == b.end(dim); dim-- {
				point[dim] = b.Offset[dim]
			}
			if dim < 0 {
				return
			}
			point[dim]++
		}
	}
}

// tiles cuts the box into ones of at most limit elements, which follow each other in row-major order.
func (b Box) tiles(limit int) iter.Seq[Box] {
	return func(yield func(Box) bool) {
		if b.Len() <= limit {
			if b.Len() > 0 {
				yield(b)
			}
			return
		}
		cut := 0
		for volume(b.Size[cut+1:]) > limit {
			cut++
		}
		step := limit / volume(b.Size[cut+1:])
		for point := range b.points(cut) {
			for start := b.Offset[cut]; start < b.end(cut); start += step {
				tile := Box{slices.Clone(point), slices.Concat(slices.Repeat([]int{1}, cut), b.Size[cut:])}
				tile.Offset[cut], tile.Size[cut] = start, min(step, b.end(cut)-start)
				if !yield(tile) {
					return
				}
			}
		}
	}
}

func volume(shape []int) int {
	count := 1
	for _, length := range shape {
		count *= length
	}
	return count
}

// checkedVolume refuses a negative length, and a count whose bytes could overflow.
func checkedVolume(shape []int) (count int64, ok bool) {
	count = 1
	for _, length := range shape {
		if length < 0 || length > 0 && count > math.MaxInt64/16/int64(length) {
			return 0, false
		}
		count *= int64(length)
	}
	return count, true
}

// CheckCover makes sure that boxes, which lie within shape and are not empty, hold each
// element exactly once. owner names whatever has a box.
func CheckCover(shape []int, boxes []Box, owner func(box int) string) error {
	whole, ok := checkedVolume(shape)
	if !ok {
		return fmt.Errorf("its shape %v is too large", shape)
	}
	if i, j, found := findOverlap(boxes); found {
		return fmt.Errorf("%v in %s overlaps %v in %s", boxes[i], owner(i), boxes[j], owner(j))
	}
	var covered int64
	for _, box := range boxes {
		covered += int64(box.Len())
	}
	if covered == whole {
		return nil
	}
	gap := fmt.Sprintf("its shards leave a gap of %d of the %d elements of %v", whole-covered, whole, shape)
	if point, beside := findGap(shape, boxes); beside >= 0 {
		gap += fmt.Sprintf(", at %v beside the shard in %s", point, owner(beside))
	}
	return errors.New(gap)
}

// findOverlap sweeps along the dimension that has the most cuts, so a box meets few candidates.
func findOverlap(boxes []Box) (i, j int, found bool) {
	if len(boxes) < 2 || len(boxes[0].Size) == 0 {
		return 0, 1, len(boxes) > 1
	}
	sweep, mostCuts := 0, 0
	for dim := range boxes[0].Size {
		cuts := map[int]bool{}
		for _, box := range boxes {
			cuts[box.Offset[dim]] = true
		}
		if len(cuts) > mostCuts {
			sweep, mostCuts = dim, len(cuts)
		}
	}
	order := make([]int, len(boxes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(boxes[i].Offset[sweep], boxes[j].Offset[sweep]) })
	for n, i := range order {
		for _, j := range order[n+1:] {
			if boxes[j].Offset[sweep] >= boxes[i].end(sweep) {
				break
			}
			if boxes[i].meets(boxes[j]) {
				return i, j, true
			}
		}
	}
	return 0, 0, false
}

// findGap looks for a missing element next to the first corner of a box or past its end, and returns -1 if there is none.
func findGap(shape []int, boxes []Box) (point []int, beside int) {
	for i, box := range boxes {
		for dim := range shape {
			for _, index := range []int{box.Offset[dim] - 1, box.end(dim)} {
				element := Box{slices.Clone(box.Offset), slices.Repeat([]int{1}, len(shape))}
				if element.Offset[dim] = index; element.Within(shape) && !slices.ContainsFunc(boxes, element.meets) {
					return element.Offset, i
				}
			}
		}
	}
	return nil, -1
}
