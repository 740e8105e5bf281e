package raw

import "sync/atomic"

// owner is shared by all views of memory that the library allocated.
type owner struct {
	state   atomic.Int64 // freedBit, and oneHold for each hold
	release func() error // nil for memory that the garbage collector frees
}

const (
	freedBit = 1
	oneHold  = 2
)

func (o *owner) freed() bool { return o.state.Load()&freedBit != 0 }

// Adopt returns t as the owner of its memory: Free leads to one call of release.
func (t Tensor) Adopt(release func() error) Tensor {
	d := *t.Details()
	d.owner = &owner{release: release}
	t.more = &d
	return t
}

// Free makes later use of all views an error, and releases adopted memory once nothing holds it.
func (t Tensor) Free() error {
	if o := t.Details().owner; o != nil && o.state.Or(freedBit) == 0 && o.release != nil {
		return o.release()
	}
	return nil
}

// Hold keeps the memory valid until a matching [Tensor.Release], even if the
// tensor is freed meanwhile.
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
