package gomlx

import (
	"context"
	"testing"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// Go's garbage collector does not see how full a GPU is, so it must not be what frees the gradients.
func TestStepsAndLoopsFreeWhatTheyReplace(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		paths := map[*tensors.Tensor]string{}
		// A hook runs while the store has the gradients.
		note := func(ctx context.Context, g *c10d.Group, b ddp.Bucket) (int, error) {
			for v := range r.store.IterVariables() {
				if v.HasValue() && !v.Shape().IsScalar() {
					paths[v.MustValue()] = v.Path()
				}
			}
			return ddp.CompressBFloat16(ctx, g, b)
		}
		require.NoError(t, r.tryLoop(fixture.Model, fixture.Adam(), gomlxddp.Config{Hook: note}, 2))
		require.NoError(t, r.runSteps(6))
		_, err := r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
		require.NoError(t, err)

		for v := range r.store.IterVariables() {
			delete(paths, v.MustValue())
		}
		assert.NotEmpty(t, paths)
		for value, path := range paths {
			assert.False(t, value.Ok(), "an old value of %s has not been freed", path)
		}
	})
}
