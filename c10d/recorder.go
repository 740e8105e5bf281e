package c10d

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// timedBytes is the size from which a blocking collective takes so long that
// reading the clock at its end costs about a percent.
const timedBytes = 32 << 10

// kindAlloc tells, in the recorder alone, the barrier of Alloc from a plain one.
const kindAlloc Kind = 255

// recorder holds a group's counters, and what a flight record says of its failure. The calls are in the
// rings of the queue and of the transfers, whose locks cover them and their tallies for free.
type recorder struct {
	reported sync.Once
	failedAt atomic.Int64  // by [flight.Now]
	formed   time.Duration // likewise

	collectives, transfers tally
	receives               int // that are pending, under the lock of the transfers
}

func (g *Group) startRecording() {
	r := &g.recorder
	r.formed = flight.Now()
	g.queue.calls.Reserve()
	if library, ok := g.backend.(*native); ok {
		r.collectives.waits, r.transfers.waits = library.group.Waits()
		return
	}
	r.collectives.waits, r.transfers.waits = bindings.NewWaits(0), bindings.NewWaits(0)
	g.queue.calls.TimesAll = true // nothing tells which of a custom backend's calls have waited
}

// nextSequence skips 0, which the library and the rings take for "not given".
func nextSequence(last *uint32) uint32 {
	*last = max(*last+1, 1)
	return *last
}

// number gives a collective its sequence number, and records it. It needs the
// queue's lock. Unless the call is refused, [queue.recordEnd] records its end.
func (g *Group) number(call *Call, refusal error) *flight.Entry {
	call.Sequence = nextSequence(&g.queue.sequence)
	if refusal != nil && !g.usable() {
		return nil // retries must not push out the calls that led to the failure
	}
	e := g.queue.calls.Begin(call.Sequence)
	e.Peer, e.Op = call.Root, uint64(call.Op)
	call.summarize(e)
	if refusal != nil {
		g.queue.calls.End(call.Sequence, refusal)
	}
	return e
}

// recordEnd needs the lock. A call that has waited is timed, however small.
func (q *queue) recordEnd(ctx context.Context, sequence uint32, err error) {
	e, t := q.calls.End(sequence, err), &q.g.recorder.collectives
	if e.End == 0 && !t.hasWaited() {
		t.of(e.Kind).addSuccess(e)
		return
	}
	if e.End == 0 {
		e.End = q.calls.Now()
	}
	e.EndedUnder(ctx)
	t.chargeWaiting(e.Kind)
	t.of(e.Kind).addSample(e)
}

func (q *queue) recordAwait(w *Work)      { q.calls.Await(w.sequence) }
func (ts *transfers) recordAwait(w *Work) { ts.calls.Await(w.sequence) }

// summarize notes the kind and the size of a call. The size is that of the
// argument which all ranks have, and which is one rank's part where there are parts.
func (c *Call) summarize(e *flight.Entry) {
	e.Kind = uint8(c.Kind)
	t := &c.Dst
	switch info := &kinds[c.Kind]; {
	case info.src == single:
		t = &c.Src
	case c.sharing != nil:
		e.Kind, e.Count, e.DType = uint8(kindAlloc), c.sharing.bytes, uint8(tensor.Uint8)
		return
	case len(c.SrcList) > 0 && info.dst != single:
		summarizeList(e, c.SrcList)
		return
	case len(c.DstList) > 0:
		summarizeList(e, c.DstList)
		return
	}
	e.Count, e.Bytes, e.DType = t.Len(), t.Bytes(), uint8(t.DType())
	if e.Bytes >= timedBytes {
		e.Timed = true
	}
}

// summarizeList leaves the dtype out if the tensors differ in it.
func summarizeList(e *flight.Entry, ts []tensor.Tensor) {
	e.DType, e.Timed = uint8(ts[0].DType()), true
	for i := range ts {
		e.Count += ts[i].Len()
		e.Bytes += ts[i].Bytes()
		if ts[i].DType() != ts[0].DType() {
			e.DType = 0
		}
	}
}

// recordStart needs the lock, as does recordEnd.
func (ts *transfers) recordStart(t *transfer, refusal error) {
	if refusal != nil && !ts.g.usable() {
		return
	}
	ts.begin(t)
	switch r := &ts.g.recorder; {
	case refusal != nil:
		ts.calls.End(t.sequence, refusal)
	case t.kind == KindRecv:
		r.chargeTransfers()
		r.receives++
	}
}

