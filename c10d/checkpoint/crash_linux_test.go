package checkpoint

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

// rankVariable makes this program a rank that saves a value, and that is killed before the given step.
const rankVariable = "GOC10D_TEST_SAVING_RANK"

func TestMain(m *testing.M) {
	var path, store string
	var rank, step int
	var value int32
	if _, err := fmt.Sscanf(os.Getenv(rankVariable), "%q %q %d %d %d", &path, &store, &rank, &step, &value); err != nil {
		os.Exit(m.Run())
	}
	safetensors.BeforeStep = func() {
		if step--; step == 0 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	ctx := context.Background()
	g := must(c10d.Init(ctx, c10d.Config{InitMethod: "file://" + store, Rank: rank, Size: 2}))
	var err error
	if filepath.Ext(path) == "" {
		err = SaveSharded(ctx, g, path, halves(g, value), nil)
	} else {
		err = Save(ctx, g, path, tensors{"w": tensor.Of(slices.Repeat([]int32{value}, 4))}, nil)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0) // os.Exit would wait a second under the race detector
}

// saveAndKill reports whether the victim got as far as the step.
func saveAndKill(t *testing.T, path string, value int32, victim, step int) (killed bool) {
	store := filepath.Join(t.TempDir(), "store")
	var ranks []*proctest.Process
	for rank := range 2 {
		cmd, at := exec.Command(must(os.Executable())), 0
		if rank == victim {
			at = step
		}
		cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%q %q %d %d %d", rankVariable, path, store, rank, at, value))
		ranks = append(ranks, proctest.Start(t, cmd))
	}
	survivor := ranks[1-victim].Result()
	if killed = ranks[victim].Result().Code == -1; killed {
		require.Contains(t, survivor.Stderr, "peer lost: rank "+strconv.Itoa(victim))
	} else {
		require.Equal(t, [2]proctest.Result{}, [2]proctest.Result{survivor, ranks[victim].Result()})
	}
	return killed
}

func TestAfterAKillAtAnyStepThePathOpensAsAWholeSave(t *testing.T) {
	for victim, leastSteps := range []int{12, 3} {
		dir, committed, step := t.TempDir(), 0, 1
		for ; ; step++ {
			// The save before has a file more, which the next must remove.
			c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
				require.NoError(t, SaveSharded(t.Context(), g, dir, map[string]Shard{"w": {Tensor: tensor.Of([]int32{1}), Shape: []int{4}, Offset: []int{g.Rank()}}}, nil))
			})
			require.Len(t, names(t, dir), 5, "what the killed save left is gone")
			if !saveAndKill(t, dir, 2, victim, step) {
				break
			}
			got := slices.Compact(readW(t, dir))
			require.Len(t, got, 1, "step %d", step)
			if got[0] == 2 {
				committed++
			}
			require.Equal(t, committed > 0, got[0] == 2, "step %d", step)
			assertPyTorchCannotMixSaves(t, dir)
		}
		assert.Greater(t, step, leastSteps)
		assert.Equal(t, victim == 0, committed > 0)
		assert.Equal(t, []string{manifest, firstShard, secondShard}, names(t, dir))
	}
}

var saveIDInHeader = regexp.MustCompile(`"goc10d.save":"\w+"`)

// assertPyTorchCannotMixSaves looks at the folder as PyTorch does: a file fails to open, or all are of one whole save.
func assertPyTorchCannotMixSaves(t *testing.T, dir string) {
	saves, elements := map[string]bool{}, 0
	for _, path := range must(filepath.Glob(dir + "/*.safetensors")) {
		r, err := Open(path)
		if err != nil {
			return
		}
		id := saveIDInHeader.Find(must(os.ReadFile(path)))
		require.NotEmpty(t, id)
		saves[string(id)], elements = true, elements+r.Entries()[0].Shape[0]
		require.NoError(t, r.Close())
	}
	assert.Equal(t, []int{1, 4}, []int{len(saves), elements})
}

func TestAKillWhileFinishingAKilledSaveLosesNothing(t *testing.T) {
	dir := saveHalves(t, 1)
	for step := 1; readW(t, dir)[0] == 1; step++ {
		require.True(t, saveAndKill(t, dir, 2, 0, step))
	}
	for step := 1; step <= 5; step++ {
		require.True(t, saveAndKill(t, dir, 3, 0, step))
		require.Equal(t, []int32{2, 2, 2, 2}, readW(t, dir))
	}
}

func TestKilledSavesLeaveOneDraftAtMost(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "model.safetensors")
	require.False(t, saveAndKill(t, path, 1, 0, 0))
	for _, step := range []int{1, 2, 2} {
		require.True(t, saveAndKill(t, filepath.Join(dir, fmt.Sprint(step, ".safetensors")), 2, 0, step))
		require.True(t, saveAndKill(t, path, 2, 0, step))
		assert.Len(t, names(t, dir), 2)
		assert.Equal(t, []int32{1, 1, 1, 1}, readW(t, path))
	}

	live := must(safetensors.WriteFile(t.Context(), generation.Tag{}, filepath.Join(dir, "other"), nil, nil))
	require.False(t, saveAndKill(t, path, 3, 0, 0))
	require.NoError(t, live.Commit())
	assert.Equal(t, []string{"model.safetensors", "other"}, names(t, dir))
}

func TestTwoSavesCannotShareAFolder(t *testing.T) {
	dir := t.TempDir()
	defer must(safetensors.BeginFolder(t.Context(), generation.Tag{}, dir)).Discard()
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		assert.ErrorContains(t, SaveSharded(t.Context(), g, dir, halves(g, 1), nil), "another save to this folder is under way")
	})
}
