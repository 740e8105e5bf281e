package gomlx

import (
	"context"
	"errors"
	"testing"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/dtypes/bfloat16"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// mixed makes its variables out of the order of their paths, in three dtypes.
func mixed(scope *model.Scope, x *graph.Node) *graph.Node {
	variable := func(name string, value any) *graph.Node {
		return graph.ConvertDType(scope.VariableWithValue(name, value).NodeValue(x), dtypes.Float32)
	}
	x = graph.Reshape(graph.Slice(x, graph.AxisRange(), graph.AxisRange(0, 6)), -1, 2, 3)
	x = graph.Mul(x, variable("z", [][][]float32{{{1, 2, 3}, {-3, -1, 2}}}))
	x = graph.Mul(graph.ReduceMean(x, 2), variable("half", [][]bfloat16.BFloat16{{bfloat16.FromFloat32(0.5), bfloat16.FromFloat32(-0.25)}}))
	return graph.Add(graph.Mul(graph.ReduceAndKeep(x, graph.ReduceSum, 1), variable("double", 0.5)), variable("a", float32(0.25)))
}

func TestEachDTypeIsOneBucket(t *testing.T) {
	want, _ := trainAlone(t, mixed, sgd(), 0, epoch[:2])
	onRanks(t, 3, func(r *rank) {
		var buckets []string
		byAvg := func(ctx context.Context, g *c10d.Group, b ddp.Bucket) (int, error) { // It ignores b.Divisor.
			buckets = append(buckets, b.Grads.DType().String())
			return b.Grads.Bytes(), g.AllReduce(ctx, b.Grads, c10d.Avg)
		}
		require.NoError(t, r.tryLoop(mixed, sgd(), gomlxddp.Config{Hook: byAvg}, 0))
		require.NoError(t, r.runSteps(2))
		got := r.equalState(t)
		require.Len(t, want["/z"], 6)
		for path := range want {
			assert.InDeltaSlice(t, want[path], got[path], 2e-3, path) // The weights in bfloat16 round differently.
		}
		half := tensors.MustCopyFlatData[bfloat16.BFloat16](r.store.GetVariable("/half").MustValue())
		assert.NotEqual(t, float32(0.5), half[0].Float32())
		assert.ElementsMatch(t, []string{"float32", "float64", "bfloat16"}, buckets[3:])
		stats := r.ddp.Stats()
		assert.Equal(t, []int{3, 7*4 + 8 + 2*2}, []int{stats.Buckets, stats.Bytes})
	})
}

func TestCompressionHalvesTheBytes(t *testing.T) {
	want, _ := trainAlone(t, fixture.Model, fixture.Adam(), 0, epoch[:2])
	onRanks(t, 2, func(r *rank) {
		require.NoError(t, r.tryLoop(fixture.Model, fixture.Adam(), gomlxddp.Config{Hook: ddp.CompressFloat16}, 0))
		require.NoError(t, r.runSteps(2))
		got := r.equalState(t)
		for path := range want {
			assert.InDeltaSlice(t, want[path], got[path], 5e-3, path)
		}
		const weights = 2*(8*6+6) + 4 + 1
		assert.Equal(t, 2*weights, r.ddp.Stats().Bytes)
	})
}

func TestAHookThatFailsOnOneRankStopsAllBeforeTheUpdate(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		hook := func(ctx context.Context, g *c10d.Group, b ddp.Bucket) (int, error) {
			if g.Rank() == 1 {
				return 0, errors.New("out of ideas")
			}
			return ddp.CompressFloat16(ctx, g, b)
		}
		require.NoError(t, r.tryLoop(fixture.Model, fixture.Adam(), gomlxddp.Config{Hook: hook}, 0))
		assert.Error(t, r.runSteps(1))
		assert.Zero(t, r.trainer.GlobalStep())
	})
}

func TestAHookOnOnlyOneRankIsAMismatch(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		cfg := gomlxddp.Config{Hook: []ddp.Hook{nil, ddp.CompressFloat16}[r.Rank()]}
		assertFails(t, r.tryLoop(fixture.Model, fixture.Adam(), cfg, 0), c10d.ErrMismatch, "Config.Hook")
	})
}
