//go:build gpu

package gpu

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

// These are the limits of NCCL that docs/reference/gpus.md lists.
var ncclSuite = c10dtest.Suite{
	Device: gpuOf, AnyOrder: true, NoTags: true, NoWithdrawals: true,
	Lacks: func(op c10d.ReduceOp, dtype tensor.DType) bool {
		bitwise := slices.Contains([]c10d.ReduceOp{c10d.BitAnd, c10d.BitOr}, op) && dtype != tensor.Bool
		return bitwise || op == c10d.BitXor || dtype == tensor.Int16 || dtype == tensor.Uint16
	},
	Skip: dependsOnNaN,
}

func dependsOnNaN(name string) bool { return name == "reductions/nan" }

func TestConformanceInProcesses(t *testing.T) {
	for backend, suite := range map[string]c10dtest.Suite{
		"shm":  {Device: gpuOf},
		"nccl": ncclSuite,
		"auto": {Device: gpuOf, AnyOrder: true, Skip: dependsOnNaN},
	} {
		for _, size := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s/ranks=%d", backend, size), func(t *testing.T) {
				expectNoLeak(t)
				inProcesses(t, c10d.Config{Backend: backend, Size: size}, suite.TestRank)
			})
		}
	}
}

func TestConformanceOnThreaded(t *testing.T) {
	c10dtest.Suite{Device: gpuOf}.Test(t, c10d.Config{Backend: "threaded", Size: 3})
}

func TestConformanceOnThreadsOfNCCL(t *testing.T) {
	if len(gpus()) < 2 {
		t.Skip("NCCL's ranks in one process need a GPU each")
	}
	expectNoLeak(t)
	ncclSuite.Test(t, c10d.Config{Backend: "nccl", Size: min(len(gpus()), 4)})
}

func TestConformanceWithoutTheCallCheck(t *testing.T) {
	suite := ncclSuite
	suite.Skip = func(name string) bool { return dependsOnNaN(name) || strings.HasPrefix(name, "mismatch/") }
	expectNoLeak(t)
	inProcesses(t, c10d.Config{Backend: "nccl", Size: 2, SkipCallCheck: true}, suite.TestRank)
}
