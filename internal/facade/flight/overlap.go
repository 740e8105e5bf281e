package flight

// A call can overlap with the program's own work. Only the rest of its time is a wait that slows the rank.

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

// never is the time at which the program waits for a call that it has not waited for yet.
const never time.Duration = math.MaxInt64

// Detach notes that the program goes on while the call that began last runs, until [Ring.Await].
func (r *Ring) Detach() { r.slots[r.last%Capacity].awaited = never }

// Await notes that the program now waits for an unfinished call.
func (r *Ring) Await(sequence uint32) {
	e := &r.slots[sequence%Capacity]
	if e.Sequence != sequence {
		e = r.overdue[sequence]
	}
	if e != nil && e.awaited == never {
		e.awaited = r.clock.roughly()
	}
}

// Waited returns for how long a call that has ended blocked the program. It is 0 if the call was not timed.
func (e *Entry) Waited() time.Duration { return max(e.End-max(e.Start, e.awaited), 0) }

type backgroundKey struct{}

// InBackground returns the context for a goroutine that makes collectives while the program works.
// The program calls await when it begins to wait for that goroutine.
func InBackground(ctx context.Context) (_ context.Context, await func()) {
	awaited := new(atomic.Int64)
	awaited.Store(int64(never))
	return context.WithValue(ctx, backgroundKey{}, awaited), func() { awaited.Store(int64(Now())) }
}

// EndedUnder applies [InBackground] to a call that has just ended.
func (e *Entry) EndedUnder(ctx context.Context) {
	if e.End-e.Start < Resolution { // the search of ctx would slow a small call
		return
	}
	if awaited, ok := ctx.Value(backgroundKey{}).(*atomic.Int64); ok {
		e.awaited = max(e.awaited, time.Duration(awaited.Load()))
	}
}
