package c10d

import (
	"slices"
	"time"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/facade/flight"
)

// Stats says what one rank has done in one group since the group formed. No figure ever falls,
// so the difference between two Stats describes the time between them.
type Stats struct {
	Elapsed time.Duration // since the group formed
	// ByKind has the kinds that have been called. [Group.Alloc] counts as a barrier, [Group.SendRecv]
	// as a send and a receive, and a function such as [AllGatherValues] as the calls that it makes.
	ByKind map[Kind]CallStats
}

// CallStats sums up calls.
type CallStats struct {
	// Calls counts those that have succeeded.
	Calls int64
	// Bytes adds up the sizes of their tensors, which is not the traffic that they caused.
	// In a gather, a scatter or their relatives, the size is that of one rank's part.
	Bytes int64
	// Time runs from the start of each call to its end, or to now if it has not ended. Calls that are
	// pending together each count in full. The time of calls shorter than 10 µs is an
	// estimate, and a send or a receive that ends at once counts none.
	Time time.Duration
	// Waiting is the part of Time in which the rank waited for its peers, and neither moved nor reduced data. It includes
	// a wait that is going on, and that of an Async call while the program does other work. Collectives that are pending
	// together count a wait once. So do sends and receives, for which it goes to the receives if there are any.
	//
	// It leaves out the first few microseconds of a wait in shared memory, a long collective's transfers
	// between hosts, and waits inside NCCL's collectives, those with PyTorch's ranks or a custom [Backend].
	Waiting time.Duration
}

// Total adds up all kinds.
func (s Stats) Total() (total CallStats) {
	for _, each := range s.ByKind {
		total.Calls += each.Calls
		total.Bytes += each.Bytes
		total.Time += each.Time
		total.Waiting += each.Waiting
	}
	return total
}

// Stats returns this rank's counters for the group, which are always on. Any goroutine may
// call it at any time, even while a call hangs or after Close. It involves no other rank.
func (g *Group) Stats() Stats {
	s := Stats{ByKind: map[Kind]CallStats{}}
	q, ts, r := &g.queue, &g.transfers, &g.recorder

	q.mu.Lock()
	pending := q.calls.Unfinished()
	if len(pending) > 0 {
		r.collectives.chargeWaiting(pending[0].Kind)
	}
	r.collectives.report(s.ByKind, pending, q.calls.Now())
	q.mu.Unlock()

	ts.mu.Lock()
	r.chargeTransfers()
	r.transfers.report(s.ByKind, ts.calls.Unfinished(), ts.calls.Now())
	ts.mu.Unlock()

	s.Elapsed = flight.Now() - r.formed
	return s
}

// A tally counts the calls of one ring, and shares its lock.
type tally struct {
	waits   bindings.Waits
	charged time.Duration // the part of the waits that the kinds have
	byKind  [len(kinds)]kindTally
}

type kindTally struct {
	CallStats
	sampledCalls int64         // Calls after the last timed one
	sampledAt    time.Duration // when that one ended
}

// of takes the kind of an entry.
func (t *tally) of(kind uint8) *kindTally {
	if int(kind) >= len(t.byKind) { // kindAlloc
		return &t.byKind[KindBarrier]
	}
	return &t.byKind[kind]
}

// hasWaited says whether the library has counted a wait since the last charge.
func (t *tally) hasWaited() bool { return t.waits.Total() != t.charged }

// chargeWaiting gives a kind the waiting since the last charge.
func (t *tally) chargeWaiting(kind uint8) {
	if waited := t.waits.Total() - t.charged; waited != 0 {
		t.charged += waited
		t.of(kind).Waiting += waited
	}
}

func (k *kindTally) addSuccess(e *flight.Entry) {
	k.Calls++
	k.Bytes += int64(e.Bytes)
}

// add counts a call that has both of its times.
func (k *kindTally) add(e *flight.Entry) {
	if k.Time += e.End - e.Start; e.Err == nil {
		k.addSuccess(e)
	}
}

// addSample is add for a collective. One goes untimed only if it is short and closely follows a timed
// one. Such calls are taken to be as long as this one, as far as the time that has passed allows.
func (k *kindTally) addSample(e *flight.Entry) {
	untimed, each := time.Duration(k.Calls-k.sampledCalls), min(e.End-e.Start, flight.Resolution)
	k.Time += min(untimed*each, max(e.Start-k.sampledAt, 0))
	k.add(e)
	k.sampledCalls, k.sampledAt = k.Calls, e.End
}

// report adds the pending calls to those that have ended.
func (t *tally) report(byKind map[Kind]CallStats, pending []*flight.Entry, now time.Duration) {
	sum := tally{byKind: t.byKind}
	for _, e := range pending {
		e.Timed = true // or its time would be taken back when it ends
		sum.of(e.Kind).Time += now - e.Start
	}
	for kind, k := range sum.byKind {
		if k.CallStats != (CallStats{}) {
			k.Time = max(k.Time, k.Waiting) // the ring's clock is the coarser one
			byKind[Kind(kind)] = k.CallStats
		}
	}
}

// Activity implements [groupext.Group].
func (e extension) Activity() (a flight.Activity) {
	g := e.g
	g.queue.mu.Lock()
	a.Collectives = g.recorder.collectives.lane(g.queue.calls.Unfinished())
	g.queue.mu.Unlock()
	g.transfers.mu.Lock()
	a.Transfers = g.recorder.transfers.lane(g.transfers.calls.Unfinished())
	g.transfers.mu.Unlock()
	return a
}

func (t *tally) lane(pending []*flight.Entry) flight.Lane {
	lane := flight.Lane{Awaited: noRank, WaitedFor: t.waits.ByPeer()}
	lane.Waiting = t.waits.Total() // last, so that the parts never exceed it
	if len(pending) == 0 {
		return lane
	}
	lane.Awaited = t.waits.Awaited()
	running := pending[0]
	if kind := Kind(running.Kind); kind == KindSend || kind == KindRecv {
		running = pending[max(slices.IndexFunc(pending, func(e *flight.Entry) bool { return e.Peer == lane.Awaited }), 0)]
	}
	lane.Running = new(toFlightCall(*running, flight.Running, nil, flight.Calendar()))
	return lane
}
