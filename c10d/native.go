package c10d

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/facade/sysmon"
	"github.com/goc10d/goc10d/internal/memory/raw"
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

func (n *native) String() string { return n.name }

func (n *native) traits() traits {
	return traits{
		aloneOnHost: n.group.AloneBytes(true), aloneOnDevices: n.group.AloneBytes(false),
		knowsPresence: true, waitsForEvents: true, closesConcurrently: true, Features: n.group.Features(),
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
