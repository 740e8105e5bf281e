package bindings

/*
#include <goc10d.h>
#include <stdlib.h>

extern int32_t goc10dPoll(uintptr_t);
extern void goc10dComplete(uintptr_t, uint64_t, int32_t);

// Like a plain_call, this lives in C memory and gets its pointers as arguments.
typedef struct {
	goc10d_send_recv_call call;
	goc10d_transfer transfers[2];
	goc10d_completion completion;
} transfer_state;

static transfer_state* new_transfer_state(uintptr_t user) {
	transfer_state* s = calloc(1, sizeof *s);
	if (s == NULL) abort(); // as C.malloc does
	s->call = (goc10d_send_recv_call){sizeof s->call, NULL, NULL, {goc10dPoll, user}, goc10dComplete};
	s->transfers[0].struct_size = s->transfers[1].struct_size = sizeof(goc10d_transfer);
	return s;
}

static goc10d_error* send_recv(goc10d_group* group, uintptr_t state, int count, char* first, char* second) {
	transfer_state* s = (transfer_state*)state;
	goc10d_transfer* last = &s->transfers[count - 1];
	s->transfers[0].tensor.data = first;
	s->transfers[1].tensor.data = second;
	s->call.send = s->transfers[0].sending ? s->transfers : NULL;
	s->call.receive = last->sending ? NULL : last;
	s->call.source = -1;
	goc10d_error* failure = goc10d_send_recv(group, &s->call);
	s->transfers[0].tensor = s->transfers[1].tensor = (goc10d_tensor){0}; // C may keep no Go pointer
	return failure;
}

static goc10d_error* await(goc10d_group* group, uintptr_t state) {
	transfer_state* s = (transfer_state*)state;
	return goc10d_await(group, s->call.interrupt, &s->completion);
}

typedef struct {
	goc10d_error* failure;
	int32_t sent;
} try_result;

static try_result try_send(goc10d_group* group, int32_t peer, int64_t tag, char* data, int64_t count, int32_t dtype) {
	goc10d_transfer send = {sizeof send, 0, 1, peer, tag, {data, count, dtype}};
	try_result result;
	result.failure = goc10d_try_send(group, &send, &result.sent);
	return result;
}

// The fields come one by one, because Go would allocate a struct, and cgo would search it for pointers.
static goc10d_error* post(goc10d_group* group, uint64_t id, int32_t sending, int32_t peer, int64_t tag,
		char* data, int64_t count, int32_t dtype, int32_t device_type, int32_t device_index,
		int32_t dims, int64_t* shape, int64_t* strides, uintptr_t stream) {
	goc10d_transfer transfer = {sizeof transfer, id, sending, peer, tag,
		{data, count, dtype, device_type, device_index, dims, shape, strides, stream}};
	return goc10d_post(group, &transfer);
}
*/
import "C"

import (
	"runtime"
	"runtime/cgo"
	"unsafe"
)

// transferState belongs to the goroutine in Await or SendRecv.
type transferState struct {
	c      *C.transfer_state
	caller *caller
	handle cgo.Handle
}

func newTransferState() transferState {
	s := transferState{caller: new(caller)}
	s.handle = cgo.NewHandle(s.caller)
	s.c = C.new_transfer_state(C.uintptr_t(s.handle))
	return s
}

func (s transferState) free() {
	C.free(unsafe.Pointer(s.c))
	s.handle.Delete()
}

// address hides a pointer to C memory from cgo's checks, which take a fifth of a call.
func address[T any](p *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(p))) }

// TrySend performs a send of contiguous elements in host memory if that needs no wait, and reports whether it did.
func (g *Group) TrySend(t *Transfer) (sent bool, _ error) {
	if t.Tensor.View != nil {
		return false, nil
	}
	result := C.try_send(g.c, C.int32_t(t.Peer), C.int64_t(t.Tag), (*C.char)(t.Tensor.Data), C.int64_t(t.Tensor.Count), C.int32_t(t.Tensor.DType))
	return result.sent != 0, takeError(result.failure)
}

// Post queues a transfer. Whatever it returns, the caller unpins pins: at
// once after an error, else when Await has returned the ID or an error.
func (g *Group) Post(t Transfer, pins *runtime.Pinner) error {
	var c C.goc10d_tensor
	pins.Pin(t.Tensor.Data)
	t.Tensor.describe(&c, pins)
	return takeError(C.post(g.c, C.uint64_t(t.ID), flag(t.Sending), C.int32_t(t.Peer), C.int64_t(t.Tag),
		(*C.char)(t.Tensor.Data), c.count, c.dtype, c.device_type, c.device_index, c.dims, c.shape, c.strides, c.stream))
}

// Await moves the queued transfers along until one completes. An error ends them all.
func (g *Group) Await(interrupt Interrupt) (id uint64, peer int, err error) {
	s := g.transfers.c
	g.transfers.caller.interrupt = interrupt
	err = takeError(C.await(g.c, address(s)))
	g.transfers.caller.interrupt = nil
	return uint64(s.completion.id), int(s.completion.peer), err
}

// OnCompletion sets the function that SendRecv tells of each queued transfer that completes meanwhile.
func (g *Group) OnCompletion(f func(id uint64, peer int)) { g.transfers.caller.onCompletion = f }

// SendRecv performs a send, a receive or both in that order, and returns the rank that it received
// from. It counts as an Await, and allocates nothing for contiguous elements.
func (g *Group) SendRecv(interrupt Interrupt, transfers []Transfer) (from int, err error) {
	s := &g.transfers
	var pins runtime.Pinner
	var data [len(s.c.transfers)]*C.char
	for i := range transfers {
		t, c := &transfers[i], &s.c.transfers[i]
		c.sending, c.peer, c.tag = flag(t.Sending), C.int32_t(t.Peer), C.int64_t(t.Tag)
		t.Tensor.describe(&c.tensor, &pins)
		data[i] = (*C.char)(t.Tensor.Data)
	}
	s.caller.interrupt = interrupt
	failure := C.send_recv(g.c, address(s.c), C.int(len(transfers)), data[0], data[1])
	s.caller.interrupt = nil
	pins.Unpin()
	return int(s.c.call.source), takeError(failure)
}
