package ddp

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func TestAverageReducesFlatBucketsWhereTheyLie(t *testing.T) {
	for _, backend := range backends {
		for _, device := range []tensor.Device{tensor.CPU, tensor.Virtual(0)} {
			onRanks(t, backend, 2, func(ctx context.Context, g *c10d.Group) error {
				for i, hook := range []Hook{nil, CompressBFloat16} {
					bytes := []int{2*4 + 8, 3 * 2}[i]
					floats, doubles := []float32{float32(2 * g.Rank()), 8}, []float64{float64(4 * g.Rank())}
					buckets := []tensor.Tensor{must(tensor.New(device, tensor.Float32, 2)), tensor.Of(doubles)}
					assert.NoError(t, tensor.Copy(buckets[0], tensor.Of(floats)))
					stats, err := Average(ctx, g, buckets, hook)
					assert.NoError(t, errors.Join(err, tensor.Copy(tensor.Of(floats), buckets[0]), buckets[0].Free()))
					assert.Equal(t, []float32{1, 8}, floats)
					assert.Equal(t, []float64{2}, doubles)
					assert.Equal(t, []int{2, bytes}, []int{stats.Buckets, stats.Bytes})
				}
				return nil
			})
		}
	}
}

func TestAverageOnOneRankCallsOnlyAHook(t *testing.T) {
	onRanks(t, "threaded", 1, func(ctx context.Context, g *c10d.Group) error {
		grads := []float32{257} // bfloat16 lacks it
		assert.Zero(t, must(Average(ctx, g, []tensor.Tensor{tensor.Of(grads)}, nil)).Bytes)
		assert.Equal(t, []float32{257}, grads)
		assert.Equal(t, 2, must(Average(ctx, g, []tensor.Tensor{tensor.Of(grads)}, CompressBFloat16)).Bytes)
		assert.Equal(t, []float32{256}, grads)
		return nil
	})
}

func TestAverageWithABadBucketLeavesNoPeerWaiting(t *testing.T) {
	for want, bad := range map[string]tensor.Tensor{
		"bucket 0":            {},
		"cannot be averaged":  tensor.Of([]int32{1}),
		"needs one dimension": must(tensor.New(tensor.CPU, tensor.Float32, 1, 1)),
	} {
		onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
			buckets := []tensor.Tensor{bad, tensor.Of([]float32{1})}
			_, err := Average(ctx, g, buckets[g.Rank():][:1], nil)
			if assert.ErrorContains(t, err, want); g.Rank() == 0 {
				assert.ErrorIs(t, err, c10d.ErrInvalid)
			}
			return nil
		})
	}
}
