//go:build xla

package traffic

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gomlx/compute"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

func runJob(t *testing.T, j job, env ...string) []report {
	j.Store = filepath.Join(t.TempDir(), "store")
	var ranks []*proctest.Process
	for j.Rank = range j.Ranks {
		text, err := json.Marshal(j)
		require.NoError(t, err)
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(append(cmd.Environ(), env...), jobVariable+"="+string(text), "NCCL_SOCKET_IFNAME=lo")
		ranks = append(ranks, proctest.Start(t, cmd))
	}
	reports := make([]report, j.Ranks)
	for rank, process := range ranks {
		result := process.Result()
		require.Zero(t, result.Code, "rank %d: %s", rank, result.Stderr)
		require.NoError(t, json.Unmarshal([]byte(result.Stdout), &reports[rank]))
	}
	return reports
}

// assertMatchesOneProcess compares with GoMLX without the adapter, from rank 0's seed.
func assertMatchesOneProcess(t *testing.T, j job, got fixture.State) {
	backend, err := compute.NewWithConfig("xla:cuda")
	require.NoError(t, err)
	trainer := j.newTrainer(backend, 1, adam())
	_, err = train.NewLoop(trainer).RunSteps(batches, len(batches))
	require.NoError(t, err)
	want := fixture.StateOf(trainer.Store())
	if j.Sharded {
		maps.DeleteFunc(want, func(path string, _ []float64) bool { return strings.HasPrefix(path, "/"+optimizer.AdamDefaultScope) })
	}
	require.Len(t, got, len(want))
	for path := range want {
		// InDeltaSlice would report each of a matrix's elements.
		isClose := func(a, b float64) bool { return math.Abs(a-b) < 1e-5 }
		assert.True(t, slices.EqualFunc(want[path], got[path], isClose), "%s differs", path)
	}
}

// assertCrossed allows scalars beyond the bytes that are named. Together they take less than any one vector of the model.
func assertCrossed(t *testing.T, what string, got count, toHost, toDevice int64) {
	t.Helper()
	const scalars = width
	assert.InDelta(t, toHost+scalars/2, got.ToHost, scalars/2, "bytes to the host in %s", what)
	assert.InDelta(t, toDevice+scalars/2, got.ToDevice, scalars/2, "bytes to the device in %s", what)
}

// shareBytes is the size of a rank's part of a batch, whose rows have eight inputs and a label.
func shareBytes(ranks int) int64 { return int64(len(batches[0]) / ranks * (8 + 1) * 4) }

func TestOnlyScalarsAndTheBatchCross(t *testing.T) {
	type calls = map[string]int64
	const cuda, cpu = "xla", "xla:cpu,noshared_buffers" // Without a name, XLA is to find the GPUs.
	for _, test := range []struct {
		gomlx string
		job   job
		step  calls
	}{
		{cuda, job{Ranks: 1, Backend: "nccl", BatchNorm: true}, calls{}},
		{cuda, job{Ranks: 1, Backend: "shm"}, calls{}},
		// The gradients have two dtypes, and the statistics of the batch norm have one.
		{cuda, job{Ranks: 2, Backend: "nccl"}, calls{"ncclAllReduce": 2}},
		{cuda, job{Ranks: 2, Backend: "auto", BatchNorm: true}, calls{"ncclAllReduce": 2, "ncclBroadcast": 1}},
		{cpu, job{Ranks: 2, Backend: "shm"}, calls{}},
		{cpu, job{Ranks: 2, Backend: "shm", BatchNorm: true}, calls{}},
	} {
		j := test.job
		t.Run(fmt.Sprintf("%s on %d ranks of %s, batch norm %t", test.gomlx, j.Ranks, j.Backend, j.BatchNorm), func(t *testing.T) {
			t.Parallel()
			reports := runJob(t, j, "GOMLX_BACKEND="+test.gomlx)
			for rank, r := range reports {
				assertCrossed(t, "the first step", r.Start, 0, shareBytes(j.Ranks))
				assertCrossed(t, "the first step of another loop", r.Restart, 0, shareBytes(j.Ranks))
				assertCrossed(t, "a later step", r.Step, 0, shareBytes(j.Ranks))
				assert.Equal(t, test.step, r.Step.NCCL)
				if test.gomlx == cuda {
					assertUsesOneGPU(t, r, rank)
				}
				assert.True(t, reflect.DeepEqual(reports[0].State, r.State), "ranks 0 and %d differ", rank)
			}
			if j.Ranks == 1 || !j.BatchNorm { // Otherwise each rank normalises by the statistics of its own rows.
				assertMatchesOneProcess(t, j, reports[0].State)
			}
		})
	}
}

func TestAShardedOptimiserStaysOnTheDevice(t *testing.T) {
	j := job{Ranks: 2, Backend: "nccl", Sharded: true}
	reports := runJob(t, j, "GOMLX_BACKEND=xla")
	for rank, r := range reports {
		// The norm brings back 16 partial sums for each variable, and rank 1 has no row of the last bias.
		sums := int64(8-rank) * 16 * 8
		assertCrossed(t, "the first step", r.Start, sums, shareBytes(j.Ranks))
		assertCrossed(t, "the first step of another loop", r.Restart, sums, shareBytes(j.Ranks))
		assertCrossed(t, "a later step", r.Step, sums, shareBytes(j.Ranks))
		// Each dtype has a large matrix, which travels alone, and a bucket for the rest.
		assert.Equal(t, map[string]int64{"ncclReduceScatter": 4, "ncclAllGather": 4}, r.Step.NCCL)
		assertUsesOneGPU(t, r, rank)
	}
	assert.True(t, reflect.DeepEqual(reports[0].State, reports[1].State), "the ranks differ")
	assertMatchesOneProcess(t, j, reports[0].State)
}

func assertUsesOneGPU(t *testing.T, r report, gpu int) {
	t.Helper()
	assert.Equal(t, []int{gpu}, r.GPUs)
	assert.EqualValues(t, 1, r.Contexts)
}

// Ranks that share a GPU cannot use NCCL, and shm has no way between processes but the host's memory.
func TestWithoutNCCLGradientsCrossOnceEachWay(t *testing.T) {
	const gradientBytes = 4*(8+1)*width + (4+8)*(width+1)*width + 4*(width+1)
	for backend, gpus := range map[string]int{"shm": 2, "auto": 1} {
		t.Run(fmt.Sprintf("%s on %d GPUs", backend, gpus), func(t *testing.T) {
			t.Parallel()
			j := job{Ranks: 2, Backend: backend}
			reports := runJob(t, j, "GOMLX_BACKEND=xla", fmt.Sprint("GPU_DOUBLES_DEVICES=", gpus))
			for rank, r := range reports {
				assertCrossed(t, "a step", r.Step, gradientBytes, gradientBytes+shareBytes(j.Ranks))
				assert.Empty(t, r.Step.NCCL)
				assertUsesOneGPU(t, r, rank%gpus)
			}
			assert.True(t, reflect.DeepEqual(reports[0].State, reports[1].State), "the ranks differ")
			assertMatchesOneProcess(t, j, reports[0].State)
		})
	}
}
