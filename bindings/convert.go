package bindings

// #include <goc10d.h>
import "C"

import (
	"runtime"
	"unsafe"
)

// takeError copies and frees an error of the library.
func takeError(e *C.goc10d_error) error {
	if e == nil {
		return nil
	}
	defer C.goc10d_error_free(e)
	return &Error{Code: Code(e.code), Peer: int(e.peer), Origin: int(e.origin), Message: C.GoString(e.message)}
}

func flag(set bool) C.int32_t {
	if set {
		return 1
	}
	return 0
}

// pin converts a tensor for a struct that C reaches through a pointer.
func (t *Tensor) pin(pins *runtime.Pinner) C.goc10d_tensor {
	pins.Pin(t.Data)
	c := C.goc10d_tensor{data: t.Data, count: C.int64_t(t.Count), dtype: C.int32_t(t.DType)}
	if t.View == nil {
		return c
	}
	c.device_type, c.device_index = C.int32_t(t.View.DeviceType), C.int32_t(t.View.DeviceIndex)
	c.stream = C.uintptr_t(t.View.Stream)
	if dims := len(t.View.Layout) / 2; dims > 0 {
		pins.Pin(&t.View.Layout[0])
		c.dims = C.int32_t(dims)
		c.shape = (*C.int64_t)(unsafe.Pointer(&t.View.Layout[0]))
		c.strides = (*C.int64_t)(unsafe.Pointer(&t.View.Layout[dims]))
	}
	return c
}

func pinAll(ts []Tensor, pins *runtime.Pinner) (*C.goc10d_tensor, C.size_t) {
	if len(ts) == 0 {
		return nil, 0
	}
	cs := make([]C.goc10d_tensor, len(ts))
	for i := range ts {
		cs[i] = ts[i].pin(pins)
	}
	pins.Pin(&cs[0])
	return &cs[0], C.size_t(len(cs))
}
