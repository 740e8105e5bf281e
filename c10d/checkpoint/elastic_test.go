package checkpoint

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

func TestAWriterThatWakesCannotReplaceALaterGenerationsFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "model")
	weights := func(value int32) map[string]tensor.Tensor {
		return map[string]tensor.Tensor{"w": tensor.Of([]int32{value})}
	}
	frozen := must(safetensors.WriteFile(t.Context(), generation.Tag{Job: "job", Number: 9}, path, weights(9), nil))
	later := must(safetensors.WriteFile(t.Context(), generation.Tag{Job: "job", Number: 11}, path+"2", weights(11), nil))
	require.Error(t, frozen.Commit())

	frozen = must(safetensors.WriteFile(t.Context(), generation.Tag{Job: "job", Number: 9}, path, weights(9), nil))
	otherJobs := must(safetensors.WriteFile(t.Context(), generation.Tag{Job: "other", Number: 1}, path+"3", weights(1), nil))
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		groupext.Of(g).SetGeneration(generation.Tag{Job: "job", Number: 10})
		require.NoError(t, Save(t.Context(), g, path, weights(10), map[string]string{"by": "10"}))
		if g.Rank() == 0 {
			assert.ErrorContains(t, frozen.Commit(), "a later generation")
		}
		assert.Equal(t, "10", must(Load(t.Context(), g, path, weights(0)))["by"])
	})
	require.NoError(t, later.Commit())
	require.NoError(t, otherJobs.Commit())
	assert.ElementsMatch(t, []string{"model", "model2", "model3"}, names(t, dir))
}

func TestAShardedSaveWaitsForAnEarlierGenerations(t *testing.T) {
	dir := t.TempDir()
	frozen := must(safetensors.BeginFolder(t.Context(), generation.Tag{Job: "job", Number: 1}, dir))
	time.AfterFunc(300*time.Millisecond, func() { assert.NoError(t, frozen.Commit(nil, map[string]string{"by": "1"})) })
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		state := map[string]Shard{"w": {Tensor: tensor.Of([]int32{2})}}
		groupext.Of(g).SetGeneration(generation.Tag{Job: "job", Number: 2})
		require.NoError(t, SaveSharded(t.Context(), g, dir, state, map[string]string{"by": "2"}))
		assert.Equal(t, "2", must(LoadSharded(t.Context(), g, dir, state))["by"])
	})
}
