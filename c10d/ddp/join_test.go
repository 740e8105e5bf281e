package ddp

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func TestJoinedRanksPlayAlongWithEverything(t *testing.T) {
	for _, cfg := range []Config{{FindUnused: true}, {BucketViews: true}, {Hook: CompressFloat16}} {
		cfg.Uneven, cfg.DivideByActive, cfg.BucketBytes = true, true, 1
		onRanks(t, "shm", 3, func(ctx context.Context, g *c10d.Group) error {
			m, buffer := vectors(1, 1), []int{0}
			m.Buffers = []Buffer{{"buffer", tensor.Of(buffer)}}
			value := must(tensor.Data[float32](m.Params[0].Value))
			d := must(New(ctx, g, m, cfg))
			for epoch := range 2 {
				// Rank 0 takes two steps, rank 1 one, and rank 2 none.
				for step := range 2 - g.Rank() {
					buffer[0] = g.Rank()
					assert.NoError(t, d.SyncBuffers(ctx))
					assert.Equal(t, 1-step, buffer[0], "from the highest active rank")
					fill(gradOf(d, 0), 2+2*g.Rank())
					assert.NoError(t, d.Ready(0))
					assert.NoError(t, d.Sync(ctx))
					value[0] += gradOf(d, 0)[0]
					assert.Equal(t, step == 0, must(d.Any(ctx, g.Rank() == 1)))
				}
				fill(gradOf(d, 0), 99)
				assert.NoError(t, d.Join(ctx))
				assert.Equal(t, float32((3+2)*(epoch+1)), value[0])
				assert.Equal(t, []int{0}, buffer)
				assert.Equal(t, []float32{99}, gradOf(d, 0))
			}
			return d.Close()
		})
	}
}

func TestActiveRanksInDifferentCallsAreNamed(t *testing.T) {
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) (err error) {
		d := must(New(ctx, g, vectors(1), Config{Uneven: true}))
		if g.Rank() == 0 {
			err = d.Sync(ctx)
		} else {
			_, err = d.Any(ctx, false)
		}
		assert.ErrorContains(t, err, "rank 0 is in Sync, and rank 1 in Any")
		return d.Close()
	})
}