func (ts *transfers) begin(t *transfer) *flight.Entry {
	t.sequence = nextSequence(&ts.sequence)
	e := ts.calls.Begin(t.sequence)
	e.Kind, e.Peer, e.Tag = uint8(t.kind), t.peer, t.tag
	e.Count, e.Bytes, e.DType = t.tensor.Len(), t.tensor.Bytes(), uint8(t.tensor.DType())
	return e
}

// chargeTransfers comes before each change in the number of pending receives. The
// library waits for all pending transfers at once, and so cannot tell their kinds apart.
func (r *recorder) chargeTransfers() {
	kind := KindSend
	if r.receives > 0 {
		kind = KindRecv
	}
	r.transfers.chargeWaiting(uint8(kind))
}

// recordInstant records a transfer that has ended as it started, which is not worth reading the clock again.
func (ts *transfers) recordInstant(t *transfer) {
	e := ts.begin(t)
	e.Finished, e.End = true, e.Start
	ts.g.recorder.transfers.of(e.Kind).addSuccess(e)
}

// recordEnd also notes whom a receive from any source has heard from.
func (ts *transfers) recordEnd(t *transfer, peer int, err error) {
	e := ts.calls.End(t.sequence, err)
	if err == nil {
		e.End = ts.calls.RoughlyNow()
		if e.Peer == AnySource {
			e.Peer = peer
		}
	}
	r := &ts.g.recorder
	if t.kind == KindRecv {
		r.chargeTransfers()
		r.receives--
	}
	r.transfers.of(e.Kind).add(e)
}

// record describes the group as it is now.
func (g *Group) record(reason flight.Reason) *flight.Record {
	g.queue.mu.Lock()
	collectives := g.queue.calls.Entries()
	g.queue.mu.Unlock()
	g.transfers.mu.Lock()
	transfers := g.transfers.calls.Entries()
	g.transfers.mu.Unlock()

	when := flight.Calendar()
	host, _ := os.Hostname() // a record is of use without it
	r := &flight.Record{
		Attempt: g.world.tracer.attempt, GroupID: g.round.ID, Group: g.name, Rank: g.rank, WorldRanks: g.worldRanks,
		Backend: g.Backend(), Host: host, PID: os.Getpid(), Written: when(flight.Now()), Reason: reason,
	}
	if at := g.recorder.failedAt.Load(); at != 0 {
		first := g.failure.Load()
		r.Failure = &flight.Failure{Time: when(time.Duration(at)), Op: first.Op, Peer: first.Peer, Error: first.Err.Error()}
	}
	unfinished := flight.Running
	for _, e := range collectives {
		r.Collectives = append(r.Collectives, toFlightCall(e, unfinished, r.Failure, when))
		if !e.Finished {
			unfinished = flight.Queued
		}
	}
	for _, e := range transfers {
		r.Transfers = append(r.Transfers, toFlightCall(e, flight.Running, r.Failure, when))
	}
	return r
}

func toFlightCall(e flight.Entry, unfinished flight.State, failure *flight.Failure, when func(time.Duration) flight.Time) flight.Call {
	c := flight.Call{Sequence: e.Sequence, Kind: "Alloc", Count: e.Count, Tag: e.Tag, Start: when(e.Start)}
	if kind := Kind(e.Kind); kind != kindAlloc {
		c.Kind = kind.String()
		if kinds[kind].reduces {
			c.Op = ReduceOp(e.Op).String()
		}
		if kinds[kind].rooted {
			c.Root = &e.Peer
		}
		if kind == KindSend || kind == KindRecv {
			c.Peer = &e.Peer
		}
	}
	if tensor.DType(e.DType) == tensor.Complex128 && e.Count == envelopeElements {
		c.Count, c.DType = 1, "Go value"
	} else if e.DType != 0 {
		c.DType = tensor.DType(e.DType).String()
	}
	if e.End != 0 {
		c.End, c.Waited = when(e.End), e.Waited()
	}
	switch {
	case e.Err != nil:
		c.State, c.Error = flight.Failed, e.Err.Error()
		if fault.IsRefusal(e.Err) {
			c.State = flight.Refused
		} else if fault.IsWithdrawal(e.Err) {
			c.State = flight.Withdrawn
		}
		if failure, ok := errors.AsType[*OpError](e.Err); ok {
			c.Error = failure.Err.Error()
		}
	case e.Finished:
		c.State = flight.Done
	case failure != nil && unfinished == flight.Running: // it returns only after the record is written
		c.State, c.Error, c.End = flight.Failed, failure.Error, max(failure.Time, c.Start)
	default:
		c.State = unfinished
	}
	return c
}
