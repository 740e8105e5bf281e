package bindings

/*
#include <goc10d.h>
#include <stdlib.h>
#include <string.h>

// A collective lives in C memory and gets its pointers as arguments. Those are pinned by the call
// itself, so Go need not allocate, pin or check anything for them.
typedef struct {
	goc10d_call call;
	goc10d_tensor dst, src; // for run_flat
	goc10d_tensor* list;    // for run_list: the tensors of dst, and then those of src
	goc10d_group* group;
	goc10d_error* failure; // a result would cost cgo two more calls
} collective;

static void run_flat(uintptr_t address, char* dst, char* src) {
	collective* c = (collective*)address;
	c->dst.data = dst;
	c->src.data = src;
	c->failure = goc10d_run(c->group, &c->call);
	c->dst.data = c->src.data = NULL; // C may keep no Go pointer beyond the call
}

// The addresses of a list's first tensors. Copying them all takes less time than pinning one.
enum { kUnpinned = 32 };
typedef struct { char* of[kUnpinned]; } addresses;

// With replicas, this is a goc10d_sync_params.
static void run_list(uintptr_t address, size_t dst_len, size_t len, size_t replicas, addresses data, int64_t* layouts) {
	collective* c = (collective*)address;
	for (size_t i = 0; i < len; i++) {
		goc10d_tensor* t = &c->list[i];
		if (i < kUnpinned) t->data = data.of[i];
		if (t->dims == 0) continue;
		t->shape = layouts;
		t->strides = layouts + t->dims;
		layouts += 2 * t->dims;
	}
	goc10d_call* call = &c->call;
	call->dst = c->list;
	call->dst_len = dst_len;
	call->src = c->list + dst_len;
	call->src_len = len - dst_len;
	if (replicas == 0) {
		c->failure = goc10d_run(c->group, call);
	} else {
		c->failure = goc10d_sync_params(c->group, &(goc10d_replicas){sizeof(goc10d_replicas), replicas,
			call->src, call->src_len, call->dst, call->dst_len, call->buffer_bytes, call->sequence, call->interrupt});
	}
	memset(c->list, 0, len * sizeof *c->list);
	call->dst = &c->dst;
	call->src = &c->src;
}
*/
import "C"

import (
	"runtime"
	"unsafe"
)

// collective is the call that Describe and Add fill in. Its memory serves the next call again.
type collective struct {
	c       *C.collective
	tensors []C.goc10d_tensor // in C memory, which is zero beyond the length
	layouts []int64           // of the views among them, in order
	data    C.addresses
	pins    runtime.Pinner // for the tensors that data has no room for
}

func newCollective(group *C.goc10d_group, interrupt C.goc10d_interrupt) collective {
	next := collective{c: &zerosInC[C.collective](1)[0]}
	next.c.group = group
	next.c.call = C.goc10d_call{struct_size: C.sizeof_goc10d_call, dst: &next.c.dst, src: &next.c.src, interrupt: interrupt}
	next.grow()
	return next
}

func zerosInC[T any](n int) []T {
	var element T
	return unsafe.Slice((*T)(C.CBytes(make([]byte, n*int(unsafe.Sizeof(element))))), n)
}

func (next *collective) grow() {
	next.tensors = append(zerosInC[C.goc10d_tensor](max(2*cap(next.tensors), len(next.data.of)))[:0], next.tensors...)
	C.free(unsafe.Pointer(next.c.list))
	next.c.list = unsafe.SliceData(next.tensors)
}

func (next *collective) free() {
	C.free(unsafe.Pointer(next.c.list))
	C.free(unsafe.Pointer(next.c))
}

// Describe sets the fields of goc10d_call for the next Run, RunFlat or SyncParams.
func (g *Group) Describe(sequence uint32, kind, form, op uint8, factor float64, root, rootIndex, bufferBytes int) {
	c := &g.next.c.call
	c.sequence, c.kind, c.form = C.uint32_t(sequence), C.int32_t(kind), C.int32_t(form)
	c.op, c.factor = C.int32_t(op), C.double(factor)
	c.root, c.root_index, c.buffer_bytes = C.int32_t(root), C.int32_t(rootIndex), C.int64_t(bufferBytes)
}

// RunFlat is a quicker Add and Run for at most one tensor on each side, and no View. The zero Tensor stands for none.
func (g *Group) RunFlat(interrupt Interrupt, dst, src *Tensor) error {
	c := g.next.c
	c.call.dst_len, c.dst.count, c.dst.dtype = C.size_t(min(dst.DType, 1)), C.int64_t(dst.Count), C.int32_t(dst.DType)
	c.call.src_len, c.src.count, c.src.dtype = C.size_t(min(src.DType, 1)), C.int64_t(src.Count), C.int32_t(src.DType)
	g.caller.interrupt = interrupt
	C.run_flat(address(c), (*C.char)(dst.Data), (*C.char)(src.Data))
	g.caller.interrupt = nil
	return takeError(c.failure)
}

// Add gives the next Run or SyncParams a tensor. Those of dst come before those of src.
func (g *Group) Add(t Tensor) {
	next := &g.next
	i := len(next.tensors)
	if i == cap(next.tensors) {
		next.grow()
	}
	next.tensors = next.tensors[:i+1]
	c := &next.tensors[i]
	c.count, c.dtype = C.int64_t(t.Count), C.int32_t(t.DType)
	if v := t.View; v != nil {
		v.describe(c)
		next.layouts = append(next.layouts, v.Layout[:2*c.dims]...)
	}
	if i < len(next.data.of) {
		next.data.of[i] = (*C.char)(t.Data)
	} else {
		next.pins.Pin(t.Data)
		c.data = t.Data
	}
}

// Run runs a collective on the tensors from Add, of which the first dsts are its dst.
// With up to 32 tensors, it allocates and pins nothing.
func (g *Group) Run(interrupt Interrupt, dsts int) error { return g.runList(interrupt, dsts, 0) }

// SyncParams counts as a Run, and needs at least one replica. The first tensors from Add are the buffers, and the rest the parameters.
func (g *Group) SyncParams(interrupt Interrupt, buffers, replicas int) error {
	return g.runList(interrupt, buffers, replicas)
}

func (g *Group) runList(interrupt Interrupt, dsts, replicas int) error {
	next := &g.next
	all := len(next.tensors)
	g.caller.interrupt = interrupt
	C.run_list(address(next.c), C.size_t(min(uint(dsts), uint(all))), C.size_t(all), C.size_t(replicas),
		next.data, (*C.int64_t)(unsafe.SliceData(next.layouts)))
	g.caller.interrupt = nil
	if all > len(next.data.of) {
		next.pins.Unpin()
	}
	next.tensors, next.layouts, next.data = next.tensors[:0], next.layouts[:0], C.addresses{}
	return takeError(next.c.failure)
}
