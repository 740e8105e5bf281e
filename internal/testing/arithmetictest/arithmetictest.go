// Package arithmetictest compares what package tensorutil computes on a device with what it computes on the host.
package arithmetictest

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// outcome holds the results for one view.
type outcome struct {
	squares       float64
	checksum      uint32
	added, zeroed []float64 // the matrix around the view
}

// Check covers contiguous and strided views, with lengths on both sides of each level of a sum of squares.
func Check(t *testing.T, d tensor.Device) {
	for _, dtype := range []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64} {
		for _, shape := range [][2]int{{1, 0}, {1, 1}, {1, 37}, {1, 2048}, {1, 2049}, {5, 3001}, {1, 262_144}, {1, 262_145}, {3, 200_003}} {
			want, got := compute(t, tensor.CPU, dtype, shape[0], shape[1]), compute(t, d, dtype, shape[0], shape[1])
			assert.Equal(t, want.squares, got.squares, "the sum of squares of %v%v", dtype, shape) //nolint:testifylint // the bits count
			assert.Equal(t, want.checksum, got.checksum, "the checksum of %v%v", dtype, shape)
			assert.True(t, slices.Equal(want.added, got.added), "the sum of %v%v", dtype, shape)
			assert.True(t, slices.Equal(want.zeroed, got.zeroed), "the zeros of %v%v", dtype, shape)
		}
	}
}

// compute works on a matrix without its first and last columns.
func compute(t *testing.T, d tensor.Device, dtype tensor.DType, rows, columns int) (o outcome) {
	rng, values := rand.New(rand.NewPCG(1, 2)), make([]float64, rows*(columns+2))
	for i := range values {
		values[i] = rng.NormFloat64()
	}
	rounded, err := tensor.New(tensor.CPU, dtype, len(values))
	require.NoError(t, errors.Join(err, tensor.Convert(rounded, tensor.Of(values)), tensor.Convert(tensor.Of(values), rounded)))
	plain := 0.0
	for i := range values {
		if i%(columns+2) > 0 && i%(columns+2) <= columns {
			plain += values[i] * values[i]
		}
	}
	place := func() (whole, view tensor.Tensor) {
		whole, err := tensor.New(d, dtype, rows, columns+2)
		require.NoError(t, err)
		require.NoError(t, tensor.Convert(whole, tensor.Of(values)))
		view, err = whole.Narrow(1, 1, columns)
		require.NoError(t, err)
		return whole, view
	}
	whole, view := place()
	other, term := place()
	defer func() { require.NoError(t, tensorutil.FreeAll(whole, other)) }()
	read := func() []float64 {
		all := make([]float64, len(values))
		require.NoError(t, tensor.Convert(tensor.Of(all), whole))
		return all
	}

	o.squares, err = tensorutil.SumOfSquares(view)
	require.NoError(t, err)
	require.InDelta(t, plain, o.squares, plain*1e-10)
	o.checksum, err = tensorutil.Checksum(view)
	require.NoError(t, err)
	require.NoError(t, tensorutil.Add(view, term))
	o.added = read()
	changed, err := tensorutil.Checksum(view)
	require.NoError(t, err)
	require.Equal(t, columns == 0, changed == o.checksum, "the checksum follows the elements")
	require.NoError(t, tensorutil.Zero(view))
	o.zeroed = read()
	return o
}
