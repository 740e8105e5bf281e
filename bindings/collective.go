package bindings

/*
#include <goc10d.h>
#include <stdlib.h>

// A collective lives in C memory and gets its pointers as arguments. Those are pinned by the call
// itself, so Go need not allocate, pin or check anything for them.
typedef struct {
	goc10d_call call;
	goc10d_tensor* tensors; // those of dst, and then those of src
	size_t replicas;        // for goc10d_sync_params, and else 0
	goc10d_group* group;
	goc10d_error* failure; // a result would cost cgo two more calls
} collective;

// The addresses of a call's first tensors. Copying them all takes less time than pinning one.
typedef struct { char* of[32]; } addresses;

static goc10d_error* sync_params(const collective* c) {
	const goc10d_call* call = &c->call;
	goc10d_replicas replicas = {sizeof replicas, c->replicas, call->src, call->src_len, call->dst, call->dst_len,
		call->buffer_bytes, call->sequence, call->interrupt};
	return goc10d_sync_params(c->group, &replicas);
}

static inline void run(collective* c, char* const* data, size_t data_len, const int64_t* layouts) {
	size_t len = c->call.dst_len + c->call.src_len;
	for (size_t i = 0; i < len; i++) {
		goc10d_tensor* t = &c->tensors[i];
		if (i < data_len) t->data = data[i];
		if (t->dims == 0) continue;
		t->shape = layouts;
		t->strides = layouts + t->dims;
		layouts += 2 * t->dims;
	}
	c->call.dst = c->tensors;
	c->call.src = c->tensors + c->call.dst_len;
	c->failure = c->replicas == 0 ? goc10d_run(c->group, &c->call) : sync_params(c);
	for (size_t i = 0; i < len; i++) c->tensors[i] = (goc10d_tensor){0}; // C may keep no Go pointer
}

static void run_two(uintptr_t c, char* first, char* second, int64_t* layouts) {
	run((collective*)c, (char*[]){first, second}, 2, layouts);
}

static void run_many(uintptr_t c, addresses data, int64_t* layouts) {
	run((collective*)c, data.of, sizeof data.of / sizeof *data.of, layouts);
}
*/
import "C"

import (
	"runtime"
	"unsafe"
)

// collective is the call that Add and Run fill in. Its memory serves the next call again.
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
	next.c.call.struct_size, next.c.call.interrupt = C.sizeof_goc10d_call, interrupt
	next.grow()
	return next
}

func zerosInC[T any](n int) []T {
	var element T
	return unsafe.Slice((*T)(C.CBytes(make([]byte, n*int(unsafe.Sizeof(element))))), n)
}

func (next *collective) grow() {
	next.tensors = append(zerosInC[C.goc10d_tensor](max(2*cap(next.tensors), len(next.data.of)))[:0], next.tensors...)
	C.free(unsafe.Pointer(next.c.tensors))
	next.c.tensors = unsafe.SliceData(next.tensors)
}

func (next *collective) free() {
	C.free(unsafe.Pointer(next.c.tensors))
	C.free(unsafe.Pointer(next.c))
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

// Run runs a collective on the tensors from Add, of which the first dsts are its dst. The other
// arguments are the fields of goc10d_call. With up to 32 tensors, it allocates and pins nothing.
func (g *Group) Run(interrupt Interrupt, sequence uint32, kind, form, op uint8, factor float64, root, rootIndex, bufferBytes, dsts int) error {
	c := &g.next.c.call
	c.kind, c.form, c.op, c.factor = C.int32_t(kind), C.int32_t(form), C.int32_t(op), C.double(factor)
	c.root, c.root_index = C.int32_t(root), C.int32_t(rootIndex)
	return g.run(interrupt, sequence, 0, bufferBytes, dsts)
}

// SyncParams counts as a Run. Of the tensors from Add, the first are the buffers, and the rest the parameters.
// There is at least one replica.
func (g *Group) SyncParams(interrupt Interrupt, sequence uint32, replicas, bufferBytes, buffers int) error {
	return g.run(interrupt, sequence, replicas, bufferBytes, buffers)
}

func (g *Group) run(interrupt Interrupt, sequence uint32, replicas, bufferBytes, dsts int) error {
	next := &g.next
	c, data, layouts := next.c, &next.data.of, (*C.int64_t)(unsafe.SliceData(next.layouts))
	dst, src := next.tensors[:dsts], next.tensors[dsts:]
	c.call.dst_len, c.call.src_len = C.size_t(len(dst)), C.size_t(len(src))
	c.call.sequence, c.call.buffer_bytes, c.replicas = C.uint32_t(sequence), C.int64_t(bufferBytes), C.size_t(replicas)
	g.caller.interrupt = interrupt
	if len(next.tensors) <= 2 {
		C.run_two(address(c), data[0], data[1], layouts)
		data[0], data[1] = nil, nil
	} else {
		C.run_many(address(c), next.data, layouts)
		clear(data[:])
		next.pins.Unpin()
	}
	g.caller.interrupt = nil
	next.tensors, next.layouts = next.tensors[:0], next.layouts[:0]
	return takeError(c.failure)
}
