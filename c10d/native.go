package c10d

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// native is the Backend that the C++ library provides.
type native struct {
	name string

	alive   sync.RWMutex    // held for reading during each call of the library, and by a backendRef
	group   *bindings.Group // nil once closed
	expired sync.Once

	mu        sync.Mutex
	transfers map[uint64]*posted
	lastID    uint64
	awaiting  bool // a goroutine is in awaitAll
}

type posted struct {
	pins runtime.Pinner
	done func(peer int, err error)
}

// library holds a world's settings for the C++ library.
type library struct {
	backend, address string
	skipCallCheck    bool
	usedMPI          atomic.Bool
}

func (l *library) join(ctx context.Context, m Membership) (Backend, error) {
	group, err := bindings.NewGroup(ctx, bindings.Config{
		Backend: l.backend, Rank: m.Rank, Size: m.Size, Timeout: m.Timeout, Store: m.Store,
		Address: l.address, SkipCallCheck: l.skipCallCheck,
	})
	name := l.backend
	if err == nil {
		name = group.Backend()
	}
	// If auto has failed, and under nccl, the name does not say whether MPI was started.
	if strings.HasSuffix(name, "mpi") || name == "auto" || name == "nccl" {
		l.usedMPI.Store(true)
	}
	if err != nil {
		return nil, fromLibrary(err)
	}
	return &native{name: name, group: group, transfers: map[uint64]*posted{}}, nil
}

func fromLibrary(err error) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*bindings.Error](err); ok {
		return fault.Blame(e.Peer, fault.FromLibrary(err))
	}
	return err
}

func (n *native) String() string { return n.name }

func (n *native) Run(ctx context.Context, call Call) error { return n.run(ctx, &call) }

func (n *native) run(ctx context.Context, call *Call) error {
	info := &kinds[call.Kind]
	factor, _ := call.Op.Factor()
	described := &bindings.Call{
		Kind: uint8(info.base), Form: uint8(info.form), Op: uint8(min(call.Op, preMulSumCode)), Factor: factor,
		Sequence: call.Sequence, Root: call.Root, RootIndex: call.RootIndex, BufferBytes: call.BufferBytes,
	}
	var dstRoom, srcRoom [1]bindings.Tensor
	dst := describe(&dstRoom, &call.Dst, call.DstList)
	src := describe(&srcRoom, &call.Src, call.SrcList)

	n.alive.RLock()
	defer n.alive.RUnlock()
	if n.group == nil {
		return ErrClosed
	}
	if s := call.sharing; s != nil {
		var err error
		s.data, s.free, err = n.group.Alloc(ctx, call.Sequence, s.bytes, s.wanted)
		return fromLibrary(err)
	}
	if call.Kind == KindSyncParams {
		return fromLibrary(n.group.SyncParams(ctx, described, call.Replicas, src, dst))
	}
	return fromLibrary(n.group.Run(ctx, described, dst, src))
}

// describe converts whichever of t and ts the call has, the first into room.
// The call retains them, so a Free since it was checked does not matter.
func describe(room *[1]bindings.Tensor, t *tensor.Tensor, ts []tensor.Tensor) []bindings.Tensor {
	if t.DType() != 0 {
		room[0], _ = raw.Tensor(*t).Binding()
		return room[:]
	}
	if len(ts) == 0 {
		return nil
	}
	described := make([]bindings.Tensor, len(ts))
	for i := range ts {
		described[i], _ = raw.Tensor(ts[i]).Binding()
	}
	return described
}

func (n *native) Post(call Call, done func(peer int, err error)) error {
	n.alive.RLock()
	defer n.alive.RUnlock()
	if n.group == nil {
		return ErrClosed
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.lastID++
	p := &posted{done: done}
	transfer := bindings.Transfer{ID: n.lastID, Sending: call.Kind == KindSend, Peer: call.Peer, Tag: call.Tag}
	transfer.Tensor, _ = raw.Tensor(call.Dst).Binding() // retained, as in describe
	if err := n.group.Post(transfer, &p.pins); err != nil {
		p.pins.Unpin()
		return fromLibrary(err)
	}
	n.transfers[n.lastID] = p
	if !n.awaiting {
		n.awaiting = true
		go n.awaitAll()
	}
	return nil
}

// awaitAll drives the transfers until none is left.
func (n *native) awaitAll() {
	for more := true; more; {
		id, peer, err := n.await()
		var ended []*posted
		ended, more = n.take(id, err != nil)
		for _, p := range ended {
			p.pins.Unpin()
			p.done(peer, err)
		}
		// A goroutine that done has woken would otherwise wait for this
		// processor while it sits in the library.
		runtime.Gosched()
	}
}

func (n *native) await() (id uint64, peer int, err error) {
	n.alive.RLock()
	defer n.alive.RUnlock()
	if n.group == nil {
		return 0, noRank, ErrClosed
	}
	id, peer, err = n.group.Await()
	return id, peer, fromLibrary(err)
}

// take removes one transfer or all of them, and reports whether any remain.
func (n *native) take(id uint64, all bool) (ended []*posted, more bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if all {
		for _, p := range n.transfers {
			ended = append(ended, p)
		}
		clear(n.transfers)
	} else {
		ended = append(ended, n.transfers[id])
		delete(n.transfers, id)
	}
	n.awaiting = len(n.transfers) > 0
	return ended, n.awaiting
}

// expire breaks the group over a deadline that passed while waiting for the peer,
// and returns the group's first failure. Many transfers can share one deadline,
// so only the first enters the library, where it would hold a thread.
func (n *native) expire(peer int, while string) error {
	n.expired.Do(func() {
		n.alive.RLock()
		defer n.alive.RUnlock()
		if n.group != nil {
			n.group.Abort(bindings.Deadline, peer, while)
		}
	})
	return n.checkPresent(0)
}

// checkPresent returns an error once the peer has died, left or given up. On
// a broken group it returns the first failure.
func (n *native) checkPresent(peer int) error {
	n.alive.RLock()
	defer n.alive.RUnlock()
	if n.group == nil {
		return ErrClosed
	}
	return fromLibrary(n.group.CheckPresent(peer))
}

func (n *native) Close(cause error) error {
	n.group.Abort(toLibrary(cause))
	n.alive.Lock()
	defer n.alive.Unlock()
	n.group.Destroy()
	n.group = nil
	return nil
}

// toLibrary words a failure for the peers. The library already knows of those that it met itself.
func toLibrary(cause error) (code bindings.Code, peer int, message string) {
	failure, ok := errors.AsType[*OpError](cause)
	if !ok {
		return bindings.Closed, noRank, "this rank closed the group"
	}
	ended, ok := failure.Err.(*interruption) //nolint:errorlint // a wrapped one is another group's
	switch {
	case failure.Op != "Abort" && errors.Is(failure.Err, ErrPeerLost): // met while forming a subgroup
		return bindings.PeerLost, failure.Peer, strings.TrimPrefix(failure.Err.Error(), ErrPeerLost.Error()+": ")
	case !ok:
		return bindings.Aborted, noRank, failure.Err.Error()
	case errors.Is(ended, context.DeadlineExceeded):
		return bindings.Deadline, failure.Peer, ended.while
	}
	return bindings.Cancelled, failure.Peer, ended.while
}
