package bindings

/*
#include <goc10d.h>
#include <stdlib.h>

extern int32_t goc10dPoll(uintptr_t);
extern int32_t goc10dStoreSet(uintptr_t, char*, void*, size_t);
extern int32_t goc10dStoreGet(uintptr_t, char*, void**, size_t*);

static int32_t store_set(uintptr_t user, const char* key, const void* value, size_t len) {
	return goc10dStoreSet(user, (char*)key, (void*)value, len);
}
static int32_t store_get(uintptr_t user, const char* key, void** value, size_t* len) {
	return goc10dStoreGet(user, (char*)key, value, len);
}
static goc10d_store store_of(uintptr_t user) { return (goc10d_store){user, store_set, store_get}; }
static goc10d_interrupt interrupt_of(uintptr_t user) { return (goc10d_interrupt){goc10dPoll, user}; }
*/
import "C"

import (
	"context"
	"fmt"
	"runtime/cgo"
	"unsafe"
)

// Group is a handle on a group of the library. One goroutine at a time may describe
// and run a collective, and one be in Await or SendRecv. Destroy comes after all other calls have returned.
type Group struct {
	c         *C.goc10d_group
	caller    *caller
	handle    cgo.Handle
	next      collective
	transfers transferState
	waits     [2]Waits
}

// NewGroup returns once all ranks have joined. An error of the store is returned as it is.
func NewGroup(ctx context.Context, cfg Config) (*Group, error) {
	if version := C.goc10d_abi_version(); version < C.GOC10D_ABI_VERSION {
		return nil, unavailable(fmt.Sprintf("libgoc10d has ABI version %d, and this program needs %d",
			version, C.GOC10D_ABI_VERSION))
	}
	backend, address := C.CString(cfg.Backend), C.CString(cfg.Address)
	defer C.free(unsafe.Pointer(backend))
	defer C.free(unsafe.Pointer(address))
	joiner := &caller{interrupt: ctx, ctx: ctx, store: cfg.Store}
	handle := cgo.NewHandle(joiner)
	config := C.goc10d_config{
		struct_size:     C.sizeof_goc10d_config,
		backend:         backend,
		rank:            C.int32_t(cfg.Rank),
		size:            C.int32_t(cfg.Size),
		timeout_ns:      C.int64_t(cfg.Timeout),
		host_timeout_ns: C.int64_t(cfg.HostTimeout),
		interrupt:       C.interrupt_of(C.uintptr_t(handle)),
		address:         address,
		skip_call_check: flag(cfg.SkipCallCheck),
	}
	if cfg.Store != nil {
		config.store = C.store_of(C.uintptr_t(handle))
	}
	var group *C.goc10d_group
	if err := takeError(C.goc10d_group_create(&config, &group)); err != nil { //nolint:gocritic // cgo's expansion
		handle.Delete()
		if joiner.storeErr != nil {
			return nil, joiner.storeErr
		}
		return nil, err
	}
	*joiner = caller{}
	g := &Group{c: group, caller: joiner, handle: handle, next: newCollective(group, config.interrupt), transfers: newTransferState(group)}
	for i := range g.waits {
		g.waits[i] = NewWaits(cfg.Size)
		joiner.pins.Pin(&g.waits[i][0])
	}
	C.goc10d_group_count_waits(group, (*C.int64_t)(&g.waits[0][0]), (*C.int64_t)(&g.waits[1][0]))
	return g, nil
}

// Waits returns the counters of the group's waits.
func (g *Group) Waits() (collectives, transfers Waits) { return g.waits[0], g.waits[1] }

// Backend names the backend in use.
func (g *Group) Backend() string { return C.GoString(C.goc10d_group_backend(g.c)) }

// Address is the IP address at which other hosts reach this rank, or "" if the group has no other hosts.
func (g *Group) Address() string { return C.GoString(C.goc10d_group_address(g.c)) }

// Disconnect makes a peer count as dead. The reason follows "rank N" in the errors. Any goroutine may call it.
func (g *Group) Disconnect(peer int, reason string) error {
	text := C.CString(reason)
	defer C.free(unsafe.Pointer(text))
	return takeError(C.goc10d_group_disconnect(g.c, C.int32_t(peer), text))
}

// Features returns those of the backend in use.
func (g *Group) Features() Features {
	has := func(feature C.uint32_t) bool { return C.goc10d_group_features(g.c)&feature != 0 }
	return Features{
		Withdraws: has(C.GOC10D_WITHDRAWS), HasTags: has(C.GOC10D_HAS_TAGS), SharesMemory: has(C.GOC10D_SHARES_MEMORY),
		OneAddressSpace: has(C.GOC10D_ONE_ADDRESS_SPACE), UsesMPI: has(C.GOC10D_USES_MPI),
	}
}

// AloneBytes is the size from which a collective of its own costs a tensor less than being packed with others.
func (g *Group) AloneBytes(onHost bool) int {
	return int(C.goc10d_group_alone_bytes(g.c, flag(onHost)))
}

// Alloc is a collective like Run. It returns memory that the peers reach
// directly and the function that frees it, or nil if there is none.
func (g *Group) Alloc(interrupt Interrupt, sequence uint32, bytes int, wanted bool) (unsafe.Pointer, func(), error) {
	g.caller.interrupt = interrupt
	var memory *C.goc10d_memory
	err := takeError(C.goc10d_alloc(g.c, C.int64_t(bytes), flag(wanted), C.uint32_t(sequence),
		C.interrupt_of(C.uintptr_t(g.handle)), &memory)) //nolint:gocritic // cgo's expansion
	g.caller.interrupt = nil
	return C.goc10d_memory_data(memory), func() { C.goc10d_memory_free(memory) }, err
}

// CheckPresent returns an error once the peer has died, left or given up. For -1 it does once any peer has died or given up.
func (g *Group) CheckPresent(peer int) error {
	return takeError(C.goc10d_group_check_present(g.c, C.int32_t(peer)))
}

// Abort breaks the group, and makes Run and Await return.
func (g *Group) Abort(code Code, peer int, message string) {
	text := C.CString(message)
	defer C.free(unsafe.Pointer(text))
	C.goc10d_group_abort(g.c, C.int32_t(code), C.int32_t(peer), text)
}

// Close may come before Destroy, while no other call runs. It reports data that a rank left without taking.
func (g *Group) Close() error { return takeError(C.goc10d_group_close(g.c)) }

// Destroy leaves the group.
func (g *Group) Destroy() {
	C.goc10d_group_destroy(g.c)
	g.caller.pins.Unpin()
	g.next.free()
	g.handle.Delete()
	g.transfers.free()
	*g = Group{}
}
