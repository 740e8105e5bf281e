package bindings

// #include <goc10d.h>
import "C"

import (
	"context"
	"errors"
	"runtime"
	"runtime/cgo"
	"unsafe"
)

// caller is what the library's callbacks reach through a handle.
type caller struct {
	interrupt    Interrupt       // of the running call
	ctx          context.Context // for the store
	store        Store
	storeErr     error
	onCompletion func(id uint64, peer int)
	pins         runtime.Pinner // here the handle keeps it reachable, even if the group is never destroyed
}

func callerOf(user C.uintptr_t) *caller { return cgo.Handle(user).Value().(*caller) }

func (c *caller) noteStore(err error) C.int32_t {
	if err == nil {
		return C.GOC10D_OK
	}
	c.storeErr = err
	return C.GOC10D_ABORTED
}

//export goc10dPoll
func goc10dPoll(user C.uintptr_t) C.int32_t {
	switch err := callerOf(user).interrupt.Err(); {
	case err == nil:
		return C.GOC10D_OK
	case errors.Is(err, context.DeadlineExceeded):
		return C.GOC10D_DEADLINE
	default:
		return C.GOC10D_CANCELLED
	}
}

//export goc10dComplete
func goc10dComplete(user C.uintptr_t, id C.uint64_t, peer C.int32_t) {
	callerOf(user).onCompletion(uint64(id), int(peer))
}

//export goc10dStoreSet
func goc10dStoreSet(user C.uintptr_t, key *C.char, value unsafe.Pointer, length C.size_t) C.int32_t {
	c := callerOf(user)
	return c.noteStore(c.store.Set(c.ctx, C.GoString(key), C.GoBytes(value, C.int(length))))
}

//export goc10dStoreGet
func goc10dStoreGet(user C.uintptr_t, key *C.char, value *unsafe.Pointer, length *C.size_t) C.int32_t {
	c := callerOf(user)
	found, err := c.store.Get(c.ctx, C.GoString(key))
	if err == nil {
		*value, *length = C.CBytes(found), C.size_t(len(found))
	}
	return c.noteStore(err)
}
