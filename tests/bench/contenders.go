package main

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	buildDir = "build/bench/"
	c10dPath = buildDir + "c10d"
)

// toolsDir is where the scripts install what Debian lacks.
var toolsDir = filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), os.Getenv("HOME")+"/.cache"), "goc10d")

// A contender is a program that prints one JSON sample per size. Its commands
// run in the module's root.
type contender struct {
	name    string // which identifies it
	needs   string // what to install if it does not build
	build   []string
	command func(t task, sizes []int) []string

	// The rest are optional.
	version   []string // prints it as the first number of its output
	takes     func(size int) bool
	keeps     func(sample) bool
	parseAs   func(output []byte) ([]sample, error) // if it prints no JSON
	isLibrary bool                                  // and so counts only where it is the fastest of them
	wallClock bool                                  // it prints nothing, and its whole run is timed
	once      bool                                  // its result does not drift
	namespace bool                                  // it needs the right to make network namespaces
}

func wholeRun(c contender) contender {
	command := c.command
	c.command = func(t task, _ []int) []string { return command(t, nil) }
	c.wallClock = true
	return c
}

func onlyOnce(c contender) contender {
	c.once = true
	return c
}

func goc10d(name string, flags ...string) contender {
	return contender{
		name: name, needs: "g++, libgloo-dev and scripts/install-libfabric.sh",
		build: []string{"go", "build", "-tags", "gloo", "-o", buildDir, "./cmd/c10d", "./tests/bench/delay"},
		command: func(t task, sizes []int) []string {
			return slices.Concat([]string{
				c10dPath, "bench", "--json", "--op", t.op, "-n", strconv.Itoa(t.ranks), "--sizes", strings.Join(words(sizes), ","),
			}, flags)
		},
	}
}

// under has a launcher start the contender's ranks.
func under(launcher func(task) []string, c contender) contender {
	command := c.command
	c.command = func(t task, sizes []int) []string { return append(launcher(t), command(t, sizes)...) }
	return c
}

// onTwoHosts takes the link as two_hosts.sh does.
func onTwoHosts(link, backend string) contender {
	c := goc10d("goc10d, "+backend+" on two hosts", "--backend", backend)
	c.namespace = true
	return under(func(t task) []string {
		return []string{"tests/bench/two_hosts.sh", link, c10dPath, strconv.Itoa(t.ranks / 2)}
	}, c)
}

var probe = contender{
	name: "goc10d", needs: "g++",
	build: []string{"go", "build", "-o", buildDir + "probe", "./tests/bench/probe"},
	command: func(t task, sizes []int) []string {
		return append([]string{buildDir + "probe", t.op, strconv.Itoa(t.ranks)}, words(sizes)...)
	},
}

type mpiLibrary struct {
	name, compiler, launcher string
	flags                    []string
	crowdedFlags             []string // for more ranks than cores
}

var (
	openMPI4 = openMPI("Open MPI 4", "/usr/bin/mpicc.openmpi", "/usr/bin/mpirun.openmpi", "vader")
	openMPI5 = openMPI("Open MPI 5", toolsDir+"/openmpi5/bin/mpicc", toolsDir+"/openmpi5/bin/mpirun", "sm")
	mpich5   = mpiLibrary{
		name: "MPICH 5", compiler: toolsDir + "/mpich5/bin/mpicc", launcher: toolsDir + "/mpich5/bin/mpirun",
		flags: []string{"-bind-to", "core"},
	}
)

func openMPI(name, compiler, launcher, transport string) mpiLibrary {
	return mpiLibrary{
		name: name, compiler: compiler, launcher: launcher,
		flags:        strings.Fields("--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self," + transport),
		crowdedFlags: strings.Fields("--bind-to none --mca mpi_yield_when_idle 1"),
	}
}

