//go:build paired && linux

package main

import (
	"context"
	"fmt"
	"hash/maphash"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/programs/bench"
	"github.com/goc10d/goc10d/tensor"
)

const (
	batchBytes         = 16 << 20
	minCalls, maxCalls = 2, 500
)

// The contenders.
const (
	byMPI = iota
	byUs
	byYardstick
)

// A turn has the microseconds per call of each contender.
type turn struct {
	Op                   string
	Bytes                int
	Line                 float64
	MPI, Ours, Yardstick float64
	Intrusion            float64
}

// A contest is one op at one size.
type contest struct {
	mpi      *mpi
	op       *bench.Op
	count    int
	dst, src []float32
	batches  []bench.Batch // by contender
}

func (c *contest) bytes() int     { return c.count * float32Bytes }
func (c *contest) String() string { return fmt.Sprintf("%s of %d bytes", c.op, c.bytes()) }

// arrays hold the buffers of every contest.
type arrays struct{ dst, src []float32 }

func arraysFor(contests []*contest) arrays {
	length := 0
	for _, c := range contests {
		dstOffset, srcOffset := bench.Offsets(c.count)
		length = max(length, c.count+max(dstOffset, srcOffset))
	}
	return arrays{make([]float32, length), make([]float32, length)}
}

func (c *contest) prepare(ctx context.Context, g *c10d.Group, a arrays) error {
	dstLength, srcLength := c.op.Lengths(c.count, g.Size())
	dstOffset, srcOffset := bench.Offsets(c.count)
	c.dst, c.src = a.dst[dstOffset:][:dstLength], a.src[srcOffset:][:srcLength]
	theirs, err := c.mpi.batch(c.op, c.dst, c.src, c.count)
	if err != nil {
		return err
	}
	ours, err := c.op.Bind(g, tensor.Of(c.dst), tensor.Of(c.src))
	if err != nil {
		return err
	}
	c.batches = []bench.Batch{theirs, ours}
	if *yardstick != "" {
		third, err := c.yardstick(g)
		if err != nil {
			return err
		}
		c.batches = append(c.batches, third)
	}
	return c.verify(ctx)
}

func (c *contest) yardstick(g *c10d.Group) (bench.Batch, error) {
	switch {
	case *yardstick == "bare loop":
		return bareBatch(c.op, c.dst, c.src, c.count)
	case *yardstick == "our flat call" && c.op.Flat != nil:
		return c.op.Flat.Bind(g, tensor.Of(c.dst), tensor.Of(c.src))
	}
	return nil, fmt.Errorf("it has no yardstick %q", *yardstick)
}

// verify makes sure that every contender leaves what MPI leaves. MPI has no Multi forms to check ours with.
func (c *contest) verify(ctx context.Context) error {
	seed := maphash.MakeSeed()
	digest := func(s []float32) uint64 {
		return maphash.Bytes(seed, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*float32Bytes))
	}
	var want [2]uint64
	for who, batch := range c.batches {
		c.fill(1)
		if err := batch(ctx, 1); err != nil {
			return err
		}
		got := [2]uint64{digest(c.dst), digest(c.src)}
		if who == byMPI {
			want = got
		} else if got != want && (who != byUs || !c.op.Multi) {
			return fmt.Errorf("%s differs from MPI", [...]string{byUs: "goc10d", byYardstick: *yardstick}[who])
		}
	}
	return nil
}

// fill writes a short period, and then doubles it by copying.
func (c *contest) fill(unit float32) {
	for side, s := range [][]float32{c.dst, c.src} {
		done := min(len(s), 5+2*side)
		for i := range done {
			s[i] = unit * float32(1+i+8*c.mpi.rank)
		}
		for done < len(s) {
			done += copy(s[done:], s[:done])
		}
	}
}

// takeTurn lets a different contender begin in each turn.
func (c *contest) takeTurn(ctx context.Context, number int) (t turn, err error) {
	t = turn{Op: c.op.Name, Bytes: c.bytes(), Line: lineMicros()}
	micros := [...]*float64{byMPI: &t.MPI, byUs: &t.Ours, byYardstick: &t.Yardstick}
	for i := range c.batches {
		who := (i + number) % len(c.batches)
		var intrusion float64
		if *micros[who], intrusion, err = c.time(ctx, c.batches[who]); err != nil {
			return t, err
		}
		if who == byMPI {
			t.Intrusion = intrusion
		}
	}
	return t, nil
}

// time returns the slower rank's microseconds per call, and the share of them that a rank's other threads took.
func (c *contest) time(ctx context.Context, batch bench.Batch) (micros, intrusion float64, _ error) {
	calls := min(max(batchBytes/c.bytes(), minCalls), maxCalls)
	if err := batch(ctx, calls/8); err != nil { // wakes both ranks
		return 0, 0, err
	}
	c.fill(1e-30)
	before := otherThreadsTime()
	c.mpi.meet()
	start := time.Now()
	if err := batch(ctx, calls); err != nil {
		return 0, 0, err
	}
	took := time.Since(start)
	others := otherThreadsTime() - before
	seconds := c.mpi.greatest(took.Seconds())
	return seconds * 1e6 / float64(calls), c.mpi.greatest(others.Seconds()) / seconds, nil
}

// otherThreadsTime returns the processor time that this process has used outside this thread.
func otherThreadsTime() time.Duration {
	var process, thread unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &thread) // fails only for an unknown clock
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &process)
	return time.Duration(process.Nano() - thread.Nano())
}
