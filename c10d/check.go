package c10d

import (
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// argument is the dst or the src of a call.
type argument struct {
	role    role
	tensors []tensor.Tensor
	listed  bool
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
// those that only the root passes. It allocates nothing for a good call on a few separate tensors.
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
		return c.checkCoalesced(rank, size)
	case info.src == absent:
		return c.checkTensor(c.Dst, "the tensor")
	case info.dst == rootParts && rank != c.Root:
		c.Dst, c.DstList = tensor.Tensor{}, nil
		return c.checkTensor(c.Src, "src")
	case info.src == rootParts && rank != c.Root:
		c.Src, c.SrcList = tensor.Tensor{}, nil
		return c.checkTensor(c.Dst, "dst")
	case info.form == flat:
		return c.checkFlat(rank, size)
	}
	dst, src := argument{dstRole, c.DstList, true}, argument{srcRole, c.SrcList, true}
	if info.dst == single {
		dst = argument{dstRole, []tensor.Tensor{c.Dst}, false}
	}
	if info.src == single {
		src = argument{srcRole, []tensor.Tensor{c.Src}, false}
	}
	return c.checkLists(dst, src, rank, size)
}

func (c *Call) checkTensor(t tensor.Tensor, label string) error {
	if err := raw.Tensor(t).Check(); err != nil {
		return invalid("%s: %w", label, err)
	}
	if c.Op == Sum {
		return nil
	}
	return c.Op.check(t.DType())
}

func (c *Call) checkEach(a argument) error {
	for i, t := range a.tensors {
		if c.checkTensor(t, "") != nil { // a label would cost more than the check
			return c.checkTensor(t, a.label(i))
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

func (c *Call) checkCoalesced(rank, size int) error {
	if err := checkBufferBytes(c.BufferBytes); err != nil {
		return err
	}
	ts := argument{role: listRole, tensors: c.DstList, listed: true}
	if err := c.checkEach(ts); err != nil {
		return err
	}
	return c.checkApart(ts, argument{}, rank, size)
}

func (c *Call) checkFlat(rank, size int) error {
	if err := c.checkTensor(c.Dst, "dst"); err != nil {
		return err
	}
	if err := c.checkTensor(c.Src, "src"); err != nil {
		return err
	}
	info, dstLen, srcLen := &kinds[c.Kind], c.Dst.Len(), c.Src.Len()
	switch {
	case c.Dst.DType() != c.Src.DType():
		return invalid("dst is %v, but src is %v", c.Dst.DType(), c.Src.DType())
	case c.Kind == KindAllToAll && (dstLen != srcLen || srcLen%size != 0):
		return invalid("dst has %d elements and src %d; they need one length that divides among %d ranks",
			dstLen, srcLen, size)
	case info.src == single && dstLen != size*srcLen:
		return invalid("dst has %d elements, and needs %d: %d from each of %d ranks", dstLen, size*srcLen, srcLen, size)
	case info.dst == single && srcLen != size*dstLen:
		return invalid("src has %d elements, and needs %d: %d for each of %d ranks", srcLen, size*dstLen, dstLen, size)
	case !c.Dst.Overlaps(c.Src):
		return nil
	}
	if !info.inPlace(argument{tensors: []tensor.Tensor{c.Dst}}, 0, argument{tensors: []tensor.Tensor{c.Src}}, 0, rank, size) {
		return errNotInPlace("dst", "src")
	}
	return nil
}

func (c *Call) checkLists(dst, src argument, rank, size int) error {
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
	// The lengths of the other ranks' parts are compared with theirs later.
	d, s := min(rank, len(dst.tensors)-1), min(rank, len(src.tensors)-1)
	if got, sent := dst.tensors[d].Len(), src.tensors[s].Len(); got != sent {
		return invalid("this rank's own part has %d elements in %s, but %d in %s", sent, src.label(s), got, dst.label(d))
	}
	return c.checkApart(dst, src, rank, size)
}

// checkApart refuses memory that would be written twice, or written and read. The exception is
// an in-place all-gather or reduce-scatter of one tensor for each rank.
func (c *Call) checkApart(dst, src argument, rank, size int) error {
	info, written := &kinds[c.Kind], len(dst.tensors)
	all := dst.tensors
	if len(src.tensors) > 0 {
		all = append(append(make([]tensor.Tensor, 0, tensorutil.FewTensors), all...), src.tensors...)
	}
	d, s, found := tensorutil.FindOverlap(all, func(d, s int) bool {
		return d < written && (s < written || !info.inPlace(dst, d, src, s-written, rank, size))
	})
	switch {
	case !found:
		return nil
	case s < written:
		return invalid("%s overlaps %s", dst.label(d), dst.label(s))
	case info.form == multi:
		return invalid("%s overlaps %s", dst.label(d), src.label(s-written))
	}
	return errNotInPlace(dst.label(d), src.label(s-written))
}

func errNotInPlace(dst, src string) error {
	return invalid("%s overlaps %s; only in an all-gather or a reduce-scatter may one be "+
		"exactly this rank's part of the other", dst, src)
}

// inPlace reports whether the d-th tensor of dst and the s-th of src may share their memory.
func (info *kindInfo) inPlace(dst argument, d int, src argument, s, rank, size int) bool {
	switch {
	case info.form == multi:
		return false
	case info.base == KindAllGather:
		return isOwnPart(src.tensors[s], dst, d, rank, size)
	}
	return info.base == KindReduceScatter && isOwnPart(dst.tensors[d], src, s, rank, size)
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