func (m mpiLibrary) launch(t task) []string {
	command := slices.Concat([]string{m.launcher, "-n", strconv.Itoa(t.ranks)}, m.flags)
	if t.cores > 0 {
		return append(command, m.crowdedFlags...)
	}
	return command
}

func (m mpiLibrary) libDir() string { return filepath.Join(m.compiler, "../../lib") }

func (m mpiLibrary) fromC() contender { return under(m.launch, m.program()) }

// program has yet to be put under a launcher.
func (m mpiLibrary) program() contender {
	c := m.compiled(m.name, "mpi_bench.c", "mpi_calls.c")
	c.isLibrary, c.takes = true, func(size int) bool { return size/float32Bytes < 1<<31 }
	c.command = func(t task, sizes []int) []string { return append([]string{c.path(), t.op}, words(sizes)...) }
	return c
}

// compiled builds one of the peers' C programs, and has no command yet.
func (m mpiLibrary) compiled(name string, sources ...string) contender {
	c := contender{name: name, needs: "scripts/install-mpi.sh", version: []string{m.launcher, "--version"}}
	// conda-forge's wrappers count on conda-forge's compiler, and on its search path for libraries.
	c.build = []string{"env", "OMPI_CC=gcc", "MPICH_CC=gcc", m.compiler, "-O2", "-o", c.path(), "-Wl,-rpath," + m.libDir()}
	for _, source := range sources {
		c.build = append(c.build, "tests/bench/peers/"+source)
	}
	return c
}

// shared is the library through which the paired program makes MPI's calls.
func (m mpiLibrary) shared() contender {
	c := m.compiled(m.name+".so", "mpi_calls.c")
	c.build = append(c.build, "-shared", "-fPIC")
	return c
}

// path is that of a contender from [mpiLibrary.compiled].
func (c contender) path() string { return buildDir + strings.ReplaceAll(c.name, " ", "") }

// fromGo names the library's folder, because Gloo would otherwise load the
// system's libibverbs first, which conda-forge's MPI cannot use.
func (m mpiLibrary) fromGo() contender {
	launch := func(t task) []string { return append(m.launch(t), "env", "LD_LIBRARY_PATH="+m.libDir()) }
	return under(launch, goc10d("goc10d on "+m.name, "--backend", "mpi"))
}

var python = toolsDir + "/pytorch/bin/python"

// pytorch starts under c10d run, which saves the seconds that torchrun takes.
var pytorch = contender{
	name: "PyTorch", needs: "scripts/install-pytorch.sh", isLibrary: true,
	build:   goc10d("").build,
	version: []string{python, "-c", "import torch; print(torch.__version__)"},
	command: func(t task, sizes []int) []string {
		return slices.Concat(underPython(t, "torch_bench.py"), []string{t.op}, words(sizes))
	},
}

// underPython returns the words that run one of the peers' scripts on each rank.
func underPython(t task, script string) []string {
	return []string{
		"env", "GLOO_SOCKET_IFNAME=lo", "TORCH_CPP_LOG_LEVEL=ERROR",
		c10dPath, "run", "--no-label", "--no-token", "-n", strconv.Itoa(t.ranks), python, "tests/bench/peers/" + script,
	}
}

// bareLoop all-reduces on "private" memory, as Go slices are, or on "shared".
func bareLoop(memory string) contender {
	return contender{
		name: "Bare loop, " + memory, needs: "g++",
		build:   []string{"g++", "-std=c++17", "-O3", "-march=native", "-o", buildDir + "limit", "tests/bench/peers/limit.cc"},
		command: func(_ task, sizes []int) []string { return append([]string{buildDir + "limit"}, words(sizes)...) },
		takes:   func(size int) bool { return runtime.NumCPU() >= 2 && size <= 128*mib },
		keeps:   func(s sample) bool { return s.Memory == memory },
	}
}

func words(numbers []int) []string {
	words := make([]string, len(numbers))
	for i, number := range numbers {
		words[i] = strconv.Itoa(number)
	}
	return words
}
