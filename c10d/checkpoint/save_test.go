package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

func beforeEachStep(t testing.TB, do func()) {
	safetensors.BeforeStep = do
	t.Cleanup(func() { safetensors.BeforeStep = func() {} })
}

func TestTheOldFileStaysUntilTheNewIsWhole(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "model"), filepath.Join(dir, "latest")
	require.NoError(t, errors.Join(os.WriteFile(path, []byte("old"), 0o600), os.Symlink("model", link)))
	beforeEachStep(t, func() { assert.Equal(t, "old", string(must(os.ReadFile(path))), "what a crash would leave") })
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, Save(t.Context(), g, link, tensors{"a": tensor.Of(make([]byte, 3<<20)), "b": tensor.Of([]byte{1})}, nil))
	})
	assert.Equal(t, []string{"latest", "model"}, names(t, dir))
	info := must(os.Stat(path))
	assert.Greater(t, info.Size(), int64(3<<20))
	assert.EqualValues(t, 0o600, info.Mode())
}

func TestAContextThatEndsOnAnyRankKeepsTheOldCheckpoint(t *testing.T) {
	for ending := range 2 {
		dir := t.TempDir()
		path, folder := filepath.Join(dir, "model"), filepath.Join(dir, "shards")
		state := tensors{"a": tensor.Of([]int8{1}), "b": tensor.Of([]int8{2})}
		for name, save := range map[string]func(context.Context, *c10d.Group, map[string]string) error{
			path: func(ctx context.Context, g *c10d.Group, m map[string]string) error {
				return Save(ctx, g, path, state, m)
			},
			folder: func(ctx context.Context, g *c10d.Group, m map[string]string) error {
				return SaveSharded(ctx, g, folder, replicas(state), m)
			},
		} {
			beforeEachStep(t, func() {})
			c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
				require.NoError(t, save(t.Context(), g, map[string]string{"is": "old"}))
			})
			short, cancel := context.WithCancel(t.Context())
			beforeEachStep(t, cancel)
			c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
				ctx := t.Context()
				if g.Rank() == ending {
					ctx = short
				}
				assert.ErrorIs(t, save(ctx, g, nil), context.Canceled)
			})
			assert.Equal(t, map[string]string{"is": "old"}, open(t, name).Metadata())
		}
		assert.Equal(t, []string{"model", "shards"}, names(t, dir))
		assert.Len(t, names(t, folder), 3)
	}
}

func TestSaveRefusesToDropWhatAnotherRankHas(t *testing.T) {
	floats := func(values ...float32) tensor.Tensor { return tensor.Of(values) }
	rootState, changed := tensors{"a": floats(1), "b": floats(2)}, tensors{"a": floats(1), "b": floats(3)}
	for name, c := range map[string]struct {
		path     string
		state    tensors
		metadata map[string]string
		refusal  string
	}{
		"another path and equal tensors": {"/other", rootState, nil, ""},
		"another path and no tensors":    {"/other", nil, nil, ""},
		"no path":                        {"", tensors{"c": floats(3)}, nil, ""},
		"buffers that differ":            {"/./model", changed, map[string]string{"time": "2"}, ""},
		"another path and other values":  {"/other", changed, nil, `its tensor "b" differs from rank 0's: Save stores only rank 0's tensors, so use SaveSharded`},
		"another name":                   {"/model", tensors{"c": floats(1)}, nil, `it has a tensor "c", which rank 0 lacks`},
		"fewer names":                    {"/model", tensors{"a": floats(5)}, nil, `it lacks the tensor "b"`},
		"another shape":                  {"/model", tensors{"a": floats(1), "b": floats(2, 3)}, nil, `"b" as float32[2], and rank 0 as float32[1]`},
		"metadata of its own":            {"/model", rootState, map[string]string{"seed 2": "7"}, `metadata under "seed 2"`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
				path, state, metadata := dir+"/model", rootState, map[string]string{"time": "1"}
				if g.Rank() == 2 {
					if path, state, metadata = dir+c.path, c.state, c.metadata; c.path == "" {
						path = ""
					}
				}
				err := Save(t.Context(), g, path, state, metadata)
				if c.refusal == "" {
					require.NoError(t, err)
					assert.Equal(t, []string{"model"}, names(t, dir))
					return
				}
				assertRefused(t, g, err, "rank 2: ", c.refusal)
				assert.Empty(t, names(t, dir))
			})
		})
	}
}

func TestTiedWeightsLoadFromOneEntry(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model")
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		require.NoError(t, Save(ctx, g, path, tensors{"embed": tensor.Of([]float32{1, 2})}, nil))
		for _, load := range []func(tensors) (map[string]string, error){
			func(ts tensors) (map[string]string, error) { return Load(ctx, g, path, ts) },
			func(ts tensors) (map[string]string, error) { return LoadSharded(ctx, g, path, replicas(ts)) },
		} {
			tied := make([]float32, 2)
			_, err := load(tensors{"embed": tensor.Of(tied), "head": tensor.Of(tied)})
			require.NoError(t, err)
			assert.Equal(t, []float32{1, 2}, tied)
			_, err = load(tensors{"embed": tensor.Of(tied), "head": tensor.Of(make([]float32, 2))})
			assert.ErrorContains(t, err, `no tensor "head"`)
		}
	})
}

func TestAHeaderOfTwentyMegabytesLoads(t *testing.T) {
	path, note := filepath.Join(t.TempDir(), "model"), strings.Repeat("x", 20e6)
	require.NoError(t, os.WriteFile(path, file(fmt.Sprintf(`{"__metadata__":{"k":"%s"}}`, note)), 0o600))
	assert.Len(t, open(t, path).Metadata()["k"], len(note))
}
