package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
)

const (
	everyCall    = "every-call"
	crowdedGroup = "crowded"
)

// The drawn sizes run from tens of bytes to tens of megabytes.
const (
	leastDrawn, mostDrawn = 20, 40e6
	drawnSizes            = 10
)

// A call is a row of a table that compares a backend with MPI.
type call struct {
	op, title string
	target    float64 // for the geometric mean of its speedups, if not 0
}

func (c call) name() string { return strings.ReplaceAll(c.op, "_", "-") }

var (
	transfers = []call{
		{"ping_pong", "`Send` and `Recv`, round trip", 2},
		{"send_recv", "`SendRecv`", 1.4},
		{"exchange", "`SendAsync`, `RecvAsync` and `WaitAll`", 1.2},
	}
	// sizedCalls leaves out the barrier, which has no sizes to draw.
	sizedCalls = slices.Concat(transfers, []call{
		{"broadcast", "`Broadcast`", 1.2},
		{"reduce", "`Reduce`", 2.2},
		{"gather", "`Gather`", 1.7},
		{"scatter", "`Scatter`", 1.7},
		{"all_reduce", "`AllReduce`", 2},
		{"reduce_scatter", "`ReduceScatter`", 2.3},
		{"all_reduce_async", "`AllReduceAsync` and `Wait`", 3},
		{"all_gather", "`AllGather`", 1.5},
		{"all_to_all", "`AllToAll`", 1.5},
	})
	barrier  = call{"barrier", "`Barrier`", 1.2}
	allCalls = append(slices.Clip(sizedCalls), barrier)
)

// drawSizes cuts a range into n intervals of one ratio, and draws a size from each.
// None is a power of two, also once it is rounded down to a multiple of unit.
func drawSizes(random *rand.Rand, least, most float64, n, unit int) []int {
	sizes := make([]int, n)
	for i := range sizes {
		sizes[i] = int(least*math.Pow(most/least, (float64(i)+random.Float64())/float64(n))) / unit * unit
		for isPowerOfTwo(sizes[i]) {
			sizes[i] += unit
		}
	}
	return slices.Compact(sizes)
}

func isPowerOfTwo(n int) bool { return n&(n-1) == 0 }

func everyCallPaired() pairing {
	return pairing{
		group: everyCall, title: "2 ranks on `shm`", backend: "shm", libraries: []mpiLibrary{openMPI4, openMPI5, mpich5},
		calls: allCalls, sizes: drawnSizes, yardstick: "bare loop",
		bounds: []bound{meanOfCalls(2), lowestSize("from 1 KiB", kib, math.MaxInt, 0.8), lowestSize("below 1 KiB", 0, kib, 0.5)},
	}
}

// crowded is timed apart, since ranks that outnumber the cores would take them from each other's turns.
func crowded(seed uint64) (all []comparison) {
	random := rand.New(rand.NewPCG(seed, 0))
	// MPICH is left out here, because its ranks spin while the one they wait for has no core.
	peers := []contender{openMPI4.fromC(), openMPI5.fromC()}
	for _, ranks := range []int{4, 8} {
		all = append(all, comparison{
			name: fmt.Sprint("ranks-", ranks), title: fmt.Sprintf("`AllReduce`, %d ranks on 2 cores", ranks), group: crowdedGroup,
			task:       task{op: "all_reduce", ranks: ranks, cores: 2},
			sizes:      drawSizes(random, leastDrawn, mostDrawn, drawnSizes, float32Bytes),
			contenders: append([]contender{onSlices}, peers...), targets: []target{ratio{peers, onSlices, 0}.meanAtLeast(1.8)},
		})
	}
	return all
}
