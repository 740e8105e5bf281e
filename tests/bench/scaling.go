package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
)

const (
	// scalingGroup names the comparisons of this file together.
	scalingGroup = "scaling"
	mostCores    = 16
)

// scaling times every call with a core for each rank, as far as this machine's cores go.
func scaling(seed uint64) (all []comparison) {
	peer := openMPI4.fromC()
	speedup := ratio{[]contender{peer}, onSlices, 0}
	// All numbers of ranks get the same sizes, so that their times compare.
	sizes := drawSizes(rand.New(rand.NewPCG(seed, 0)), 4*mostCores*float32Bytes, mostDrawn, drawnSizes, mostCores*float32Bytes)
	for ranks := 4; ranks <= min(runtime.NumCPU(), mostCores); ranks *= 2 {
		for _, c := range allCalls {
			row := comparison{
				name: fmt.Sprintf("%s-%d-cores", c.name(), ranks), title: fmt.Sprintf("%s, %d ranks on as many cores", c.title, ranks),
				group: scalingGroup, task: task{op: c.op, ranks: ranks}, sizes: sizes,
				contenders: []contender{onSlices, peer}, targets: []target{speedup.meanAtLeast(1)},
			}
			if c == barrier {
				row.sizes = []int{float32Bytes}
			}
			all = append(all, row)
		}
	}
	return all
}
