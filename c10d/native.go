package c10d

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/internal/sysmon"
	"github.com/goc10d/goc10d/tensor"
)

// native adapts a group of the C++ library. The drivers of a Group call it without a lock, and
// the Group sees to it that they have left before it is closed.
type native struct {
	name    string
	group   *bindings.Group
	alive   sync.RWMutex // held for reading by all other callers
	closed  bool
	expired sync.Once
	probes  singleflight.Group // of followWaits, by peer
	probing sync.RWMutex       // held for reading by those, which must not overlap with closing
	// Collectives and transfers run on different goroutines, so each has a guard. Both are
	// nil on shared memory, where reading the clock would slow the shortest calls.
	callsGuard, transfersGuard *sysmon.Guard
}

// library holds a world's settings for the C++ library.
type library struct {
	backend, address string
	skipCallCheck    bool
	hostTimeout      time.Duration
	usedMPI          atomic.Bool
}

func (l *library) join(ctx context.Context, m Membership) (adapter, error) {
	group, err := bindings.NewGroup(ctx, bindings.Config{
		Backend: l.backend, Rank: m.Rank, Size: m.Size, Timeout: m.Timeout, Store: m.Store,
		Address: l.address, SkipCallCheck: l.skipCallCheck, HostTimeout: l.hostTimeout,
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
	n := &native{name: name, group: group}
	if name != "shm" && name != "threaded" {
		n.callsGuard, n.transfersGuard = sysmon.NewGuard(), sysmon.NewGuard()
	}
	return n, nil
}

func fromLibrary(err error) error {
	if e, ok := errors.AsType[*bindings.Error](err); ok {
		return fault.Blame(e.Peer, fault.FromLibrary(err))
	}
	return err
}

func (n *native) String() string { return n.name }

func (n *native) traits() traits {
	return traits{
		aloneOnHost: n.group.AloneBytes(true), aloneOnDevices: n.group.AloneBytes(false),
		knowsPresence: true, waitsForEvents: true, closesConcurrently: true, withdraws: n.group.CanWithdraw(),
	}
}

func (n *native) translate(err error) error { return fromLibrary(err) }

func (n *native) run(_ context.Context, interrupt bindings.Interrupt, call *Call) (err error) {
	n.callsGuard.Yield()
	if s := call.sharing; s != nil {
		s.data, s.free, err = n.group.Alloc(interrupt, call.Sequence, s.bytes, s.wanted)
		return err
	}
	info := &kinds[call.Kind]
	factor, _ := call.Op.Factor()
	n.group.Describe(call.Sequence, uint8(info.base), uint8(info.form), uint8(min(call.Op, preMulSumCode)), factor,
		call.Root, call.RootIndex, call.BufferBytes)
	if call.isPlain() && call.Kind != KindSyncParams {
		dst, src := raw.Tensor(call.Dst).Described(), raw.Tensor(call.Src).Described()
		return n.group.RunFlat(interrupt, &dst, &src)
	}
	dsts := n.add(call.Dst, call.DstList, call.events)
	n.add(call.Src, call.SrcList, call.events)
	if call.Kind == KindSyncParams {
		return n.group.SyncParams(interrupt, dsts, call.Replicas)
	}
	return n.group.Run(interrupt, dsts)
}

// isPlain reports that the call has no lists, views or devices.
func (c *Call) isPlain() bool {
	return len(c.DstList)+len(c.SrcList) == 0 && raw.Tensor(c.Dst).IsPlain() && raw.Tensor(c.Src).IsPlain()
}

// add passes on whichever of t and ts the call has, and returns how many tensors that is.
// The call retains them, so a Free since it was checked does not matter.
func (n *native) add(t tensor.Tensor, ts []tensor.Tensor, events raw.Events) int {
	if t.DType() != 0 {
		n.group.Add(raw.Tensor(t).After(events).Described())
		return 1
	}
	for _, t := range ts {
		n.group.Add(raw.Tensor(t).After(events).Described())
	}
	return len(ts)
}

// expire breaks the group over a deadline that passed while waiting for the peer,
// and returns the group's first failure. Many transfers can share one deadline,
// so only the first enters the library, where it would hold a thread.
func (n *native) expire(peer int, while string) error {
	n.expired.Do(func() {
		n.alive.RLock()
		defer n.alive.RUnlock()
		if !n.closed {
			n.group.Abort(bindings.Deadline, peer, while)
		}
	})
	return n.checkPresent(0)
}

// followWaits returns the rank at the end of the chain of waits from the peer, and a clause that says so.
// Many transfers can share one deadline, so they share the answer too.
func (n *native) followWaits(peer int) (end int, clause string) {
	_, err, _ := n.probes.Do(strconv.Itoa(peer), func() (any, error) {
		n.probing.RLock()
		defer n.probing.RUnlock()
		if n.closed {
			return nil, ErrClosed
		}
		return nil, n.group.ExplainDeadline(peer, "")
	})
	// Any failure of the group is for the driver to report.
	if e, ok := errors.AsType[*bindings.Error](err); ok && e.Code == bindings.Deadline && e.Origin == noRank {
		return e.Peer, e.Message
	}
	return peer, ""
}

// checkPresent returns an error once the peer has died, left or given up. On
// a broken group it returns the first failure.
func (n *native) checkPresent(peer int) error {
	n.alive.RLock()
	defer n.alive.RUnlock()
	if n.closed {
		return ErrClosed
	}
	return fromLibrary(n.group.CheckPresent(peer))
}

// disconnect makes a peer count as dead; see [bindings.Group.Disconnect].
func (n *native) disconnect(peer int, reason string) {
	n.alive.RLock()
	defer n.alive.RUnlock()
	if !n.closed {
		_ = n.group.Disconnect(peer, reason) // it refuses only bad arguments
	}
}

func (n *native) end(cause error, awaitDrivers func()) (err error) {
	n.group.Abort(toLibrary(cause))
	awaitDrivers()
	n.probing.Lock()
	defer n.probing.Unlock()
	if cause == nil { // without the lock, since a disconnect may end its wait
		err = fromLibrary(n.group.Close())
	}
	n.alive.Lock()
	defer n.alive.Unlock()
	n.group.Destroy()
	n.closed = true
	n.callsGuard.Close()
	n.transfersGuard.Close()
	return err
}

// toLibrary words a failure for the peers. The library already knows of those that it met itself.
func toLibrary(cause error) (code bindings.Code, peer int, message string) {
	failure, ok := errors.AsType[*OpError](cause)
	if !ok {
		return bindings.Closed, noRank, "this rank closed the group"
	}
	ended, ok := failure.Err.(*interruption) //nolint:errorlint // a wrapped one is another group's
	switch {
	case failure.Op == doneOp: // the library has seen it, and knows which rank met it first
		return bindings.OK, failure.Peer, failure.Err.Error()
	case failure.Op != "Abort" && errors.Is(failure.Err, ErrPeerLost): // met while forming a subgroup
		return bindings.PeerLost, failure.Peer, strings.TrimPrefix(failure.Err.Error(), ErrPeerLost.Error()+": ")
	case !ok:
		return bindings.Aborted, noRank, failure.Err.Error()
	case errors.Is(ended, context.DeadlineExceeded):
		return bindings.Deadline, failure.Peer, ended.while
	}
	return bindings.Cancelled, failure.Peer, ended.while
}
