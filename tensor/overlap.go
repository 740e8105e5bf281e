package tensor

import (
	"iter"
	"slices"

	"github.com/goc10d/goc10d/internal/memory/raw"
)

// Aliases reports whether t and u view the same elements in the same order, whatever their shapes.
func (t Tensor) Aliases(u Tensor) bool {
	return t.UnsafePointer() == u.UnsafePointer() && t.Len() == u.Len() && t.DType() == u.DType() &&
		t.Device() == u.Device() && slices.Equal(t.details().Merged, u.details().Merged)
}

// Overlaps reports whether t and u share a byte. Views that only interleave,
// such as two columns of a matrix, do not.
func (t Tensor) Overlaps(u Tensor) bool {
	if t.Len() == 0 || u.Len() == 0 {
		return false
	}
	if raw.Tensor(t).IsPlain() && raw.Tensor(u).IsPlain() { // every small collective asks this
		return t.leading(t.Len()).meets(u.leading(u.Len()))
	}
	if t.Device() != u.Device() || !t.extent().meets(u.extent()) {
		return false
	}
	if t.Contiguous() && u.Contiguous() {
		return true
	}
	return t.runs().meet(u.runs())
}

// span is a half-open range of addresses.
type span struct{ start, end uintptr }

func (s span) meets(other span) bool { return s.start < other.end && other.start < s.end }

func (t Tensor) extent() span {
	reach := t.Len()
	if merged := t.details().Merged; merged != nil {
		reach = 1
		for i, length := range merged[:len(merged)/2] {
			reach += int((length - 1) * merged[len(merged)/2+i])
		}
	}
	return t.leading(reach)
}

// leading returns the addresses of n contiguous elements, from t's first on.
func (t Tensor) leading(n int) span {
	start := uintptr(t.UnsafePointer())
	return span{start, start + uintptr(n*t.DType().Size())}
}

// runs is a tensor's memory as equal stretches of contiguous bytes.
type runs struct {
	first span
	dims  []dim // that repeat it, in address order, with strides in bytes
}

func (t Tensor) runs() runs {
	if t.Contiguous() {
		return runs{first: t.extent()}
	}
	dims, length := merge(inAddressOrder(dimsOf(t.details().Layout))), 1
	if last := len(dims) - 1; dims[last].stride == 1 {
		dims, length = dims[:last], dims[last].length
	}
	for i := range dims {
		dims[i].stride *= t.DType().Size()
	}
	return runs{t.leading(length), dims}
}

// all yields the stretches in ascending order.
func (r runs) all() iter.Seq[span] {
	return func(yield func(span) bool) { r.walk(yield) }
}

func (r runs) walk(yield func(span) bool) bool {
	if len(r.dims) == 0 {
		return yield(r.first)
	}
	for i := range r.dims[0].length {
		offset := uintptr(i * r.dims[0].stride)
		if !(runs{span{r.first.start + offset, r.first.end + offset}, r.dims[1:]}).walk(yield) {
			return false
		}
	}
	return true
}

func (r runs) meet(other runs) bool {
	if r.outOfPhase(other) {
		return false
	}
	next, stop := iter.Pull(other.all())
	defer stop()
	theirs, more := next()
	for ours := range r.all() {
		for more && theirs.end <= ours.start {
			theirs, more = next()
		}
		if !more || ours.meets(theirs) {
			return more
		}
	}
	return false
}

// outOfPhase settles the usual case without a walk: both repeat with a common
// period, and their stretches fall in different parts of it.
func (r runs) outOfPhase(other runs) bool {
	var period uintptr
	for _, d := range slices.Concat(r.dims, other.dims) {
		for rest := uintptr(d.stride); rest != 0; {
			period, rest = rest, period%rest
		}
	}
	if period == 0 {
		return false
	}
	gap := (other.first.start%period + period - r.first.start%period) % period
	return gap >= r.first.end-r.first.start && gap+other.first.end-other.first.start <= period
}
