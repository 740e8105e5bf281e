package checkpoint

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

func int32s(values ...int32) tensor.Tensor { return tensor.Of(values) }

func saveAlone(t *testing.T, state tensors, metadata map[string]string) string {
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, must(safetensors.WriteFile(t.Context(), generation.Tag{}, path, state, metadata)).Commit())
	return path
}

// withEachLoad runs body on two ranks, with each load of a file that holds stored.
func withEachLoad(t *testing.T, stored tensors, body func(t testing.TB, g *c10d.Group, load func(tensors) error)) {
	path := saveAlone(t, stored, nil)
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		body(t, g, func(ts tensors) error { return errorOf(Load(t.Context(), g, path, ts)) })
		body(t, g, func(ts tensors) error { return errorOf(LoadSharded(t.Context(), g, path, replicas(ts))) })
		body(t, g, func(ts tensors) error {
			_, unread, err := LoadPartial(t.Context(), g, path, replicas(ts))
			if len(unread) > 0 {
				return misfit("it left %q", unread)
			}
			return err
		})
	})
}

func TestLoadShardedRefusesWhatLoadPartialLists(t *testing.T) {
	path := saveAlone(t, tensors{"w": int32s(1, 2, 3, 4), "b": int32s(5), "z": int32s(), "a": int32s(6)}, map[string]string{"k": "v"})
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, w := t.Context(), []int32{0, 0}
		state := map[string]Shard{"w": shard(tensor.Of(w), []int{4}, []int{g.Rank()})}
		if g.Rank() == 1 {
			state["b"] = Shard{Tensor: int32s(0)}
		}
		assertRefused(t, g, errorOf(LoadSharded(ctx, g, path, state)), `"a", which no rank asks for, and 2 more`, "LoadPartial")
		assert.Equal(t, []int32{0, 0}, w)

		metadata, unread, err := LoadPartial(ctx, g, path, state)
		require.NoError(t, err)
		assert.Equal(t, []any{"v", []string{"a", "w", "z"}, []int32{1, 2, 3}[g.Rank():][:2]}, []any{metadata["k"], unread, w})

		state[[]string{"a", "z"}[g.Rank()]] = Shard{}
		assertRefused(t, g, errorOf(LoadSharded(ctx, g, path, state)), `"w", of which the ranks ask for only a part: `)
		state["w"].Offset[0] *= 2
		require.NoError(t, errorOf(LoadSharded(ctx, g, path, state)))

		state["c"] = Shard{Tensor: int32s(0)}
		_, _, err = LoadPartial(ctx, g, path, state)
		assertRefused(t, g, err, `no tensor "c"`)
	})
}

func TestCoversAgreesWithMarkingEachElement(t *testing.T) {
	rng, outcomes := rand.New(rand.NewPCG(1, 2)), map[bool]int{}
	for range 3000 {
		shape := []int{1 + rng.IntN(3), 1 + rng.IntN(3), 1 + rng.IntN(2)}[:rng.IntN(4)]
		marks := must(tensor.New(tensor.CPU, tensor.Bool, shape...))
		boxes := make([]safetensors.Box, rng.IntN(12))
		for i := range boxes {
			b := &boxes[i]
			for _, length := range shape {
				size := rng.IntN(length + 1)
				b.Offset, b.Size = append(b.Offset, rng.IntN(length-size+1)), append(b.Size, size)
			}
			require.NoError(t, tensor.Copy(boxOf(marks, b.Offset, b.Size), tensor.Of(slices.Repeat([]bool{true}, b.Len()))))
		}
		want := !slices.Contains(must(tensor.Data[bool](marks)), false)
		require.Equal(t, want, covers(boxes, shape, 0), "%v in %v", boxes, shape)
		outcomes[want]++
	}
	assert.Greater(t, min(outcomes[true], outcomes[false]), 500)
}

func TestTiedMemoryTakesOnlyEqualValues(t *testing.T) {
	square := func(t tensor.Tensor) tensor.Tensor { return must(t.Reshape(2, 2)) }
	transposed := func(t tensor.Tensor) tensor.Tensor { return must(square(t).Transpose(0, 1)) }
	tail := func(t tensor.Tensor) tensor.Tensor { return must(t.Narrow(0, 2, 2)) }
	whole := func(t tensor.Tensor) tensor.Tensor { return t }
	for name, c := range map[string]struct {
		view          func(tensor.Tensor) tensor.Tensor
		equal, unlike tensor.Tensor
	}{
		"an alias":    {whole, int32s(1, 2, 3, 4), int32s(1, 2, 3, 5)},
		"a transpose": {transposed, square(int32s(1, 3, 2, 4)), square(int32s(1, 2, 3, 4))},
		"a slice":     {tail, int32s(3, 4), int32s(1, 2)},
	} {
		for _, device := range []tensor.Device{tensor.CPU, tensor.Virtual(0)} {
			for isEqual, head := range map[bool]tensor.Tensor{true: c.equal, false: c.unlike} {
				t.Run(fmt.Sprint(name, " ", device, " ", isEqual), func(t *testing.T) {
					stored := tensors{"bias": int32s(9), "embed": int32s(1, 2, 3, 4), "embed2": int32s(1, 2, 3, 4), "head": head}
					withEachLoad(t, stored, func(t testing.TB, g *c10d.Group, load func(tensors) error) {
						embed, bias, values := must(tensor.New(device, tensor.Int32, 4)), []int32{0}, make([]int32, 4)
						defer func() { require.NoError(t, embed.Free()) }()
						tied := []tensor.Tensor{int32s(0, 0, 0, 0), embed}[g.Rank()] // only rank 1 ties the head
						err := load(tensors{"bias": tensor.Of(bias), "embed": embed, "embed2": embed, "head": c.view(tied)})
						require.NoError(t, tensor.Copy(tensor.Of(values), embed))
						if isEqual {
							require.NoError(t, err)
							assert.Equal(t, []int32{1, 2, 3, 4, 9}, append(values, bias...))
							return
						}
						assertRefused(t, g, err, `rank 1: "embed" and "head" share memory`)
						assert.Equal(t, make([]int32, 5), append(values, bias...))
					})
				})
			}
		}
	}
}

