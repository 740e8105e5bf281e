package checkpoint

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

func replicas(ts tensors) map[string]Shard {
	state := map[string]Shard{}
	for name, t := range ts {
		state[name] = Shard{Tensor: t}
	}
	return state
}

func shard(t tensor.Tensor, shape, offset []int) Shard {
	return Shard{Tensor: t, Shape: shape, Offset: offset}
}

func open(t testing.TB, path string) *Reader {
	r, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}

// numbered returns a tensor whose elements are exact in every float type, and seldom repeat at a stride.
func numbered(shape []int) tensor.Tensor {
	whole := must(tensor.New(tensor.CPU, tensor.Float64, shape...))
	values := must(tensor.Data[float64](whole))
	for i := range values {
		values[i] = float64((i+i/251)%251 - 125)
	}
	return whole
}

func boxOf(whole tensor.Tensor, offset, size []int) tensor.Tensor {
	for dim := range size {
		whole = must(whole.Narrow(dim, offset[dim], size[dim]))
	}
	return whole
}

func valuesOf(t testing.TB, from tensor.Tensor) []float64 {
	values := make([]float64, from.Len())
	require.NoError(t, tensor.Convert(tensor.Of(values), from))
	return values
}

type box struct{ offset, size []int }

// cut gives each of n ranks a box, by halving at random places. Some are empty, and some repeat another's.
func cut(rng *rand.Rand, shape []int, n int) []box {
	boxes := []box{{make([]int, len(shape)), slices.Clone(shape)}}
	for len(boxes) < n {
		old := boxes[rng.IntN(len(boxes))]
		if len(shape) == 0 || rng.IntN(5) == 0 {
			boxes = append(boxes, old) // they share slices, so later cuts shrink both
			continue
		}
		dim, rest := rng.IntN(len(shape)), box{slices.Clone(old.offset), slices.Clone(old.size)}
		old.size[dim] = rng.IntN(old.size[dim] + 1)
		rest.offset[dim], rest.size[dim] = old.offset[dim]+old.size[dim], rest.size[dim]-old.size[dim]
		boxes = append(boxes, rest)
	}
	rng.Shuffle(n, func(i, j int) { boxes[i], boxes[j] = boxes[j], boxes[i] })
	return boxes
}

var floats = []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64}

// anyTensor is on the CPU or a device, and may be transposed.
func anyTensor(t testing.TB, rng *rand.Rand, dtype tensor.DType, shape []int) tensor.Tensor {
	device, stored, last := []tensor.Device{tensor.CPU, tensor.CPU, tensor.Virtual(0)}[rng.IntN(3)], slices.Clone(shape), len(shape)-1
	isTransposed := last > 0 && rng.IntN(3) == 0
	if isTransposed {
		stored[0], stored[last] = stored[last], stored[0]
	}
	x := must(tensor.New(device, dtype, stored...))
	t.Cleanup(func() { assert.NoError(t, x.Free()) })
	if isTransposed {
		return must(x.Transpose(0, last))
	}
	return x
}

