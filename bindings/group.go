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

// A call on contiguous elements of the host. It lives in C memory and gets its pointers as arguments,
// so Go need not allocate, copy, pin or check anything for it.
typedef struct {
	goc10d_call call;
	goc10d_tensor dst, src;
	goc10d_group* group;
	goc10d_error* failure; // a result would cost cgo two more calls
} plain_call;

static void run_plain(uintptr_t address, char* dst, char* src) {
	plain_call* c = (plain_call*)address;
	c->dst.data = dst;
	c->src.data = src;
	c->failure = goc10d_run(c->group, &c->call);
	c->dst.data = c->src.data = NULL; // C may keep no Go pointer beyond the call
}
*/
import "C"

import (
	"context"
	"fmt"
	"runtime"
	"runtime/cgo"
	"unsafe"
)

// Group is a handle on a group of the library. One goroutine at a time may be
// in Run, and one in Await or SendRecv. Destroy comes after all other calls have returned.
type Group struct {
	c         *C.goc10d_group
	caller    *caller
	handle    cgo.Handle
	plain     *C.plain_call
	transfers transferState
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
	plain := (*C.plain_call)(C.CBytes(make([]byte, C.sizeof_plain_call)))
	plain.group = group
	plain.call = C.goc10d_call{
		struct_size: C.sizeof_goc10d_call, dst: &plain.dst, src: &plain.src, interrupt: config.interrupt,
	}
	return &Group{c: group, caller: joiner, handle: handle, plain: plain, transfers: newTransferState(group)}, nil
}

// Backend names the backend in use.
func (g *Group) Backend() string { return C.GoString(C.goc10d_group_backend(g.c)) }

// Run runs a collective. With at most one tensor on each side, contiguous and in host memory, it allocates nothing.
func (g *Group) Run(interrupt Interrupt, call *Call, dst, src []Tensor) error {
	g.caller.interrupt = interrupt
	p := g.plain
	c := &p.call
	c.kind, c.form, c.op = C.int32_t(call.Kind), C.int32_t(call.Form), C.int32_t(call.Op)
	c.root, c.root_index, c.sequence = C.int32_t(call.Root), C.int32_t(call.RootIndex), C.uint32_t(call.Sequence)
	c.factor, c.buffer_bytes = C.double(call.Factor), C.int64_t(call.BufferBytes)
	c.dst_len, c.src_len = C.size_t(len(dst)), C.size_t(len(src))
	var failure *C.goc10d_error
	if isPlain(dst) && isPlain(src) {
		C.run_plain(address(p), describePlain(dst, &p.dst), describePlain(src, &p.src))
		failure = p.failure
	} else {
		failure = g.runPinned(*c, dst, src)
	}
	g.caller.interrupt = nil
	return takeError(failure)
}

func isPlain(side []Tensor) bool { return len(side) == 0 || len(side) == 1 && side[0].View == nil }

// describePlain returns the address, which C memory may not hold between calls.
func describePlain(side []Tensor, c *C.goc10d_tensor) *C.char {
	if len(side) == 0 {
		return nil
	}
	c.count, c.dtype = C.int64_t(side[0].Count), C.int32_t(side[0].DType)
	return (*C.char)(side[0].Data)
}

func (g *Group) runPinned(c C.goc10d_call, dst, src []Tensor) *C.goc10d_error {
	var pins runtime.Pinner
	defer pins.Unpin()
	c.dst, c.dst_len = pinAll(dst, &pins)
	c.src, c.src_len = pinAll(src, &pins)
	return C.goc10d_run(g.c, &c) //nolint:gocritic // cgo's expansion
}

// SyncParams counts as a Run. Of the call, it reads Sequence and BufferBytes.
func (g *Group) SyncParams(interrupt Interrupt, call *Call, replicas int, params, buffers []Tensor) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	g.caller.interrupt = interrupt
	defer func() { g.caller.interrupt = nil }()
	c := C.goc10d_replicas{
		struct_size:  C.sizeof_goc10d_replicas,
		count:        C.size_t(replicas),
		buffer_bytes: C.int64_t(call.BufferBytes),
		sequence:     C.uint32_t(call.Sequence),
		interrupt:    C.interrupt_of(C.uintptr_t(g.handle)),
	}
	c.params, c.params_len = pinAll(params, &pins)
	c.buffers, c.buffers_len = pinAll(buffers, &pins)
	return takeError(C.goc10d_sync_params(g.c, &c)) //nolint:gocritic // cgo's expansion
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

// CheckPresent returns an error once the peer has died, left or given up.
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
	C.free(unsafe.Pointer(g.plain))
	g.handle.Delete()
	g.transfers.free()
	*g = Group{}
}
