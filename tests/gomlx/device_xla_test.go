//go:build xla

package gomlx

import (
	"context"
	"testing"

	"github.com/gomlx/go-xla/compute/xla"
	"github.com/gomlx/go-xla/pjrt"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/tensor"
)

func TestXLABucketsAreOnTheGPUThatHasThem(t *testing.T) {
	backends := []struct {
		config  string
		options pjrt.NamedValuesMap
		want    tensor.Device
	}{
		{"cuda,visible_devices=5;3", nil, tensor.CUDA(3)},
		{"cuda", pjrt.NamedValuesMap{"visible_devices": []int64{6}}, tensor.CUDA(6)}, // Only the driver can tell.
		{"cpu,noshared_buffers", nil, tensor.CPU},
	}
	want, _ := trainAlone(t, mixed, sgd(), 0, epoch[:1])
	onRanks(t, len(backends), func(r *rank) {
		mine := backends[r.Rank()]
		backend, err := xla.NewWithOptions(mine.config, mine.options)
		require.NoError(t, err)
		r.ddp = gomlxddp.Wrap(sgd(), gomlxddp.Config{Hook: func(ctx context.Context, g *c10d.Group, b ddp.Bucket) (int, error) {
			assert.Equal(t, mine.want, b.Grads.Device())
			return b.Grads.Bytes(), g.AllReduce(ctx, b.Grads, c10d.Avg)
		}})
		r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, train.NewTrainer(backend, r.store, mixed, loss.MeanSquaredError, r.ddp, nil, nil))
		require.NoError(t, err)
		require.NoError(t, r.runSteps(1))
		assert.Equal(t, 3, r.ddp.Stats().Buckets)
		assertClose(t, want, r.equalState(t))
	})
}