func TestRandomCutsLoadAsOtherCuts(t *testing.T) {
	dir := t.TempDir() // each save replaces one of another size
	large := [][]int{{300_001}, {3, 140_003}, {1201, 301}, {41, 50, 151}, {90_001, 3}}
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		shapes, dtypes := map[string][]int{"scalar": {}, "row": {1, 7}, "empty": {0, 3}}, map[string]tensor.DType{}
		if seed%2 == 0 {
			shapes["large"] = large[seed/2%5]
		}
		for i := range 5 {
			shape := make([]int, 1+rng.IntN(4))
			for dim := range shape {
				shape[dim] = rng.IntN(8)
			}
			shapes[fmt.Sprint("small", i)] = shape
		}
		order := slices.Sorted(maps.Keys(shapes))
		wholes := tensors{}
		for _, name := range order {
			wholes[name], dtypes[name] = numbered(shapes[name]), floats[rng.IntN(len(floats))]
		}
		run := func(body func(testing.TB, *c10d.Group, *rand.Rand, map[string]box)) {
			ranks, cuts := 1+rng.IntN(6), map[string][]box{}
			for _, name := range order {
				cuts[name] = cut(rng, shapes[name], ranks)
			}
			c10dtest.Run(t, ranks, func(t testing.TB, g *c10d.Group) {
				own := map[string]box{}
				for name, boxes := range cuts {
					own[name] = boxes[g.Rank()]
				}
				body(t, g, rand.New(rand.NewPCG(seed, uint64(g.Rank()))), own)
			})
		}
		metadata := map[string]string{"seed": fmt.Sprint(seed), "format": "<é>"}

		run(func(t testing.TB, g *c10d.Group, rng *rand.Rand, own map[string]box) {
			state := map[string]Shard{}
			for _, name := range order {
				b := own[name]
				state[name] = shard(anyTensor(t, rng, dtypes[name], b.size), shapes[name], b.offset)
				require.NoError(t, tensor.Convert(state[name].Tensor, boxOf(wholes[name], b.offset, b.size)))
			}
			require.NoError(t, SaveSharded(t.Context(), g, dir, state, metadata), "seed %d", seed)
		})
		merged := filepath.Join(t.TempDir(), "merged")
		require.NoError(t, open(t, dir).checkpoint.Merge(t.Context(), merged, safetensors.MergeOptions{}))
		for _, path := range []string{dir, merged} {
			run(func(t testing.TB, g *c10d.Group, rng *rand.Rand, own map[string]box) {
				state := map[string]Shard{}
				for _, name := range order {
					dtype := []tensor.DType{dtypes[name], floats[rng.IntN(len(floats))]}[rng.IntN(2)]
					state[name] = shard(anyTensor(t, rng, dtype, own[name].size), shapes[name], own[name].offset)
				}
				got, err := LoadSharded(t.Context(), g, path, state)
				require.NoError(t, err, "seed %d", seed)
				assert.Equal(t, metadata, got)
				for name, b := range own {
					require.True(t, slices.Equal(valuesOf(t, boxOf(wholes[name], b.offset, b.size)), valuesOf(t, state[name].Tensor)),
						"seed %d, %s, %v", seed, name, b)
				}
			})
		}
	}
}

func TestReplicasAreWrittenOnceAndEvenly(t *testing.T) {
	dir, state := t.TempDir(), tensors{}
	for i := range 6 {
		state[fmt.Sprint(i)] = tensor.Of(make([]byte, 100_000))
	}
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, SaveSharded(t.Context(), g, dir, replicas(state), nil))
	})
	for _, name := range names(t, dir)[1:] {
		assert.InDelta(t, 200_000, must(os.Stat(filepath.Join(dir, name))).Size(), 1000, name)
	}
}

// halves is a tensor of four elements, of which each of two ranks has two.
func halves(g *c10d.Group, value int32) map[string]Shard {
	return map[string]Shard{"w": shard(tensor.Of([]int32{value, value}), []int{4}, []int{2 * g.Rank()})}
}

func TestBadShardsAreRefusedOnAllRanksAndNothingChanges(t *testing.T) {
	dir, pair := t.TempDir(), tensor.Of([]int32{0, 0})
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), nil, 0o600))
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		_, err := LoadSharded(ctx, g, dir, halves(g, 0))
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.NoError(t, SaveSharded(ctx, g, dir, halves(g, 7), nil))
		for _, c := range []struct {
			second     Shard
			save, load string
		}{
			{shard(pair, []int{4}, []int{1}), `"w": [2] at [0] in rank 0 overlaps [2] at [1] in rank 1`, ""},
			{shard(tensor.Of([]int32{0}), []int{4}, []int{3}), "a gap of 1 of the 4 elements of [4], at [2]", ""},
			{shard(pair, []int{4}, []int{3}), "does not lie within", "does not lie within"},
			{shard(pair, []int{4}, []int{-1}), "does not lie within", "does not lie within"},
			{shard(pair, []int{2, 2}, []int{1, 0}), "does not lie within", "does not lie within"},
			{shard(pair, nil, []int{2}), "does not lie within", "does not lie within"},
			{shard(pair, []int{5}, []int{2}), "rank 0 has it as int32[4], and rank 1 as int32[5]", "does not fit the shape [5]"},
			{shard(tensor.Of([]float32{0, 0}), []int{4}, []int{2}), "and rank 1 as float32[4]", "only floats are converted"},
		} {
			state := halves(g, 9)
			if g.Rank() == 1 {
				state["w"] = c.second
			}
			assert.ErrorContains(t, SaveSharded(ctx, g, dir, state, nil), c.save)
			if c.load != "" {
				_, err := LoadSharded(ctx, g, dir, state)
				assert.ErrorContains(t, err, c.load)
				assert.True(t, g.Rank() == 1 || must(tensor.Data[int32](state["w"].Tensor))[0] == 9)
			}
		}
		elsewhere := []string{dir, filepath.Join(dir, "on another host")}[g.Rank()]
		assert.ErrorContains(t, SaveSharded(ctx, g, elsewhere, halves(g, 9), nil), "all ranks must see one folder")
		_, err = LoadSharded(ctx, g, elsewhere, halves(g, 9))
		assert.ErrorIs(t, err, c10d.ErrMismatch)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.ErrorContains(t, SaveSharded(ctx, g, filepath.Join(dir, "config.json"), halves(g, 9), nil), "not a folder")
	})
	assert.Len(t, names(t, dir), 4)
	assert.Equal(t, []int32{7, 7, 7, 7}, readW(t, dir))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), nil, 0o600))
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		assert.ErrorContains(t, SaveSharded(t.Context(), g, dir, halves(g, 9), nil), "the folder holds model.safetensors")
	})
}

