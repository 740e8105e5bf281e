// Package bench times calls through the public API, by the method that
// tests/bench applies to other libraries, and checks their results.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/tensor"
)

const (
	batches    = 9 // after one that warms up
	batchBytes = 32 << 20
	minCalls   = 2
	maxCalls   = 100

	// minCountedCalls keeps a stray allocation by the runtime from counting as one per call.
	minCountedCalls = 8
)

// A Case is one op on one size of buffer.
type Case struct {
	Op     *Op
	DType  *DType
	Bytes  int           // of the whole buffer, all ranks' parts together
	Device tensor.Device // this rank's
	Alloc  bool          // the memory comes from Group.Alloc
	// Misalign starts the Go slices some elements into their arrays. The offsets
	// follow from the length, and are 0 for a power of two from 256 up.
	Misalign bool
}

// A Result is the same on every rank.
type Result struct {
	Op      string  `json:"op"`
	Ranks   int     `json:"ranks"`
	Bytes   int     `json:"bytes"`
	Micros  float64 `json:"us"`
	Backend string  `json:"backend"`
	Device  string  `json:"device"` // its kind
	DType   string  `json:"dtype"`
	Count   int     `json:"count"`
	AlgGBps float64 `json:"algbw_gbps"`
	BusGBps float64 `json:"busbw_gbps"`
	Wrong   int64   `json:"wrong"`  // elements, over all ranks
	Allocs  int64   `json:"allocs"` // Go heap allocations per call, on the rank that makes most
}

// Measure is called by all ranks. Its ctx should be cancellable, as a real program's is.
func Measure(ctx context.Context, g *c10d.Group, c Case) (_ Result, err error) {
	count := c.Op.Count(c.Bytes, c.DType.Size(), g.Size())
	r, err := newRun(ctx, g, c, count)
	defer func() { err = errors.Join(err, r.free()) }()
	if err != nil {
		return Result{}, err
	}
	result := Result{
		Op: c.Op.Name, Ranks: g.Size(), Bytes: r.bytes, Backend: g.Backend(), Device: c.Device.Type(),
		DType: c.DType.String(), Count: count,
	}
	if result.Wrong, err = r.countWrong(ctx); err != nil {
		return Result{}, fmt.Errorf("check results: %w", err)
	}
	micros, err := r.medianMicros(ctx)
	if err != nil {
		return Result{}, err
	}
	if result.Allocs, err = r.allocsPerCall(ctx); err != nil {
		return Result{}, fmt.Errorf("count allocations: %w", err)
	}
	gbps := float64(r.bytes) / micros / 1e3
	result.Micros, result.AlgGBps, result.BusGBps = round(micros), round(gbps), round(gbps*c.Op.busFactor(float64(g.Size())))
	return result, nil
}

func round(x float64) float64 { return math.Round(x*1e3) / 1e3 }

// A run is one rank's part in a Case.
type run struct {
	g        *c10d.Group
	op       *Op
	dst, src operand // the same for an op that works in place
	repeat   Batch
	count    int // elements of the whole buffer
	bytes    int
	calls    int // per batch
}

// newRun returns a run to free even with an error.
func newRun(ctx context.Context, g *c10d.Group, c Case, count int) (r *run, err error) {
	r = &run{g: g, op: c.Op, count: count, bytes: count * c.DType.Size()}
	if c.Op.onValues != nil && c.Device != tensor.CPU {
		return r, fmt.Errorf("%w: Go values are in host memory, not on %v", c10d.ErrInvalid, c.Device)
	}
	r.calls = min(max(batchBytes/r.bytes, minCalls), maxCalls)
	dstLength, srcLength := c.Op.Lengths(count, g.Size())
	dstOffset, srcOffset := Offsets(count)
	r.src, err = newOperand(ctx, g, c, srcLength, srcOffset)
	r.dst = r.src
	if err == nil && c.Op.dst != inPlace {
		r.dst, err = newOperand(ctx, g, c, dstLength, dstOffset)
	}
	if err == nil {
		r.repeat, err = c.Op.Bind(g, r.dst.placed, r.src.placed)
	}
	return r, err
}

func (r *run) fill(dst, src pattern) error {
	if r.op.dst == inPlace {
		return r.src.fill(src)
	}
	return errors.Join(r.src.fill(src), r.dst.fill(dst))
}

func (r *run) countWrong(ctx context.Context) (int64, error) {
	at := position{rank: r.g.Rank(), ranks: r.g.Size(), count: r.count, share: r.count / r.g.Size()}
	blank := pattern{value: func(int) float64 { return unwritten }, period: 1}
	if err := r.fill(blank, pattern{value: func(i int) float64 { return input(at.rank, i) }}); err != nil {
		return 0, err
	}
	if err := r.callOnce(ctx); err != nil {
		return 0, err
	}
	wrong, err := r.dst.countDiffering(func(i int) float64 { return r.op.expect(at, i) })
	if err != nil {
		return 0, err
	}
	return reduce(ctx, r.g, wrong, c10d.Sum)
}

// callOnce leaves the call's result in dst.
func (r *run) callOnce(ctx context.Context) error {
	if r.op.onValues != nil {
		return r.op.onValues(ctx, r.g, bytesOf(r.dst.placed), bytesOf(r.src.placed))
	}
	return r.repeat(ctx, 1)
}

// medianMicros returns the median, over the batches, of the slowest rank's mean time per call.
func (r *run) medianMicros(ctx context.Context) (float64, error) {
	rank := r.g.Rank()
	// Small enough that a batch of sums in place stays finite on two ranks.
	tiny := pattern{value: func(i int) float64 { return 1e-30 * float64(1+(i+rank)%7) }, period: 7}
	times := make([]float64, 1+batches)
	for batch := range times {
		if err := r.fill(tiny, tiny); err != nil {
			return 0, err
		}
		if err := r.g.Barrier(ctx); err != nil {
			return 0, err
		}
		start := time.Now()
		err := r.repeat(ctx, r.calls)
		mine := time.Since(start).Seconds() * 1e6 / float64(r.calls)
		if err != nil {
			return 0, err
		}
		if times[batch], err = reduce(ctx, r.g, mine, c10d.Max); err != nil {
			return 0, err
		}
	}
	times = times[1:]
	slices.Sort(times)
	return times[batches/2], nil
}

// allocsPerCall has a batch of its own, as reading the count stops the world.
func (r *run) allocsPerCall(ctx context.Context) (int64, error) {
	calls := max(r.calls, minCountedCalls)
	var before, after runtime.MemStats
	if err := r.g.Barrier(ctx); err != nil {
		return 0, err
	}
	runtime.ReadMemStats(&before)
	if err := r.repeat(ctx, calls); err != nil {
		return 0, err
	}
	runtime.ReadMemStats(&after)
	if groupext.Of(r.g).Features().OneAddressSpace {
		calls *= r.g.Size() // one heap serves all the ranks
	}
	mean := math.Round(float64(after.Mallocs-before.Mallocs) / float64(calls))
	return reduce(ctx, r.g, int64(mean), c10d.Max)
}

func reduce[T int64 | float64](ctx context.Context, g *c10d.Group, mine T, op c10d.ReduceOp) (T, error) {
	values := []T{mine}
	err := g.AllReduce(ctx, tensor.Of(values), op)
	return values[0], err
}
