// Probe measures what c10d bench does not, and prints samples for the benchmark.
//
//	probe SCENE RANKS [BYTES]...
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

const float32Bytes = 4

type sample struct {
	Bytes  int     `json:"bytes"`
	Micros float64 `json:"us"`

	CgoCalls, BusyPercent, GrownBytes float64
}

type (
	scene func(ctx context.Context, g *c10d.Group, sizes []int) ([]sample, error)
	call  func(ctx context.Context, g *c10d.Group, t tensor.Tensor) error
)

var scenes = map[string]scene{
	"start":      func(context.Context, *c10d.Group, []int) ([]sample, error) { return nil, nil },
	"calls":      calls(allReduce),
	"send-calls": calls(sendOrRecv),
	"wait":       wait(allReduce),
	"recv-wait":  wait(sendOrRecv),
	"pending":    pending,
	"scale":      scale,
}

func main() {
	if len(os.Args) < 3 || scenes[os.Args[1]] == nil {
		log.Fatal("usage: probe start|calls|send-calls|wait|recv-wait|pending|scale RANKS [BYTES]...")
	}
	var numbers []int
	for _, arg := range os.Args[2:] {
		number, err := strconv.Atoi(arg)
		if err != nil {
			log.Fatal(err)
		}
		numbers = append(numbers, number)
	}
	launch.Main(numbers[0], func(ctx context.Context, g *c10d.Group) error {
		if err := g.Barrier(ctx); err != nil {
			return err
		}
		samples, err := scenes[os.Args[1]](ctx, g, numbers[1:])
		for _, s := range samples {
			if err == nil && g.Rank() == 0 {
				err = json.NewEncoder(os.Stdout).Encode(s)
			}
		}
		return err
	})
}

func allReduce(ctx context.Context, g *c10d.Group, t tensor.Tensor) error {
	return g.AllReduce(ctx, t, c10d.Sum)
}

func sendOrRecv(ctx context.Context, g *c10d.Group, t tensor.Tensor) error {
	if g.Rank() == 1 {
		return g.Send(ctx, t, 0, 0)
	}
	_, err := g.Recv(ctx, t, 1, 0)
	return err
}

// medianMicros times each of n calls.
func medianMicros(ctx context.Context, g *c10d.Group, c call, values []float32, n int) (float64, error) {
	times := make([]float64, n)
	for i := range times {
		began := time.Now()
		if err := c(ctx, g, tensor.Of(values)); err != nil {
			return 0, err
		}
		times[i] = time.Since(began).Seconds() * 1e6
	}
	slices.Sort(times)
	return times[n/2], nil
}

func calls(c call) scene {
	const n = 1000
	return func(ctx context.Context, g *c10d.Group, sizes []int) (samples []sample, _ error) {
		for _, size := range sizes {
			before := runtime.NumCgoCall()
			micros, err := medianMicros(ctx, g, c, make([]float32, size/float32Bytes), n)
			if err != nil {
				return nil, fmt.Errorf("%d bytes: %w", size, err)
			}
			// Rounded, because a call whose peer is late asks about its context.
			samples = append(samples, sample{Bytes: size, Micros: micros, CgoCalls: math.Round(float64(runtime.NumCgoCall()-before) / n)})
		}
		return samples, nil
	}
}

func usage() (cpu time.Duration, peakBytes int64) {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u) // fails only on bad arguments
	return time.Duration(u.Utime.Nano() + u.Stime.Nano()), u.Maxrss << 10
}

func wait(c call) scene {
	return func(ctx context.Context, g *c10d.Group, _ []int) ([]sample, error) {
		if g.Rank() != 0 {
			time.Sleep(2 * time.Second)
		}
		began := time.Now()
		before, _ := usage()
		err := c(ctx, g, tensor.Of([]float32{1}))
		after, _ := usage()
		took := time.Since(began).Seconds()
		return []sample{{Micros: took * 1e6, BusyPercent: 100 * (after - before).Seconds() / took}}, err
	}
}

// pending moves each float in a transfer of its own. All are posted at once, and the sends in the
// reverse order of their receives.
func pending(ctx context.Context, g *c10d.Group, sizes []int) (samples []sample, _ error) {
	for _, size := range sizes {
		values := make([]float32, size/float32Bytes)
		works := make([]*c10d.Work, len(values))
		began := time.Now()
		for i := range values {
			if t := tensor.Of(values[i : i+1]); g.Rank() == 0 {
				works[i] = g.RecvAsync(ctx, t, 1, i)
			} else {
				works[i] = g.SendAsync(ctx, t, 0, len(values)-1-i)
			}
		}
		if err := c10d.WaitAll(works...); err != nil {
			return nil, fmt.Errorf("%d transfers: %w", len(works), err)
		}
		samples = append(samples, sample{Bytes: size, Micros: time.Since(began).Seconds() * 1e6})
	}
	return samples, nil
}

// scale touches its whole buffer first, so any later growth in memory is not the buffer's.
func scale(ctx context.Context, g *c10d.Group, sizes []int) (samples []sample, _ error) {
	values := make([]float32, slices.Max(sizes)/float32Bytes)
	for i := range values {
		values[i] = 1
	}
	var firstPeak int64
	for i, size := range sizes {
		micros, err := medianMicros(ctx, g, allReduce, values[:size/float32Bytes], 9)
		if err != nil {
			return nil, fmt.Errorf("%d bytes: %w", size, err)
		}
		_, peak := usage()
		if i == 0 {
			firstPeak = peak
		}
		samples = append(samples, sample{Bytes: size, Micros: micros, GrownBytes: float64(peak - firstPeak)})
	}
	return samples, nil
}