func readW(t testing.TB, path string) []int32 {
	r, values := must(Open(path)), make([]int32, 4)
	defer r.Close()
	require.NoError(t, r.Read("w", tensor.Of(values)))
	return values
}

const firstShard, secondShard, manifest = "shard-00001-model-00001-of-00001.safetensors", "shard-00002-model-00001-of-00001.safetensors", "goc10d.manifest.json"

func saveHalves(t *testing.T, value int32) string {
	dir := t.TempDir()
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, SaveSharded(t.Context(), g, dir, halves(g, value), map[string]string{"step": "1"}))
	})
	return dir
}

func TestMissingAndStaleFilesAreNamed(t *testing.T) {
	for want, damage := range map[string]func(dir, other string) error{
		secondShard + ` is missing; it holds a shard of "w"`: func(dir, _ string) error { return os.Remove(filepath.Join(dir, secondShard)) },
		manifest + " is missing":                             func(dir, _ string) error { return os.Remove(filepath.Join(dir, manifest)) },
		secondShard + " is stale": func(dir, other string) error {
			return os.Rename(filepath.Join(other, secondShard), filepath.Join(dir, secondShard))
		},
		"third.safetensors is stale": func(dir, other string) error {
			return os.Rename(filepath.Join(other, secondShard), filepath.Join(dir, "third.safetensors"))
		},
		"the header of " + firstShard: func(dir, _ string) error {
			return os.Rename(filepath.Join(dir, secondShard), filepath.Join(dir, firstShard))
		},
		"version 2": func(dir, _ string) error {
			return os.WriteFile(filepath.Join(dir, manifest), []byte(`{"version":2,"files":7}`), 0o600)
		},
	} {
		dir := saveHalves(t, 1)
		require.NoError(t, damage(dir, saveHalves(t, 1)))
		_, err := Open(dir)
		assert.ErrorIs(t, err, ErrFormat)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryChangedByteIsNoticed(t *testing.T) {
	dir := saveHalves(t, 1)
	for _, name := range []string{secondShard, manifest} {
		path := filepath.Join(dir, name)
		content := must(os.ReadFile(path))
		for i := range content {
			changed := slices.Clone(content)
			changed[i] ^= 1
			require.NoError(t, os.WriteFile(path, changed, 0o600))
			r, err := Open(dir)
			if err == nil {
				err = r.Read("w", tensor.Of(make([]int32, 4)))
				require.NoError(t, r.Close())
			}
			require.ErrorIs(t, err, ErrFormat, "byte %d of %s", i, name)
			require.ErrorContains(t, err, name)
			if name == secondShard {
				require.ErrorContains(t, err, `"w"`)
			}
		}
		require.NoError(t, os.WriteFile(path, content, 0o600))
	}
}

func TestAReaderSeesOneSaveWhileOthersReplaceIt(t *testing.T) {
	dir, done := saveHalves(t, 0), make(chan struct{})
	go func() {
		defer close(done)
		c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
			for value := range int32(40) {
				assert.NoError(t, SaveSharded(t.Context(), g, dir, halves(g, value), nil))
			}
		})
	}()
	for saving := true; saving; {
		select {
		case <-done:
			saving = false
		default:
		}
		assert.Len(t, slices.Compact(readW(t, dir)), 1)
	}
}
