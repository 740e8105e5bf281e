package c10d

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// argument is the dst or the src of a call.
type argument struct {
	role    role
	tensors []tensor.Tensor
	listed  bool
	parted  bool // it holds a part for every rank
}

// role names an argument. As a string field, printing it would move the argument's tensors to the heap.
type role uint8

const (
	dstRole role = iota
	srcRole
	listRole
)

func (r role) String() string { return [...]string{"dst", "src", "ts"}[r] }

func (a argument) label(i int) string {
	if a.listed {
		return fmt.Sprintf("%v[%d]", a.role, i)
	}
	return a.role.String()
}

// check refuses bad arguments in the same words for every backend, and drops
// those that only the root passes. It allocates nothing for a good flat call.
func (c *Call) check(rank, size int) error {
	info := &kinds[c.Kind]
	if info.rooted && (c.Root < 0 || c.Root >= size) {
		return invalid("root %d is outside the group of %d ranks", c.Root, size)
	}
	switch {
	case info.dst == absent:
		return nil
	case info.form == multi:
		return c.checkMulti(rank, size)
	case info.dst == many:
		return c.checkCoalesced()
	case info.src == absent:
		return c.checkTensor(&c.Dst, func() string { return "the tensor" })
	case info.dst == rootParts && rank != c.Root:
		c.Dst, c.DstList = tensor.Tensor{}, nil
		return c.checkTensor(&c.Src, func() string { return "src" })
	case info.src == rootParts && rank != c.Root:
		c.Src, c.SrcList = tensor.Tensor{}, nil
		return c.checkTensor(&c.Dst, func() string { return "dst" })
	}

	dst := argument{dstRole, []tensor.Tensor{c.Dst}, false, info.dst != single}
	if dst.parted && info.form == list {
		dst.tensors, dst.listed = c.DstList, true
	}
	src := argument{srcRole, []tensor.Tensor{c.Src}, false, info.src != single}
	if src.parted && info.form == list {
		src.tensors, src.listed = c.SrcList, true
	}
	return c.checkPair(dst, src, rank, size)
}

func (c *Call) checkTensor(t *tensor.Tensor, label func() string) error {
	if err := raw.Tensor(*t).Check(); err != nil {
		return invalid("%s: %w", label(), err)
	}
	return c.Op.check(t.DType())
}

func (c *Call) checkEach(a argument) error {
	for i := range a.tensors {
		if err := c.checkTensor(&a.tensors[i], func() string { return a.label(i) }); err != nil {
			return err
		}
	}
	return nil
}

func checkBufferBytes(bufferBytes int) error {
	if bufferBytes <= 0 {
		return invalid("bufferBytes is %d, and must be positive", bufferBytes)
	}
	return nil
}

func (c *Call) checkCoalesced() error {
	if err := checkBufferBytes(c.BufferBytes); err != nil {
		return err
	}
	ts := argument{role: listRole, tensors: c.DstList, listed: true}
	if err := c.checkEach(ts); err != nil {
		return err
	}
	return checkApart(ts)
}

func (c *Call) checkPair(dst, src argument, rank, size int) error {
	for _, a := range [...]argument{dst, src} {
		if a.listed && len(a.tensors) != size {
			return invalid("%s has %d tensors, and needs one for each of %d ranks", a.role, len(a.tensors), size)
		}
		if err := c.checkEach(a); err != nil {
			return err
		}
		for i, t := range a.tensors {
			if want := dst.tensors[0].DType(); t.DType() != want {
				return invalid("%s is %v, but %s is %v", dst.label(0), want, a.label(i), t.DType())
			}
		}
	}
	if err := checkLengths(dst, src, rank, size); err != nil {
		return err
	}
	if err := checkApart(dst); err != nil {
		return err
	}
	return c.checkInPlace(dst, src, rank, size)
}

