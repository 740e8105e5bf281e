package gomlx

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// load reads the last checkpoint with GoMLX alone.
func load(t *testing.T, dir string) (fixture.State, []string) {
	store := model.NewStore()
	handler, err := checkpoint.Load(store).Dir(dir).Immediate().Done()
	require.NoError(t, err)
	names, err := handler.ListCheckpoints()
	require.NoError(t, err)
	return fixture.StateOf(store), names
}

func TestEachSaveHoldsTheWeightsOfItsStep(t *testing.T) {
	dir := t.TempDir()
	// A kill during an earlier Save would have left this.
	require.NoError(t, os.Mkdir(filepath.Join(dir, ".gomlxddp"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".gomlxddp", "checkpoint-n0000000-torn.json"), nil, 0o600))
	onRanks(t, 2, func(r *rank) {
		r.makeLoop(t, fixture.NoisyModel, 0)
		var previous fixture.State
		for step := 1; step <= 3; step++ {
			require.NoError(t, r.runSteps(1))
			require.NoError(t, r.ddp.Save(dir, 2))
			want := r.equalState(t)
			got, names := load(t, dir)
			assert.Equal(t, want, got)
			assert.NotEqual(t, previous["/out/dense/weights"], got["/out/dense/weights"])
			assert.Len(t, names, min(step, 2))
			previous = got
		}
	})
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 4)
}

// Saving copies each variable to the host, where GoMLX keeps the copy. The device has the truth.
func TestSaveWritesWhatTheDeviceHolds(t *testing.T) {
	for _, isSharded := range []bool{false, true} {
		dir := t.TempDir()
		onRanks(t, 2, func(r *rank) {
			if isSharded {
				r.makeSharded(t, fixture.NoisyModel)
			} else {
				r.makeLoop(t, fixture.NoisyModel, 0)
			}
			read := model.MustNewExec(r.trainer.Backend(), r.store, func(_ *model.Scope, g *graph.Graph) (*graph.Node, *graph.Node) {
				return graph.Neg(r.store.GetVariable("/left/dense/weights").NodeValue(g)), graph.Neg(r.store.GetVariable("/mean").NodeValue(g))
			})
			for range 2 {
				require.NoError(t, r.runSteps(1))
				require.NoError(t, r.ddp.Save(dir, 1))
				require.NoError(t, r.Barrier(r.ctx))
				saved, _ := load(t, dir)
				negated := read.MustCall()
				for i, path := range []string{"/left/dense/weights", "/mean"} {
					var want []float64
					for _, x := range tensors.MustCopyFlatData[float32](negated[i]) {
						want = append(want, float64(-x))
					}
					assert.Equal(t, want, saved[path], path)
				}
			}
		})
	}
}

func TestResumesExactlyFromAHandlerThatOnlyOneRankLoads(t *testing.T) {
	dir := t.TempDir()
	var want fixture.State
	onRanks(t, 2, func(r *rank) {
		r.makeLoop(t, fixture.NoisyModel, 2)
		require.NoError(t, r.runSteps(8))
		if r.Rank() == 0 {
			require.NoError(t, checkpoint.Build(r.store).Dir(dir).MustDone().Save())
		}
		_, err := r.loop.RunEpochs(r.ddp.Shard(epoch), 3) // the rest of the second epoch, and two more
		require.NoError(t, err)
		if state := r.equalState(t); r.Rank() == 0 {
			want = state
		}
	})
	require.Equal(t, []float64{10}, want["/global_step"])
	onRanks(t, 2, func(r *rank) {
		if r.Rank() == 1 {
			checkpoint.Load(r.store).Dir(dir).MustDone()
		}
		r.makeLoop(t, fixture.NoisyModel, 2)
		assert.Equal(t, 8, r.loop.LoopStep)
		_, err := r.loop.RunEpochs(r.ddp.Shard(epoch), 4)
		require.NoError(t, err)
		assert.Equal(t, want, r.equalState(t))
	})
}

func TestSurvivorOutranksACheckpointOfTheSameStep(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		r.makeLoop(t, line(0), 0)
		require.NoError(t, r.runSteps(2))
		const rate = "/optimizers/learning_rate"
		require.NoError(t, r.store.GetVariable(rate).SetValue(tensors.FromScalar(float32(0.5))))
		require.NoError(t, r.ddp.Save(dir, 1))
		if r.Rank() == 0 { // It now acts as a process that has just joined.
			r.store = fixture.NewStore(1)
			checkpoint.Load(r.store).Dir(dir).MustDone()
			r.makeLoop(t, line(0), 0)
		} else {
			var err error
			r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
			require.NoError(t, err)
		}
		require.NoError(t, r.runSteps(1))
		assert.Equal(t, []float64{0.5}, r.equalState(t)[rate])
	})
}

func TestSaveReportsBadArguments(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	onRanks(t, 1, func(r *rank) {
		r.makeLoop(t, line(0), 0)
		assertFails(t, r.ddp.Save("", 1), c10d.ErrInvalid, "the name of a folder")
		assertFails(t, r.ddp.Save(t.TempDir(), 0), c10d.ErrInvalid, "not 0")
		assert.ErrorContains(t, r.ddp.Save(file, 1), "not a directory")
	})
}
