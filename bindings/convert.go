package bindings

// #include <goc10d.h>
import "C"

import (
	"runtime"
)

// takeError copies and frees an error of the library.
func takeError(e *C.goc10d_error) error {
	if e == nil {
		return nil
	}
	return copyError(e)
}

// copyError stays apart so that takeError is inlined.
func copyError(e *C.goc10d_error) error {
	defer C.goc10d_error_free(e)
	return &Error{Code: Code(e.code), Peer: int(e.peer), Origin: int(e.origin), Message: C.GoString(e.message)}
}

func flag(set bool) C.int32_t {
	if set {
		return 1
	}
	return 0
}

// describe fills a zeroed struct but for the data's address, and pins the layout of a view.
func (t *Tensor) describe(c *C.goc10d_tensor, pins *runtime.Pinner) {
	c.count, c.dtype = C.int64_t(t.Count), C.int32_t(t.DType)
	if t.View == nil {
		return
	}
	if t.View.describe(c); c.dims > 0 {
		layout := t.View.Layout
		pins.Pin(&layout[0])
		c.shape, c.strides = (*C.int64_t)(&layout[0]), (*C.int64_t)(&layout[c.dims])
	}
}

// describe fills in all but the addresses of the shape and the strides.
func (v *View) describe(c *C.goc10d_tensor) {
	c.device_type, c.device_index = C.int32_t(v.DeviceType), C.int32_t(v.DeviceIndex)
	c.stream, c.dims = C.uintptr_t(v.Stream), C.int32_t(len(v.Layout)/2)
}

// pinAll converts tensors for a struct that C reaches through a pointer.
func pinAll(ts []Tensor, pins *runtime.Pinner) (*C.goc10d_tensor, C.size_t) {
	if len(ts) == 0 {
		return nil, 0
	}
	cs := make([]C.goc10d_tensor, len(ts))
	for i := range ts {
		pins.Pin(ts[i].Data)
		cs[i].data = ts[i].Data
		ts[i].describe(&cs[i], pins)
	}
	pins.Pin(&cs[0])
	return &cs[0], C.size_t(len(cs))
}