func TestALearningRateNeedNotBeStoredOrSkipped(t *testing.T) {
	const rate = "w" + module.RateSuffix
	scalar := func(t tensor.Tensor) tensor.Tensor { return must(t.Reshape()) }
	withEachLoad(t, tensors{"w": int32s(1)}, func(t testing.TB, g *c10d.Group, load func(tensors) error) {
		value := []float64{0.5}
		require.NoError(t, load(tensors{"w": int32s(0), rate: scalar(tensor.Of(value))}))
		assert.Equal(t, []float64{0.5}, value)
		for _, noRate := range []tensor.Tensor{tensor.Of(value), scalar(tensor.Of([]float32{0}))} {
			assertRefused(t, g, load(tensors{"w": int32s(0), rate: noRate}), "no tensor", rate)
		}
	})
	stored := tensors{"w": int32s(1), "w.step": int32s(2), rate: scalar(tensor.Of([]float64{0.25}))}
	withEachLoad(t, stored, func(t testing.TB, g *c10d.Group, load func(tensors) error) {
		value := []float64{0.5}
		require.NoError(t, load(tensors{"w": int32s(0), "w.step": {}}))
		assertRefused(t, g, load(tensors{"w": int32s(0), "w.step": int32s(0), "v.step": {}}), rate)
		require.NoError(t, load(tensors{"w": int32s(0), "w.step": {}, rate: scalar(tensor.Of(value))}))
		assert.Equal(t, []float64{0.25}, value)
	})
}

func TestLoadRefusesRanksThatSkipDifferentTensors(t *testing.T) {
	path := saveAlone(t, tensors{"a": int32s(1), "b": int32s(2)}, nil)
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		state := tensors{"a": int32s(0), "b": int32s(0)}
		state[[]string{"a", "b"}[g.Rank()]] = tensor.Tensor{}
		assertRefused(t, g, errorOf(Load(t.Context(), g, path, state)), `rank 0 has a tensor to load under "b", where rank 1`)
	})
}

func TestLoadRefusesToPassOverAnotherRanksFile(t *testing.T) {
	first, absent := saveAlone(t, tensors{"w": int32s(1)}, nil), filepath.Join(t.TempDir(), "absent")
	for _, c := range []struct{ root, other, refusal string }{
		{first, absent, ""}, {first, "", ""}, {first, saveAlone(t, tensors{"w": int32s(1)}, nil), ""},
		{first, saveAlone(t, tensors{"w": int32s(2)}, nil), `in tensor "w"`},
		{first, saveAlone(t, tensors{"w": int32s(1)}, map[string]string{"seed": "1"}), "metadata"},
		{absent, first, "rank 0 finds nothing at its path, but rank 1 finds something"},
	} {
		c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
			w := []int32{0}
			_, err := Load(t.Context(), g, []string{c.root, c.other}[g.Rank()], tensors{"w": tensor.Of(w)})
			if c.refusal == "" {
				require.NoError(t, err)
				assert.Equal(t, []int32{1}, w)
				return
			}
			assertRefused(t, g, err, c.refusal)
			assert.Equal(t, []int32{0}, w)
		})
	}
}

func TestABrokenGroupNeverPassesForAnAbsentCheckpoint(t *testing.T) {
	withEachLoad(t, tensors{"w": int32s(1)}, func(t testing.TB, g *c10d.Group, load func(tensors) error) {
		g.Abort(fs.ErrNotExist)
		err := load(tensors{"w": int32s(0)})
		assert.ErrorIs(t, err, c10d.ErrAborted)
		assert.ErrorAs(t, err, new(*c10d.OpError))
		assert.NotErrorIs(t, err, fs.ErrNotExist)
	})
}

func TestAllRanksLoadOneSaveWhileAnotherJobReplacesIt(t *testing.T) {
	dir, done := saveHalves(t, 0), make(chan struct{})
	defer func() { <-done }()
	go func() {
		defer close(done)
		c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
			for value := range int32(100) {
				assert.NoError(t, SaveSharded(t.Context(), g, dir, halves(g, value), nil))
			}
		})
	}()
	c10dtest.Run(t, 8, func(t testing.TB, g *c10d.Group) {
		for isSaving := true; isSaving; {
			select {
			case <-done:
				isSaving = false
			default:
			}
			own, all := make([]int32, 4), make([]int32, 4*g.Size())
			require.NoError(t, errorOf(LoadSharded(t.Context(), g, dir, replicas(tensors{"w": tensor.Of(own)}))))
			require.NoError(t, g.AllGather(t.Context(), tensor.Of(all), tensor.Of(own)))
			assert.Len(t, slices.Compact(all), 1)
			isSaving = must(c10d.BroadcastValue(t.Context(), g, isSaving, 0))
		}
	})
}
