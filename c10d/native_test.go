//go:build cgo && linux

package c10d_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

// everyOther returns a view of the even elements of four.
func everyOther(t testing.TB, data []float32) tensor.Tensor {
	matrix, err := tensor.Of(data).Reshape(2, 2)
	require.NoError(t, err)
	column, err := matrix.Narrow(1, 0, 1)
	require.NoError(t, err)
	return column
}

// The first 32 tensors reach the library as arguments, and the others by being pinned.
func TestListsOfAnyLengthMixViewsAndSlices(t *testing.T) {
	onLocalBackends(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, length := range []int{2, 3, 32, 33, 200, 1, 40, 0} {
			var data, want [][]float32
			var ts []tensor.Tensor
			for i := range length {
				v := float32(i + 1)
				if data = append(data, []float32{v, v, v, v}); i%3 == 0 {
					ts, want = append(ts, tensor.Of(data[i])), append(want, []float32{2 * v, 2 * v, 2 * v, 2 * v})
				} else {
					ts, want = append(ts, everyOther(t, data[i])), append(want, []float32{2 * v, v, 2 * v, v})
				}
			}
			if g.Rank() == 1 {
				runtime.GC() // while rank 0 waits in the library
			}
			require.NoError(t, g.AllReduceCoalesced(t.Context(), ts, c10d.Sum, 1<<20))
			assert.Equal(t, want, data)
		}
	})
}

func TestShortListsAndViewsAllocateNothing(t *testing.T) {
	c10dtest.RunConfig(t, c10d.Config{Backend: "shm", Size: 1}, func(t testing.TB, g *c10d.Group) {
		ctx, view, ts := t.Context(), everyOther(t, make([]float32, 4)), make([]tensor.Tensor, 32)
		for i := range ts {
			ts[i] = floats(4)
		}
		var errs [4]error
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			errs[0] = g.AllReduceCoalesced(ctx, ts, c10d.Sum, 1<<20)
			errs[1] = g.AllToAllList(ctx, ts[:1], ts[1:2])
			errs[2] = g.AllGatherMulti(ctx, ts[:1], ts[1:2])
			errs[3] = g.AllReduce(ctx, view, c10d.Sum)
		}))
		assert.Zero(t, errs)
	})
}
