// Package bench times collectives through the public API, by the method that
// tests/bench applies to other libraries, and checks their results.
package bench

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/goc10d/goc10d/c10d"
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

// A Case is one collective on one size of buffer.
type Case struct {
	Op    *Op
	DType *DType
	Bytes int // of the whole buffer, all ranks' parts together
}

// A Result is the same on every rank.
type Result struct {
	Op      string  `json:"op"`
	Ranks   int     `json:"ranks"`
	Bytes   int     `json:"bytes"`
	Micros  float64 `json:"us"`
	Backend string  `json:"backend"`
	DType   string  `json:"dtype"`
	Count   int     `json:"count"`
	AlgGBps float64 `json:"algbw_gbps"`
	BusGBps float64 `json:"busbw_gbps"`
	Wrong   int64   `json:"wrong"`  // elements, over all ranks
	Allocs  int64   `json:"allocs"` // Go heap allocations per call, on the rank that makes most
}

// Measure is called by all ranks. Its ctx should be cancellable, as a real program's is.
func Measure(ctx context.Context, g *c10d.Group, c Case) (Result, error) {
	count := c.Op.Count(c.Bytes, c.DType.Size(), g.Size())
	r := newRun(g, c, count)
	result := Result{
		Op: c.Op.Name, Ranks: g.Size(), Bytes: r.bytes, Backend: g.Backend(), DType: c.DType.String(), Count: count,
	}
	var err error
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
	dst, src buffer // the same for an op that works in place
	share    int    // elements per rank
	bytes    int
	calls    int // per batch
}

func newRun(g *c10d.Group, c Case, count int) *run {
	r := &run{g: g, op: c.Op, share: count / g.Size(), bytes: count * c.DType.Size()}
	r.calls = min(max(batchBytes/r.bytes, minCalls), maxCalls)
	elements := map[extent]int{whole: count, part: r.share}
	r.src = c.DType.alloc(elements[c.Op.src])
	r.dst = r.src
	if c.Op.dst != inPlace {
		r.dst = c.DType.alloc(elements[c.Op.dst])
	}
	return r
}

func (r *run) repeat(ctx context.Context, calls int) error {
	dst, src := r.dst.tensor(), r.src.tensor()
	for range calls {
		if err := r.op.call(ctx, r.g, dst, src); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) countWrong(ctx context.Context) (int64, error) {
	at := position{rank: r.g.Rank(), ranks: r.g.Size(), share: r.share}
	r.dst.fill(func(int) float64 { return unwritten })
	r.src.fill(func(i int) float64 { return input(at.rank, i) })
	if err := r.repeat(ctx, 1); err != nil {
		return 0, err
	}
	wrong := r.dst.countDiffering(func(i int) float64 { return r.op.expect(at, i) })
	return reduce(ctx, r.g, wrong, c10d.Sum)
}

// medianMicros returns the median, over the batches, of the slowest rank's mean time per call.
func (r *run) medianMicros(ctx context.Context) (float64, error) {
	rank := r.g.Rank()
	// Small enough that a batch of sums in place stays finite on two ranks.
	tiny := func(i int) float64 { return 1e-30 * float64(1+(i+rank)%7) }
	times := make([]float64, 1+batches)
	for batch := range times {
		r.src.fill(tiny)
		if r.op.dst != inPlace {
			r.dst.fill(tiny)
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
	if r.g.Backend() == "threaded" {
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
