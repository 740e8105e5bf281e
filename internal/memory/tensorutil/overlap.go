package tensorutil

import (
	"cmp"
	"slices"

	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// FindOverlap returns two of ts that share a byte, the earlier one first. If matters is not nil,
// it passes over the pairs for which that reports false. It takes n log n time for separate
// tensors, and for the rows, columns or tiles of one tensor.
func FindOverlap(ts []tensor.Tensor, matters func(i, j int) bool) (first, second int, found bool) {
	if len(ts) < 2 || spansApart(ts) {
		return 0, 0, false
	}
	all := make([]footprint, 0, len(ts))
	for i, t := range ts {
		if t.Len() > 0 {
			all = append(all, footprintOf(t, i))
		}
	}
	found = anyClosePair(all, func(i, j int) bool {
		first, second = min(i, j), max(i, j)
		return (matters == nil || matters(first, second)) && ts[first].Overlaps(ts[second])
	})
	return first, second, found
}

// FewTensors is how many separate tensors FindOverlap clears without allocating.
const FewTensors = 32

// spansApart reports that no tensor lies between another's first and last byte, which is the usual case.
func spansApart(ts []tensor.Tensor) bool {
	type span struct{ start, end uintptr }
	spans, sorted := slices.Grow(make([]span, 0, FewTensors), len(ts)), true
	for _, t := range ts {
		if t.Len() == 0 {
			continue
		}
		s := span{uintptr(t.UnsafePointer()), uintptr(t.UnsafePointer()) + uintptr(t.Bytes())}
		if !t.Contiguous() {
			s.end = footprintOf(t, 0).end
		}
		sorted = sorted && (len(spans) == 0 || spans[len(spans)-1].end <= s.start)
		spans = append(spans, s)
	}
	if sorted {
		return true
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for i := 1; i < len(spans); i++ {
		if spans[i].start < spans[i-1].end {
			return false
		}
	}
	return true
}

// A footprint bounds a tensor's bytes. They lie in [start, end), in runs that begin a multiple
// of period after start.
type footprint struct {
	index       int
	start, end  uintptr
	run, period uintptr // the period is 0 for a single run
}

func footprintOf(t tensor.Tensor, index int) footprint {
	start, size := uintptr(t.UnsafePointer()), uintptr(t.DType().Size())
	merged := raw.Tensor(t).Details().Merged
	if merged == nil {
		return footprint{index: index, start: start, end: start + uintptr(t.Bytes()), run: uintptr(t.Bytes())}
	}
	f := footprint{index: index, start: start, end: start + size, run: size}
	for dim, length := range merged[:len(merged)/2] {
		stride := uintptr(merged[len(merged)/2+dim]) * size
		f.end += uintptr(length-1) * stride
		if stride == size {
			f.run += uintptr(length-1) * size
		} else {
			f.period = gcd(f.period, stride)
		}
	}
	return f
}

func gcd(a, b uintptr) uintptr {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// anyClosePair tries test on the pairs that neither their addresses nor their phases tell apart.
func anyClosePair(all []footprint, test func(i, j int) bool) bool {
	return anyCluster(all, addresses, func(near []footprint) bool {
		phases, ok := phasesOf(near)
		if !ok {
			return sweep(near, test)
		}
		return anyCluster(near, phases, func(inPhase []footprint) bool {
			if len(inPhase) < len(near) {
				return anyClosePair(inPhase, test)
			}
			return sweep(inPhase, test)
		})
	})
}

// An interval maps a footprint to a half-open range.
type interval func(footprint) (start, end uintptr)

func addresses(f footprint) (start, end uintptr) { return f.start, f.end }

// phasesOf places the runs within their common period, as the columns of a matrix lie within a row.
// It fails if one would reach into the next period. The footprints come in order of address.
func phasesOf(near []footprint) (interval, bool) {
	var period uintptr
	for _, f := range near {
		period = gcd(period, f.period)
	}
	origin := near[0].start
	phases := func(f footprint) (start, end uintptr) {
		start = (f.start - origin) % period
		return start, start + f.run
	}
	return phases, period != 0 && !slices.ContainsFunc(near, func(f footprint) bool {
		_, end := phases(f)
		return end > period
	})
}

func sortBy(all []footprint, of interval) {
	slices.SortFunc(all, func(a, b footprint) int {
		aStart, _ := of(a)
		bStart, _ := of(b)
		return cmp.Or(cmp.Compare(aStart, bStart), cmp.Compare(a.index, b.index))
	})
}

// anyCluster tries test on each set of two or more footprints whose intervals hang together.
func anyCluster(all []footprint, of interval, test func([]footprint) bool) bool {
	sortBy(all, of)
	for len(all) > 0 {
		_, reach := of(all[0])
		n := 1
		for ; n < len(all); n++ {
			start, end := of(all[n])
			if start >= reach {
				break
			}
			reach = max(reach, end)
		}
		if n > 1 && test(all[:n]) {
			return true
		}
		all = all[n:]
	}
	return false
}

// sweep tries test on each pair whose addresses meet.
func sweep(all []footprint, test func(i, j int) bool) bool {
	sortBy(all, addresses)
	for n, a := range all {
		for _, b := range all[n+1:] {
			if b.start >= a.end {
				break
			}
			if test(a.index, b.index) {
				return true
			}
		}
	}
	return false
}
