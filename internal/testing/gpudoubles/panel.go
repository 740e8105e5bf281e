//go:build linux

// Package gpudoubles lets a test read the counters of the doubles of the CUDA driver and of NCCL, and
// inject faults into them. The doubles are in tests/gpu/doubles, and scripts/gpu-doubles.sh runs a command on them.
package gpudoubles

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// callNames are in the order of Task::Kind in tests/gpu/doubles/kernel.h.
var callNames = [...]string{"ncclBroadcast", "ncclAllReduce", "ncclReduce", "ncclAllGather", "ncclReduceScatter", "ncclSend", "ncclRecv"}

// A Panel is shared by the doubles of all processes of a test, so its counts are sums over the ranks.
// tests/gpu/doubles/panel.h has the same layout, and explains the fields.
type Panel struct {
	Contexts, Allocations, Handles, Communicators, UnusedIDs, ReduceOps atomic.Int64
	Inits, Launches, Violations                                         atomic.Int64
	Kernels, PeerCopies, CopiesThroughHost                              atomic.Int64
	BytesToHost, BytesToDevice, BytesOnDevice, Synchronizations         atomic.Int64
	calls                                                               [len(callNames)]atomic.Int64

	Synchronizing atomic.Int64

	GateClosed, SkipsData atomic.Int64

	Fault       atomic.Int64
	FaultDevice int64
	FaultCall   [48]byte
}

// Shared is the panel during Run. It is nil on real GPUs.
var Shared *Panel

// InUse reports whether the doubles stand in for the real libraries.
func InUse() bool { return os.Getenv("GPU_DOUBLES") != "" }

const pathVariable = "GPU_DOUBLES_PANEL"

// Run is for TestMain, and returns the exit code of tests. The first process makes the
// panel, which its children share, and fails if any of them has misused the doubles.
func Run(tests func() int) int {
	if !InUse() {
		return tests()
	}
	first := os.Getenv(pathVariable) == ""
	if first {
		file, err := unix.MemfdCreate("panel", unix.MFD_CLOEXEC)
		must(err)
		must(unix.Ftruncate(file, int64(unsafe.Sizeof(*Shared))))
		must(os.Setenv(pathVariable, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file)))
	}
	Shared = mapPanel(os.Getenv(pathVariable))
	code := tests()
	if n := Shared.Violations.Load(); first && n > 0 {
		fmt.Println("FAIL: the doubles were misused", n, "times")
		return 1
	}
	return code
}

func mapPanel(path string) *Panel {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(err)
	defer file.Close()
	memory, err := unix.Mmap(int(file.Fd()), 0, int(unsafe.Sizeof(*Shared)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(err)
	return (*Panel)(unsafe.Pointer(&memory[0]))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// Calls returns how often each of NCCL's collectives, ncclSend and ncclRecv have been called, by name.
func Calls() map[string]int64 { return callsSince(nil) }

// CallsOf returns the calls that are made while fn runs. A function that is not called has no entry.
func CallsOf(fn func()) map[string]int64 {
	before := Calls()
	fn()
	return callsSince(before)
}

func callsSince(before map[string]int64) map[string]int64 {
	calls := map[string]int64{}
	for i, name := range callNames {
		if n := Shared.calls[i].Load() - before[name]; n != 0 {
			calls[name] = n
		}
	}
	return calls
}
