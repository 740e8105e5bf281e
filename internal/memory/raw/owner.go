package raw

import "sync/atomic"

// owner is shared by all views of memory that the library allocated.
type owner struct {
	state  atomic.Int64 // freedBit, and oneRef for each Retain
	free   func() error // nil for memory that the garbage collector frees
	onCUDA bool
}

const (
	freedBit = 1
	oneRef   = 2
)

func (o *owner) freed() bool { return o.state.Load()&freedBit != 0 }

// Adopt returns t as the owner of its memory: Free leads to one call of free.
func (t Tensor) Adopt(free func() error) Tensor {
	d := *t.Details()
	d.owner = &owner{free: free, onCUDA: t.IsOnCUDA()}
	t.more = &d
	return t
}

// Watch returns a view of t, which has an owner. Any call that takes the view, or one made from it, sets used.
func (t Tensor) Watch(used *atomic.Bool) Tensor {
	d := *t.Details()
	d.used, t.more = used, &d
	return t
}

// use returns the owner, for the check that comes before every use of the memory.
func (d *Details) use() *owner {
	if d.used != nil {
		d.used.Store(true)
	}
	return d.owner
}

// Free makes later use of all views an error, and releases adopted memory once nothing retains it.
func (t Tensor) Free() error {
	if o := t.Details().owner; o != nil && o.state.Or(freedBit) == 0 && o.free != nil {
		return o.free()
	}
	return nil
}

// Retain keeps the memory valid until a matching [Tensor.Release], even if the
// tensor is freed meanwhile.
func (t Tensor) Retain() error {
	if t.more == nil || t.more.owner == nil {
		return nil
	}
	return t.more.retain()
}

// Release ends a successful [Tensor.Retain].
func (t Tensor) Release() {
	if t.more != nil && t.more.owner != nil {
		t.more.owner.release()
	}
}

// retain is apart so that Retain is inlined.
func (d *Details) retain() error {
	o := d.use()
	for {
		state := o.state.Load()
		if state&freedBit != 0 {
			return errFreed
		}
		if o.free == nil || o.state.CompareAndSwap(state, state+oneRef) {
			return nil
		}
	}
}

// release stays out of line so that Release is inlined.
//
//go:noinline
func (o *owner) release() {
	if o.free == nil || o.state.Add(-oneRef) != freedBit {
		return
	}
	// Free has returned, so nobody is left to tell of an error.
	if o.onCUDA { // where freeing waits for every stream, and would hold up a call beyond its deadline
		go func() { _ = o.free() }()
	} else {
		_ = o.free()
	}
}
