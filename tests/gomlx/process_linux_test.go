package gomlx

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/internal/testing/gpudoubles"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

var worker string

func TestMain(m *testing.M) {
	misused := gpudoubles.Run(func() int {
		proctest.Main(m, map[string]*string{"./worker": &worker})
		return 0 // If TestMain returns, the exit code is that of the tests.
	})
	if misused != 0 {
		os.Exit(misused)
	}
}

// runWorker gives each rank one processor, as the launcher does where ranks are as many as cores.
func runWorker(t *testing.T, dir, args string) proctest.Result {
	cmd := exec.Command(worker, append(strings.Fields(args), "-dir", dir)...)
	cmd.Env = append(cmd.Environ(), "GOMAXPROCS=1")
	return proctest.Run(t, cmd)
}

// finish runs a job that must end with equal replicas on so many ranks, and returns their state and its output.
func finish(t *testing.T, dir, args string, ranks int) (fixture.State, string) {
	t.Helper()
	result := runWorker(t, dir, args)
	require.Zero(t, result.Code, "%+v", result)
	states := make([]fixture.State, ranks)
	for rank := range states {
		data, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("rank%d.json", rank)))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &states[rank]))
		require.Equal(t, states[0], states[rank])
	}
	return states[0], result.Stdout
}

// workerReference is GoMLX alone, on the worker's 24 batches.
func workerReference(t *testing.T) fixture.State {
	var batches fixture.Batches
	for epoch := range 5 {
		more, err := ddp.Sampler{Rows: fixture.Rows, Size: 1, Shuffle: true, Seed: 7}.Batches(epoch, fixture.BatchRows)
		require.NoError(t, err)
		batches = append(batches, more...)
	}
	state, _ := trainAlone(t, fixture.Model, fixture.Adam(), 2, batches[:24])
	return state
}

func lastCheckpoint(t *testing.T, dir string) []byte {
	names, err := filepath.Glob(filepath.Join(dir, "checkpoints", "*-step-00000012.bin"))
	require.NoError(t, err)
	require.NotEmpty(t, names)
	data, err := os.ReadFile(names[len(names)-1])
	require.NoError(t, err)
	return data
}

func TestTwoProcessesMatchOneTrainer(t *testing.T) {
	got, _ := finish(t, t.TempDir(), "", 2)
	assertClose(t, workerReference(t), got)
}

func TestKilledRunResumesToTheSameBytes(t *testing.T) {
	whole := t.TempDir()
	want, _ := finish(t, whole, "-noisy", 2)

	// The worker saves at every step, and step 13 is the second of an update.
	dir := t.TempDir()
	killed := runWorker(t, dir, "-noisy -kill-at 13")
	require.Equal(t, 128+9, killed.Code, "%+v", killed)
	got, output := finish(t, dir, "-noisy", 2)
	assert.Contains(t, output, "2 ranks start at step 12\n")
	assert.Equal(t, want, got)
	assert.Equal(t, lastCheckpoint(t, whole), lastCheckpoint(t, dir))
}

func TestResumesOnAnotherNumberOfRanks(t *testing.T) {
	dir := t.TempDir()
	finish(t, dir, "-steps 8", 2)
	_, output := finish(t, dir, "-steps 16 -ranks 3", 3)
	assert.Contains(t, output, "3 ranks start at step 8\n")
	got, output := finish(t, dir, "-ranks 1", 1)
	assert.Contains(t, output, "1 ranks start at step 16\n")
	assertClose(t, workerReference(t), got)
}

func TestElasticJobSurvivesAKill(t *testing.T) {
	t.Run("a replacement keeps the bits", func(t *testing.T) {
		want, _ := finish(t, t.TempDir(), "-noisy", 2)
		got, output := finish(t, t.TempDir(), "-noisy -min-ranks 2 -replace -kill-at 13", 2)
		assert.Contains(t, output, "2 ranks start at step 12\n")
		assert.Equal(t, want, got)
	})
	t.Run("the rest go on", func(t *testing.T) {
		got, output := finish(t, t.TempDir(), "-ranks 3 -min-ranks 2 -kill-at 13", 2)
		assert.Contains(t, output, "2 ranks start at step 12\n")
		assertClose(t, workerReference(t), got)
	})
	t.Run("the rest go on from a checkpoint of a sharded optimiser", func(t *testing.T) {
		got, output := finish(t, t.TempDir(), "-sharded -ranks 3 -min-ranks 2 -kill-at 13", 2)
		assert.Contains(t, output, "2 ranks start at step 12\n")
		assertClose(t, withoutMoments(workerReference(t)), got)
	})
	t.Run("a replacement joins a job of one", func(t *testing.T) {
		got, output := finish(t, t.TempDir(), "-min-ranks 1 -replace -kill-at 13", 2)
		assert.Contains(t, output, "2 ranks start at step 12\n")
		assertClose(t, workerReference(t), got)
	})
}
