package transformer

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var cache, _ = os.UserCacheDir() // without one, -python is needed

var (
	full     = flag.Bool("full", false, "use 100 million weights, and hold the times to their limits")
	fused    = flag.Bool("fused", true, "with -full, let attention use cuDNN")
	programs = flag.String("programs", "", "the folder that scripts/build-transformer.sh has filled; by default the tests run that")
	python   = flag.String("python", filepath.Join(cache, "goc10d/pytorch/bin/python"), "a Python that has PyTorch, as from scripts/install-pytorch.sh")
	backends = flag.String("backends", "auto", "the backends on which two ranks train, with commas between them")
)

const (
	release = "1bc9aa8"
	ranks   = 2
	steps   = 6
)

func TestMain(m *testing.M) {
	if flag.Parse(); *programs != "" {
		m.Run()
		return
	}
	var err error
	if *programs, err = os.MkdirTemp("", "transformer"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(*programs) //nolint:errcheck // nobody to tell
	if output, err := exec.Command("../../../scripts/build-transformer.sh", *programs).CombinedOutput(); err != nil {
		log.Panicf("%v: %s", err, output)
	}
	m.Run()
}

func eachModel(t *testing.T, fn func(*testing.T, Model)) {
	m := Model{Vocabulary: 32, Width: 16, Heads: 2, Blocks: 1, RankRows: 4, Length: 8}
	if *full {
		m = Model{Vocabulary: 12288, Width: 1024, Heads: 16, Blocks: 6, RankRows: 32, Length: 512, Fused: *fused}
	}
	for _, m.DType = range []string{"float32", "bfloat16"} {
		t.Run(m.DType, func(t *testing.T) { fn(t, m) })
	}
}

// run returns the folder in which a command has done the job, and what it printed.
func run(t *testing.T, job Job, command ...string) (dir, output string) {
	t.Helper()
	argument, err := json.Marshal(job)
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), command[0], append(command[1:], string(argument))...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = t.TempDir(), &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, stdout, &stderr)
	return cmd.Dir, string(stdout)
}

func program(name string) string { return filepath.Join(*programs, name) }

func train(t *testing.T, m Model, task Task) (dir string, results []Result) {
	t.Helper()
	dir, _ = run(t, Job{Model: m, Task: task, Ranks: ranks, Steps: steps}, program("worker"))
	for rank := range map[Task]int{Alone: 1, Together: ranks, Killed: ranks}[task] {
		data, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("rank%d.json", rank)))
		require.NoError(t, err)
		results = append(results, Result{})
		require.NoError(t, json.Unmarshal(data, &results[rank]))
	}
	return dir, results
}

func distance(a, b []float64) (sum float64) {
	for i := range a {
		sum += (a[i] - b[i]) * (a[i] - b[i])
	}
	return math.Sqrt(sum)
}

// assertMatch allows for rounding, which a GPU's float32 products do to 10 bits. Adam magnifies it where a gradient
// is near zero, so the weights get more room than the moments.
func assertMatch(t *testing.T, m Model, alone Result, together []Result) {
	t.Helper()
	got, tolerance := together[0], 1e-4
	if m.DType == "bfloat16" {
		tolerance = 5e-2
	} else if *full {
		tolerance = 1e-2
	}
	assert.Equal(t, got.Checksum, together[1].Checksum, "the replicas are equal")
	require.Len(t, got.Last, len(alone.Last))
	require.Len(t, got.Moments, len(alone.Last))
	moments := distance(got.Moments, alone.Moments) / distance(alone.Moments, make([]float64, len(alone.Moments)))
	weights := distance(got.Last, alone.Last) / distance(alone.First, alone.Last)
	t.Logf("%d weights on %s: the moments differ by %.1e, and the weights by %.1e of their change", got.Weights, got.Backend, moments, weights)
	assert.Less(t, moments, tolerance)
	assert.Less(t, weights, math.Sqrt(tolerance))
}

func TestTwoRanksMatchOneProcess(t *testing.T) {
	eachModel(t, func(t *testing.T, m Model) {
		_, alone := train(t, m, Alone)
		for backend := range strings.SplitSeq(*backends, ",") {
			t.Run(backend, func(t *testing.T) {
				t.Setenv("C10D_BACKEND", backend)
				_, together := train(t, m, Together)
				assertMatch(t, m, alone[0], together)
			})
			t.Run(backend+" with a killed rank", func(t *testing.T) {
				t.Setenv("C10D_BACKEND", backend)
				dir, together := train(t, m, Killed)
				require.DirExists(t, filepath.Join(dir, "killed"))
				assertMatch(t, m, alone[0], together)
				assert.ElementsMatch(t, [][]int{{1, 1}, {0}}, [][]int{together[0].LocalRanks, together[1].LocalRanks},
					"the survivor keeps its local rank, and the replacement takes the other")
			})
		}
	})
}

// stepTimes returns the milliseconds of a step without and with averaging.
func stepTimes(t *testing.T, m Model, ranks int, command ...string) (alone, together float64) {
	t.Helper()
	const turn = 3
	_, output := run(t, Job{Model: m, Task: Time, Ranks: ranks, Steps: turn}, command...)
	millis := map[string]float64{}
	for line := range strings.Lines(output) {
		var row struct {
			Op string
			Us float64
		}
		if json.Unmarshal([]byte(line), &row) == nil { // NCCL prints there too
			millis[row.Op] = row.Us / 1000 / turn
		}
	}
	require.Positive(t, min(millis["alone"], millis["together"]), output)
	return millis["alone"], millis["together"]
}

// The times of the tiny model mean nothing, so there these tests show only that all programs run.

func TestTimeOfOneRank(t *testing.T) {
	eachModel(t, func(t *testing.T, m Model) {
		alone, together := stepTimes(t, m, 1, program("worker"))
		t.Logf("a step takes %.2f ms, which is %.3f times GoMLX's %.2f ms", together, together/alone, alone)
		if *full {
			assert.LessOrEqual(t, together/alone, 1.05)
		}
	})
}

func TestTimeOfAveraging(t *testing.T) {
	eachModel(t, func(t *testing.T, m Model) {
		added := func(name string, command ...string) float64 {
			alone, together := stepTimes(t, m, ranks, command...)
			t.Logf("%-13s adds %7.2f ms to a step of %7.2f ms", name, together-alone, alone)
			return together - alone
		}
		now, before := added("goc10d", program("worker")), added(release, program("worker-"+release))
		if *full {
			assert.LessOrEqual(t, now, before/2)
		}
		added("PyTorch's DDP", *python, "-m", "torch.distributed.run", "--nproc-per-node", fmt.Sprint(ranks),
			"--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", program("ddp.py"))
	})
}
