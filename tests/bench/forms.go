package main

import "math/rand/v2"

const (
	threadedGroup = "threaded"
	formSizes     = 5
)

// formsPaired has no targets. It shows what each form costs beside our flat call, and beside MPI's nearest.
func formsPaired() []pairing {
	of := func(group, title string, ops ...string) pairing {
		p := pairing{
			group: group, title: title + ", 2 ranks on `shm`", backend: "shm", libraries: []mpiLibrary{openMPI4},
			sizes: formSizes, yardstick: "our flat call",
		}
		for _, op := range ops {
			p.calls = append(p.calls, call{op: op, title: "`" + op + "`"})
		}
		return p
	}
	return []pairing{
		of("list-forms", "`List` forms", "all_gather_list", "gather_list", "scatter_list", "reduce_scatter_list", "all_to_all_list"),
		of("coalesced-forms", "`Coalesced` forms", "broadcast_coalesced", "all_reduce_coalesced"),
		of("multi-forms", "`Multi` forms", "broadcast_multi", "all_reduce_multi", "reduce_multi", "all_gather_multi", "reduce_scatter_multi"),
		of("async-forms", "`Async` forms", "broadcast_async", "reduce_async", "gather_async", "scatter_async", "reduce_scatter_async",
			"all_gather_async", "all_to_all_async", "barrier_async", "all_to_all_list_async", "all_reduce_coalesced_async", "all_reduce_multi_async"),
		of("views", "Strided views", "all_reduce_strided", "all_reduce_rows", "broadcast_strided", "broadcast_rows",
			"send_recv_strided", "send_recv_rows"),
	}
}

// onThreads is timed apart, since its two ranks are one process and MPI's are two.
func onThreads(seed uint64) (all []comparison) {
	random := rand.New(rand.NewPCG(seed, 2))
	peer := openMPI4.fromC()
	for _, c := range transfers {
		all = append(all, comparison{
			name: "threaded-" + c.name(), title: c.title + " on `threaded`", group: threadedGroup, task: task{op: c.op, ranks: 2},
			sizes:      drawSizes(random, leastDrawn, mostDrawn, formSizes, float32Bytes),
			contenders: []contender{onThreaded, onSlices, peer},
			ratios:     []ratio{{[]contender{peer}, onThreaded, 0}, {[]contender{onSlices}, onThreaded, 0}},
		})
	}
	return all
}
