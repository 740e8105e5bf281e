package main

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const buildDir = "build/bench/"

// A comparison is one table: our program and those that it is measured against.
type comparison struct {
	title string
	ours  contender
	peers []contender
}

// A contender is a program that prints one JSON sample per size. Its commands
// run in the module's root.
type contender struct {
	name    string
	needs   string // what to install if it does not build
	build   []string
	command func(plan) []string
	env     []string
	version []string          // prints the version as the last word of its first line; optional
	fits    func(plan) bool   // optional
	keeps   func(sample) bool // optional
}

var comparisons = []comparison{
	{title: "Processes of one host", ours: goc10d("auto"), peers: []contender{openMPI, bareLoop}},
}

func goc10d(backend string) contender {
	return contender{
		name:  "goc10d",
		needs: "g++",
		build: []string{"go", "build", "-o", buildDir + "c10d", "./cmd/c10d"},
		command: func(p plan) []string {
			return []string{
				buildDir + "c10d", "bench", "--json", "--backend", backend, "--op", p.op.Name,
				"--ranks", strconv.Itoa(p.ranks), "--sizes", strings.Join(sizeArgs(p), ","),
			}
		},
	}
}

var openMPI = contender{
	name:    "Open MPI",
	needs:   "Debian's libopenmpi-dev and openmpi-bin",
	build:   []string{"mpicc.openmpi", "-O2", "-o", buildDir + "openmpi_bench", "tests/bench/peers/mpi_bench.c"},
	version: []string{"mpirun.openmpi", "--version"},
	env:     []string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"},
	command: func(p plan) []string {
		return slices.Concat([]string{
			"mpirun.openmpi", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader",
			"-n", strconv.Itoa(p.ranks), buildDir + "openmpi_bench", p.op.Name,
		}, sizeArgs(p))
	},
	fits: func(p plan) bool { return slices.Max(p.sizes)/float32Bytes < 1<<31 },
}

var bareLoop = contender{
	name:    "Bare loop",
	needs:   "g++",
	build:   []string{"g++", "-std=c++17", "-O3", "-march=native", "-o", buildDir + "limit", "tests/bench/peers/limit.cc"},
	command: func(p plan) []string { return append([]string{buildDir + "limit"}, sizeArgs(p)...) },
	fits: func(p plan) bool {
		splitsEvenly := !slices.ContainsFunc(p.sizes, func(size int) bool { return size%(2*float32Bytes) != 0 })
		return p.op.Name == "all_reduce" && p.ranks == 2 && runtime.NumCPU() >= 2 &&
			splitsEvenly && slices.Max(p.sizes) <= 128<<20
	},
	keeps: func(s sample) bool { return s.Memory == "private" }, // as Go slices are
}

func sizeArgs(p plan) []string {
	args := make([]string, len(p.sizes))
	for i, size := range p.sizes {
		args[i] = strconv.Itoa(size)
	}
	return args
}