func checkLengths(dst, src argument, rank, size int) error {
	if dst.listed || src.listed {
		// The lengths of the other ranks' parts are compared with theirs later.
		d, s := min(rank, len(dst.tensors)-1), min(rank, len(src.tensors)-1)
		if got, sent := dst.tensors[d].Len(), src.tensors[s].Len(); got != sent {
			return invalid("this rank's own part has %d elements in %s, but %d in %s",
				sent, src.label(s), got, dst.label(d))
		}
		return nil
	}
	dstLen, srcLen := dst.tensors[0].Len(), src.tensors[0].Len()
	switch {
	case dst.parted && src.parted && (dstLen != srcLen || srcLen%size != 0):
		return invalid("dst has %d elements and src %d; they need one length that divides among %d ranks",
			dstLen, srcLen, size)
	case !src.parted && dstLen != size*srcLen:
		return invalid("dst has %d elements, and needs %d: %d from each of %d ranks", dstLen, size*srcLen, srcLen, size)
	case !dst.parted && srcLen != size*dstLen:
		return invalid("src has %d elements, and needs %d: %d for each of %d ranks", srcLen, size*dstLen, dstLen, size)
	}
	return nil
}

// checkInPlace allows only the overlap of an in-place all-gather or reduce-scatter.
func (c *Call) checkInPlace(dst, src argument, rank, size int) error {
	base := kinds[c.Kind].base
	for d, to := range dst.tensors {
		for s, from := range src.tensors {
			switch {
			case !to.Overlaps(from):
			case base == KindAllGather && isOwnPart(from, dst, d, rank, size):
			case base == KindReduceScatter && isOwnPart(to, src, s, rank, size):
			default:
				return invalid("%s overlaps %s; only in an all-gather or a reduce-scatter may one be "+
					"exactly this rank's part of the other", dst.label(d), src.label(s))
			}
		}
	}
	return nil
}

// isOwnPart reports whether t is the given rank's part of whole, found in its i-th tensor.
func isOwnPart(t tensor.Tensor, whole argument, i, rank, size int) bool {
	all := whole.tensors[i]
	switch {
	case whole.listed:
		return i == rank && t.Aliases(all)
	case size == 1:
		return t.Aliases(all)
	case all.Contiguous():
		return t.Contiguous() && address(t) == address(all)+uintptr(rank*t.Bytes())
	}
	shape := all.Shape()
	dim := slices.IndexFunc(shape, func(length int) bool { return length > 1 })
	part, err := all.Narrow(dim, rank*(shape[dim]/size), shape[dim]/size)
	return err == nil && t.Aliases(part)
}

func address(t tensor.Tensor) uintptr { return uintptr(t.UnsafePointer()) }

// checkApart refuses tensors that would be written twice.
func checkApart(a argument) error {
	if i, j, found := findOverlap(a.tensors); found {
		return invalid("%s overlaps %s", a.label(i), a.label(j))
	}
	return nil
}

func findOverlap(ts []tensor.Tensor) (first, second int, found bool) {
	if len(ts) < 2 {
		return 0, 0, false
	}
	order := make([]int, len(ts))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return cmp.Compare(address(ts[i]), address(ts[j])) })
	for n, i := range order {
		t := ts[i]
		end := uintptr(math.MaxUint)
		if t.Contiguous() {
			end = address(t) + uintptr(t.Bytes())
		}
		for _, j := range order[n+1:] {
			if address(ts[j]) >= end {
				break
			}
			if t.Overlaps(ts[j]) {
				return min(i, j), max(i, j), true
			}
		}
	}
	return 0, 0, false
}

func (c *Call) checkTransfer(size int) error {
	if (c.Peer < 0 || c.Peer >= size) && (c.Kind != KindRecv || c.Peer != AnySource) {
		return invalid("peer %d is outside the group of %d ranks", c.Peer, size)
	}
	if c.Tag < 0 {
		return invalid("tag %d is negative", c.Tag)
	}
	return c.checkTensor(&c.Dst, func() string { return "the tensor" })
}

// retain keeps the call's memory from being freed until release.
func (c *Call) retain() error {
	lists := [...][]tensor.Tensor{{c.Dst, c.Src}, c.DstList, c.SrcList}
	for l, list := range lists {
		for i := range list {
			if err := raw.Tensor(list[i]).Retain(); err != nil {
				releaseAll(list[:i])
				releaseAll(lists[:l]...)
				return err
			}
		}
	}
	return nil
}

func (c *Call) release() { releaseAll([]tensor.Tensor{c.Dst, c.Src}, c.DstList, c.SrcList) }

func releaseAll(lists ...[]tensor.Tensor) {
	for _, list := range lists {
		for i := range list {
			raw.Tensor(list[i]).Release()
		}
	}
}
