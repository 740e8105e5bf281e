package tensor

import (
	"sync/atomic"
	"unsafe"
)

// owner is shared by all views of memory from New or Adopt.
type owner struct {
	state   atomic.Int64 // freedBit, and oneHold for each hold
	release func() error // nil for memory that the garbage collector frees
}

const (
	freedBit = 1
	oneHold  = 2
)

func (o *owner) freed() bool { return o.state.Load()&freedBit != 0 }

// Adopt is like [Wrap] for adjacent elements, but the tensor owns the memory:
// [Tensor.Free] leads to one call of release. If Adopt fails, nothing does.
func Adopt(data unsafe.Pointer, d Device, t DType, shape []int, release func() error) (Tensor, error) {
	adopted, err := Wrap(data, d, t, shape, nil)
	if err == nil {
		adopted.more.owner = &owner{release: release}
	}
	return adopted, err
}

// Free releases memory from [New] or [Adopt], for all views of it: their later
// use is an error. Calls that were made earlier still complete, and the memory
// goes once the last of them lets go. Free may be repeated, and does nothing to
// memory that the caller owns.
func (t Tensor) Free() error {
	if o := t.details().owner; o != nil && o.state.Or(freedBit) == 0 && o.release != nil {
		return o.release()
	}
	return nil
}

// Hold keeps the memory valid until a matching [Tensor.Release], even if the
// tensor is freed meanwhile. The collectives hold their tensors by themselves.
func (t Tensor) Hold() error {
	if t.more == nil || t.more.owner == nil {
		return nil
	}
	return t.more.owner.hold()
}

// Release ends a successful [Tensor.Hold].
func (t Tensor) Release() {
	if t.more != nil && t.more.owner != nil {
		t.more.owner.letGo()
	}
}

func (o *owner) hold() error {
	for {
		state := o.state.Load()
		if state&freedBit != 0 {
			return errFreed
		}
		if o.release == nil || o.state.CompareAndSwap(state, state+oneHold) {
			return nil
		}
	}
}

// letGo stays out of line so that Release is inlined.
//
//go:noinline
func (o *owner) letGo() {
	if o.release != nil && o.state.Add(-oneHold) == freedBit {
		_ = o.release() // Free has returned, so nobody is left to tell
	}
}
