package ddp_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/tensor"
)

// int8Gradients have magnitudes from 1e-30 to 1e30, so a scale that two of them shared would wipe one out.
func int8Gradients(rank int) (grads [][]float32) {
	rng := rand.New(rand.NewPCG(1, uint64(rank)))
	for i, length := range []int{1, 300, 0, 7, 256, 1025, 255} {
		grad := make([]float32, length)
		for j := range grad {
			grad[j] = float32((2*rng.Float64() - 1) * math.Pow(10, float64(10*i-30)))
		}
		grads = append(grads, grad)
	}
	return grads
}

func syncInt8(t testing.TB, g *c10d.Group, grads [][]float32, bucketBytes int) ddp.Stats {
	var m ddp.Module
	for _, grad := range grads {
		m.Params = append(m.Params, ddp.Param{Value: tensor.Of(make([]float32, len(grad))), Grad: tensor.Of(grad)})
	}
	d, err := ddp.New(t.Context(), g, m, ddp.Config{Hook: ddp.CompressInt8, BucketBytes: bucketBytes})
	require.NoError(t, err)
	defer d.Close()
	require.NoError(t, d.Sync(t.Context()))
	return d.Stats()
}

func requireSameBits(t testing.TB, g *c10d.Group, values []float32) {
	require.NoError(t, ddp.CheckReplicas(t.Context(), g, []ddp.Param{{Value: tensor.Of(values)}}))
}

func TestInt8RoundsTwiceOnAnyNumberOfRanks(t *testing.T) {
	for _, size := range []int{1, 2, 3, 16} {
		var all [][][]float32
		for rank := range size {
			all = append(all, int8Gradients(rank))
		}
		c10dtest.Run(t, size, func(t testing.TB, g *c10d.Group) {
			got, apart := int8Gradients(g.Rank()), int8Gradients(g.Rank())
			assert.Equal(t, 11*260, syncInt8(t, g, got, 0).Bytes)
			syncInt8(t, g, apart, 1)
			require.Equal(t, got, apart)
			requireSameBits(t, g, slices.Concat(got...))
			for i, grad := range got {
				for at := 0; at < len(grad); at += 256 {
					want, meanTop, top := make([]float64, min(256, len(grad)-at)), 0.0, 0.0
					for _, grads := range all {
						ownTop := 0.0
						for j := range want {
							want[j] += float64(grads[i][at+j]) / float64(size)
							ownTop = max(ownTop, math.Abs(float64(grads[i][at+j])))
						}
						meanTop += ownTop / float64(size)
					}
					for j := range want {
						top = max(top, math.Abs(float64(grad[at+j])))
					}
					require.InDeltaSlice(t, want, grad[at:][:len(want)], 1.001*(meanTop+top)/254)
				}
			}
		})
	}
}

func TestInt8GivesAllRanksAnInfinityOrNaNInItsOwnElement(t *testing.T) {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		grad := [][]float32{{inf, 0, 0, inf, 3, 0}, {1, -inf, 0, -inf, 3, 0}, {1, 0, nan, 0, 3, 0}}[g.Rank()]
		huge := []float32{math.MaxFloat32 / 2, 0}
		syncInt8(t, g, [][]float32{grad, huge}, 0)
		requireSameBits(t, g, grad)
		assert.Equal(t, []float32{inf, -inf}, grad[:2])
		assert.True(t, math.IsNaN(float64(grad[2])) && math.IsNaN(float64(grad[3])), grad)
		assert.Equal(t, []float32{3, 0}, grad[4:])
		assert.InEpsilon(t, math.MaxFloat32/2, huge[0], 1e-6, "the sum alone would overflow")
	})
}

func TestInt8TakesEveryFloatAndDivisor(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, device := range []tensor.Device{tensor.CPU, tensor.Virtual(g.Rank())} {
			for _, dtype := range []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64} {
				whole, err := tensor.New(device, dtype, 2, 2)
				require.NoError(t, err)
				x := float32(1 + 2*g.Rank())
				values := []float32{x, 5, -x, 7}
				require.NoError(t, tensor.Convert(whole, tensor.Of(values)))
				column, err := whole.Narrow(1, 0, 1)
				require.NoError(t, err)
				_, err = ddp.CompressInt8(t.Context(), g, ddp.Bucket{Grads: column, Divisor: 8})
				require.NoError(t, err)
				require.NoError(t, tensor.Convert(tensor.Of(values), whole))
				assert.Equal(t, []float32{0.5, 5, -0.5, 7}, values, "%v on %v", dtype, device)
				require.NoError(t, whole.Free())
			}
		}
		z := []complex64{complex(float32(g.Rank()), 1e-3)}
		_, err := ddp.CompressInt8(t.Context(), g, ddp.Bucket{Grads: tensor.Of(z), Divisor: 2})
		require.NoError(t, err)
		assert.Equal(t, []complex64{complex(0.5, 1e-3)}, z)

		_, err = ddp.CompressInt8(t.Context(), g, ddp.Bucket{Grads: tensor.Of([]float32{1}), Lengths: []int{2}, Divisor: 2})
		assert.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, "Lengths")
	})
}

func TestInt8SpansBatches(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		grad := make([]float32, 8<<20+300)
		for i := range grad {
			grad[i] = float32(i/256 + 2*g.Rank())
		}
		_, err := ddp.CompressInt8(t.Context(), g, ddp.Bucket{Grads: tensor.Of(grad), Divisor: 2})
		require.NoError(t, err)
		for i, x := range grad {
			if x != float32(i/256+1) {
				t.Fatalf("element %d is %v", i, x)
			}
		}
	})
}
