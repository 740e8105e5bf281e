package checkpoint

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

type saveFunc = func(state map[string]Shard, metadata map[string]string) error

// withEachSave runs body on four ranks, with SaveSharded and with a Saver.
func withEachSave(t *testing.T, body func(t testing.TB, g *c10d.Group, dir string, save saveFunc)) {
	dir, otherDir := t.TempDir(), t.TempDir()
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		body(t, g, dir, func(state map[string]Shard, metadata map[string]string) error {
			return SaveSharded(ctx, g, dir, state, metadata)
		})
		saver := must(NewSaver(ctx, g))
		body(t, g, otherDir, func(state map[string]Shard, metadata map[string]string) error {
			if err := saver.Save(ctx, otherDir, state, metadata); err != nil {
				return err
			}
			return saver.Wait(ctx)
		})
	})
}

func TestReplicasThatDifferAreRefused(t *testing.T) {
	withEachSave(t, func(t testing.TB, g *c10d.Group, dir string, save saveFunc) {
		// Ranks 0 and 2 hold the first half, and ranks 1 and 3 the second.
		values := []int32{7, 7}
		state := map[string]Shard{
			"w":                  shard(tensor.Of(values), []int{4}, []int{g.Rank() % 2 * 2}),
			"a":                  {Tensor: tensor.Of([]int32{1})},
			fmt.Sprint(g.Rank()): {Tensor: tensor.Of([]int{g.Rank()})},
		}
		require.NoError(t, save(state, nil))
		if g.Rank() == 3 {
			values[1]++
		}
		assertRefused(t, g, save(state, nil), `ranks 1 and 3 both hold [2] at [2] of tensor "w"`, "mesh.Placement", "stage", "MayDiffer")
		assert.Equal(t, []int32{7, 7, 7, 7}, readW(t, dir))

		w := state["w"]
		w.MayDiffer = g.Rank() != 1
		state["w"] = w
		assertRefused(t, g, save(state, nil), "ranks 1 and 3", "MayDiffer on every rank")
		values[1] = 7
		require.NoError(t, save(state, nil))
		assertRefused(t, g, save(state, map[string]string{fmt.Sprint("seed ", g.Rank()): "1"}), `rank 1: it has metadata under "seed 1"`)
	})
}

func TestTheLowestRanksIsSavedOfReplicasThatMayDiffer(t *testing.T) {
	withEachSave(t, func(t testing.TB, g *c10d.Group, dir string, save saveFunc) {
		state := map[string]Shard{}
		for i := 0; i < 6 && g.Rank() > 0; i++ {
			state[fmt.Sprint(i)] = Shard{Tensor: tensor.Of([]int{g.Rank()}), MayDiffer: true}
		}
		require.NoError(t, save(state, nil))
		must(LoadSharded(t.Context(), g, dir, state))
		for name, s := range state {
			assert.Equal(t, []int{1}, must(tensor.Data[int](s.Tensor)), name)
		}
	})
}

func TestStagesWithDifferentBuffersOfOneNameAreRefused(t *testing.T) {
	withEachSave(t, func(t testing.TB, g *c10d.Group, _ string, save saveFunc) {
		state := map[string]Shard{
			fmt.Sprint("stage ", g.Rank()/2): {Tensor: tensor.Of([]int{1})},
			"tied":                           {Tensor: tensor.Of([]int{1})},
			"mean":                           {Tensor: tensor.Of([]int{g.Rank() / 2}), MayDiffer: true},
		}
		assertRefused(t, g, save(state, nil), `ranks 0 and 2 both hold [1] at [0] of tensor "mean"`)
	})
}

func TestOnlyBoxesThatMustBeEqualAreHashed(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		state, replica := halves(g, 1), tensor.Of([]int8{1})
		state["replica"], state["mean"] = Shard{Tensor: replica}, Shard{Tensor: tensor.Of([]int8{1}), MayDiffer: true}
		assert.Equal(t, []tensor.Tensor{replica}, must(newPlan(call{ctx: t.Context(), g: g}, state, nil)).compared)
	})
}

func digestOf(t tensor.Tensor) uint64 {
	return must(digestsOf(context.Background(), []tensor.Tensor{t}))[0]
}

func TestADigestDoesNotDependOnTheLayout(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, shape := range [][]int{{}, {0, 3}, {5, 7}, {300_001}, {3, 140_003}, {1, 41, 50, 151}} {
		whole := numbered(shape)
		for range 6 {
			x := anyTensor(t, rng, tensor.Float64, shape)
			require.NoError(t, tensor.Copy(x, whole))
			assert.Equal(t, digestOf(whole), digestOf(x), x)
		}
	}
}

func TestADigestChangesWithAnyBitAndWithTheOrder(t *testing.T) {
	seen := map[uint64]bool{}
	expectNew := func(data []byte) {
		digest := digestOf(tensor.Of(data))
		require.False(t, seen[digest], "after %d digests", len(seen))
		seen[digest] = true
	}
	for _, length := range []int{1, 63, 64, 65, 200} {
		data := make([]byte, length)
		expectNew(data)
		for bit := range 8 * length {
			data[bit/8] ^= 1 << (bit % 8)
			expectNew(data)
			data[bit/8] = 0
		}
	}
	for _, at := range []int{0, tileBytes / 4, tileBytes - 1, tileBytes, 2 * tileBytes, 3 * tileBytes} {
		expectNew(slices.Insert(make([]byte, 3*tileBytes), at, 1))
	}
}
