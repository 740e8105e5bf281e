package main

import (
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/programs/bench"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// A task is what contenders are asked to do, apart from the sizes.
type task struct {
	op    string // a collective, or a scene of the probe
	ranks int
	cores int // to which they are confined, if not 0
}

// A comparison is one table, and the targets that are read from it.
type comparison struct {
	name, title string
	group       string // another name that chooses it
	task
	sizes      []int
	contenders []contender
	targets    []target
	ratios     []ratio // that its table shows besides those of the targets
}

// fit rounds sizes to those that the task's op can take. It returns fixed for a scene of the probe, and
// for a barrier: they move no data, so a size would only shorten their batches.
func (t task) fit(sizes, fixed []int) (fitted []int) {
	op, err := bench.ParseOp(t.op)
	if err != nil || strings.HasPrefix(t.op, barrier.op) {
		return fixed
	}
	for _, size := range sizes {
		fitted = append(fitted, op.Count(size, float32Bytes, t.ranks)*float32Bytes)
	}
	slices.Sort(fitted)
	return slices.Compact(fitted)
}

var (
	usualSizes = []int{8, kib, 64 * kib, mib, 16 * mib}
	largeSizes = []int{mib, 16 * mib, 128 * mib}
	twoRanks   = task{op: "all_reduce", ranks: 2}

	onSlices     = goc10d("goc10d", "--backend", "shm", "--misalign")
	onThreaded   = goc10d("goc10d, threaded", "--backend", "threaded", "--misalign")
	mpiLibraries = []contender{openMPI4.fromC(), openMPI5.fromC(), mpich5.fromC()}
	libraries    = append(slices.Clip(mpiLibraries), pytorch)
)

func comparisons(seed uint64) []comparison {
	all := slices.Concat([]comparison{allReduce()}, crowded(seed), scaling(seed), overTCP(seed), onThreads(seed), values(seed), []comparison{
		gloo(), mpi(), halves(), hosts(), calls("calls", "AllReduce"), calls("send-calls", "Send or Recv"),
		start(), wait("wait", "AllReduce"), wait("recv-wait", "Recv"), pending(), scale(), ddpSync(), coalesced(), trainingStep(), slowLink(),
	}, checkpoints(), sharding(), elastic(), gomlx())
	for i := range all {
		all[i].sizes = all[i].fit(all[i].sizes, all[i].sizes)
	}
	return all
}

func allReduce() comparison {
	onAlloc := goc10d("goc10d, Group.Alloc", "--backend", "shm", "--alloc")
	private, shared := bareLoop("private"), bareLoop("shared")
	speedup := ratio{libraries, onSlices, 0}
	nearBare := func(ours, bare contender) target {
		return ratio{[]contender{ours}, bare, 64 * kib}.eachAtMost(1.25)
	}
	return comparison{
		name: "all-reduce-memory", title: "AllReduce by kind of memory, 2 ranks", task: twoRanks, sizes: append(slices.Clip(usualSizes), 128*mib),
		contenders: slices.Concat([]contender{onSlices, onAlloc, onThreaded}, libraries, []contender{private, shared}),
		targets: []target{
			speedup.meanAtLeast(2), speedup.eachAtLeast(1),
			nearBare(onSlices, private), nearBare(onAlloc, shared), nearBare(onThreaded, shared),
			most("Go allocations per call", onSlices, func(s sample) float64 { return s.Allocs }, 0),
		},
	}
}

func halves() comparison {
	c := comparison{
		name: "16-bit", title: "AllReduce of 16-bit floats, 2 ranks", task: twoRanks, sizes: []int{16 * mib},
		contenders: []contender{onSlices},
	}
	for _, dtype := range []string{"float16", "bfloat16"} {
		half := goc10d("goc10d, "+dtype, "--backend", "shm", "--dtype", dtype)
		c.contenders = append(c.contenders, half)
		c.targets = append(c.targets, ratio{[]contender{half}, onSlices, 0}.eachAtMost(1.5))
	}
	return c
}

func gloo() comparison {
	ours := goc10d("goc10d, gloo", "--backend", "gloo")
	return comparison{
		name: "gloo", title: "AllReduce on Gloo, 2 ranks", task: twoRanks, sizes: largeSizes,
		contenders: []contender{ours, pytorch},
		targets:    []target{ratio{[]contender{pytorch}, ours, mib}.eachAtLeast(1)},
	}
}

func mpi() comparison {
	c := comparison{name: "mpi", title: "AllReduce on MPI, 2 ranks", task: twoRanks, sizes: largeSizes}
	for _, library := range []mpiLibrary{openMPI4, openMPI5, mpich5} {
		c.contenders = append(c.contenders, library.fromGo(), library.fromC())
		c.targets = append(c.targets, ratio{[]contender{library.fromGo()}, library.fromC(), mib}.eachAtMost(1.15))
	}
	return c
}

func hosts() comparison {
	auto, flat := onTwoHosts("veth", "auto"), onTwoHosts("veth", "gloo")
	return comparison{
		name: "hosts", title: "AllReduce, 2 hosts × 2 ranks", task: task{op: "all_reduce", ranks: 4}, sizes: []int{16 * mib},
		contenders: []contender{auto, flat},
		targets:    []target{ratio{[]contender{flat}, auto, 0}.eachAtLeast(1.3)},
	}
}

func calls(scene, call string) comparison {
	return comparison{
		name: scene, title: "A blocking " + call, task: task{op: scene, ranks: 2}, sizes: []int{kib},
		contenders: []contender{probe},
		targets:    []target{most("cgo calls per call", probe, func(s sample) float64 { return s.CgoCalls }, 1)},
	}
}

func start() comparison {
	ours := wholeRun(probe)
	peers := []contender{wholeRun(openMPI4.fromC()), wholeRun(openMPI5.fromC()), wholeRun(mpich5.fromC())}
	return comparison{
		name: "start", title: "Start 8 ranks, meet, exit", task: task{op: "start", ranks: 8}, sizes: []int{0},
		contenders: append([]contender{ours}, peers...),
		targets:    []target{ratio{peers, ours, 0}.eachAtLeast(1)},
	}
}

func wait(scene, call string) comparison {
	return comparison{
		name: scene, title: "Waiting 2 s in " + call, task: task{op: scene, ranks: 2}, sizes: []int{0},
		contenders: []contender{onlyOnce(probe)},
		targets:    []target{most("percent of a core", probe, func(s sample) float64 { return s.BusyPercent }, 2)},
	}
}

func pending() comparison {
	const few, many = 6553 * float32Bytes, 65530 * float32Bytes
	growth := func(t table) float64 { return t.micros(probe, many) / t.micros(probe, few) }
	return comparison{
		name: "pending", title: "Ten times the pending transfers, of 4 B each", task: task{op: "pending", ranks: 2},
		sizes: []int{few, many}, contenders: []contender{probe},
		targets: []target{{what: "growth in time", figure: growth, bound: 15, atMost: true}},
	}
}

func scale() comparison {
	const small, large = 128 * mib, 1280 * mib
	growth := func(t table) float64 { return t.micros(probe, large) / t.micros(probe, small) }
	return comparison{
		name: "scale", title: "AllReduce of ten times the bytes", task: task{op: "scale", ranks: 2}, sizes: []int{small, large},
		contenders: []contender{onlyOnce(probe)},
		targets: []target{
			{what: "growth in time", figure: growth, bound: 12, atMost: true},
			// Not 0, because the Go runtime touches a few pages of its own.
			most("growth in a rank's other memory, MiB", probe, func(s sample) float64 { return s.GrownBytes / mib }, 1),
		},
	}
}
