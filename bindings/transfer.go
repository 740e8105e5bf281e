package bindings

/*
#include <goc10d.h>
#include <stdlib.h>

extern int32_t goc10dPoll(uintptr_t);
extern void goc10dComplete(uintptr_t, uint64_t, int32_t);

// Like a collective, this lives in C memory and gets its pointers as arguments.
typedef struct {
	goc10d_group* group;
	// These are for the one goroutine in Await or SendRecv.
	goc10d_send_recv_call call;
	goc10d_transfer transfers[2];
	goc10d_completion completion;
	goc10d_error* failure;
	// These are for the one in TryTransfer.
	goc10d_transfer tried;
	int32_t done;
} transfer_state;

static transfer_state* new_transfer_state(goc10d_group* group, uintptr_t user) {
	transfer_state* s = calloc(1, sizeof *s);
	if (s == NULL) abort(); // as C.malloc does
	s->group = group;
	s->call = (goc10d_send_recv_call){sizeof s->call, NULL, NULL, {goc10dPoll, user}, goc10dComplete};
	s->transfers[0].struct_size = s->transfers[1].struct_size = s->tried.struct_size = sizeof(goc10d_transfer);
	return s;
}

static void send_recv(uintptr_t state, int count, char* first, char* second) {
	transfer_state* s = (transfer_state*)state;
	goc10d_transfer* last = &s->transfers[count - 1];
	s->transfers[0].tensor.data = first;
	s->transfers[1].tensor.data = second;
	s->call.send = s->transfers[0].sending ? s->transfers : NULL;
	s->call.receive = last->sending ? NULL : last;
	s->call.source = -1;
	s->failure = goc10d_send_recv(s->group, &s->call);
	s->transfers[0].tensor = s->transfers[1].tensor = (goc10d_tensor){0}; // C may keep no Go pointer
}

static void await(uintptr_t state) {
	transfer_state* s = (transfer_state*)state;
	s->failure = goc10d_await(s->group, s->call.interrupt, &s->completion);
}

static void try_transfer(uintptr_t state, char* data) {
	transfer_state* s = (transfer_state*)state;
	s->tried.tensor.data = data;
	goc10d_error* failure = goc10d_try_transfer(s->group, &s->tried, &s->done);
	s->tried.tensor.data = NULL;
	if (failure != NULL) goc10d_error_free(failure);
}

// The fields come one by one, because Go would allocate a struct, and cgo would search it for pointers.
static goc10d_error* post(uintptr_t state, uint64_t id, int32_t sending, int32_t peer, int64_t tag,
		char* data, int64_t count, int32_t dtype, int32_t device_type, int32_t device_index,
		int32_t dims, int64_t* shape, int64_t* strides, uintptr_t stream) {
	goc10d_transfer transfer = {sizeof transfer, id, sending, peer, tag,
		{data, count, dtype, device_type, device_index, dims, shape, strides, stream}};
	return goc10d_post(((transfer_state*)state)->group, &transfer);
}
*/
import "C"

import (
	"runtime"
	"runtime/cgo"
	"unsafe"
)

type transferState struct {
	c      *C.transfer_state
	caller *caller
	handle cgo.Handle
}

func newTransferState(group *C.goc10d_group) transferState {
	s := transferState{caller: new(caller)}
	s.handle = cgo.NewHandle(s.caller)
	s.c = C.new_transfer_state(group, C.uintptr_t(s.handle))
	return s
}

func (s transferState) free() {
	C.free(unsafe.Pointer(s.c))
	s.handle.Delete()
}

// address hides a pointer to C memory from cgo's checks, which take a fifth of a call.
func address[T any](p *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(p))) }

// TryTransfer performs a transfer of contiguous elements in host memory if that needs no wait, and reports
// whether it did. If not, posting the transfer reports any error. One goroutine at a time may call it.
func (g *Group) TryTransfer(t *Transfer) bool {
	if t.Tensor.View != nil {
		return false
	}
	s := g.transfers.c
	s.tried.sending, s.tried.peer, s.tried.tag = flag(t.Sending), C.int32_t(t.Peer), C.int64_t(t.Tag)
	s.tried.tensor.count, s.tried.tensor.dtype = C.int64_t(t.Tensor.Count), C.int32_t(t.Tensor.DType)
	C.try_transfer(address(s), (*C.char)(t.Tensor.Data))
	return s.done != 0
}

// Post queues a transfer. Whatever it returns, the caller unpins pins: at
// once after an error, else when Await has returned the ID or an error.
func (g *Group) Post(t Transfer, pins *runtime.Pinner) error {
	var c C.goc10d_tensor
	pins.Pin(t.Tensor.Data)
	t.Tensor.describe(&c, pins)
	return takeError(C.post(address(g.transfers.c), C.uint64_t(t.ID), flag(t.Sending), C.int32_t(t.Peer), C.int64_t(t.Tag),
		(*C.char)(t.Tensor.Data), c.count, c.dtype, c.device_type, c.device_index, c.dims, c.shape, c.strides, c.stream))
}

// Await moves the queued transfers along until one completes. An error ends them all.
func (g *Group) Await(interrupt Interrupt) (id uint64, peer int, err error) {
	s := g.transfers.c
	g.transfers.caller.interrupt = interrupt
	C.await(address(s))
	g.transfers.caller.interrupt = nil
	return uint64(s.completion.id), int(s.completion.peer), takeError(s.failure)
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
	C.send_recv(address(s.c), C.int(len(transfers)), data[0], data[1])
	s.caller.interrupt = nil
	pins.Unpin()
	return int(s.c.call.source), takeError(s.c.failure)
}

// Withdraw asks to take back a transfer, which then completes with the peer [Withdrawn]. One that
// a peer has seen or matched goes on. Any goroutine may call it.
func (g *Group) Withdraw(id uint64) error {
	return takeError(C.goc10d_withdraw(g.c, C.uint64_t(id)))
}

// ExplainDeadline returns an error whose Peer is at the end of the chain of waits from peer, and
// whose Message says so after message. It breaks nothing, and any goroutine may call it.
func (g *Group) ExplainDeadline(peer int, message string) error {
	text := C.CString(message)
	defer C.free(unsafe.Pointer(text))
	return takeError(C.goc10d_group_explain_deadline(g.c, C.int32_t(peer), text))
}
