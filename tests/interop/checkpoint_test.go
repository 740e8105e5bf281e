//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/tensor"
)

func column[T tensor.Element](t *testing.T, one T) tensor.Tensor {
	return shaped(t, []T{1: one, 2: one}, 3, 1)
}

func shaped[T tensor.Element](t *testing.T, values []T, shape ...int) tensor.Tensor {
	result, err := tensor.Of(values).Reshape(shape...)
	require.NoError(t, err)
	return result
}

func TestCheckpointsRoundTripThroughSafetensors(t *testing.T) {
	transposed, err := shaped(t, []float32{1, 2, 3, 4}, 2, 2).Transpose(0, 1)
	require.NoError(t, err)
	saved := map[string]tensor.Tensor{
		"scalar": shaped(t, []float64{7.5}), "empty": shaped(t, []float32{}, 0, 3), "transposed": transposed,
	}
	for _, c := range []tensor.Tensor{
		column(t, true), column[int8](t, 1), column[int16](t, 1), column[int32](t, 1), column[int64](t, 1),
		column[uint8](t, 1), column[uint16](t, 1), column[uint32](t, 1), column[uint64](t, 1),
		column(t, float16.Fromfloat32(1)), column(t, tensor.BF16From(1)),
		column[float32](t, 1), column[float64](t, 1), column[complex64](t, 1),
	} {
		saved[c.DType().String()] = c
	}
	const note = "é \"<\n"
	ours, theirs := filepath.Join(t.TempDir(), "ours"), filepath.Join(t.TempDir(), "theirs")
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, checkpoint.Save(t.Context(), g, ours, saved, map[string]string{"note": note}))
	})

	require.NoError(t, command(testContext(t), t, "python", "checkpoint.py", ours, theirs).Run())
	saved["scalar"] = shaped(t, []float64{-7.5})

	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		loaded := map[string]tensor.Tensor{}
		for name, like := range saved {
			var err error
			loaded[name], err = tensor.New(tensor.CPU, like.DType(), like.Shape()...)
			require.NoError(t, err)
		}
		metadata, err := checkpoint.Load(t.Context(), g, theirs, loaded)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"note": note, "count": fmt.Sprint(len(saved))}, metadata)
		for name := range saved {
			assert.Equal(t, bytesOf(t, saved[name]), bytesOf(t, loaded[name]), name)
		}
	})
}

func bytesOf(t testing.TB, from tensor.Tensor) string {
	adjacent, err := tensor.New(tensor.CPU, from.DType(), from.Len())
	require.NoError(t, err)
	require.NoError(t, tensor.Copy(adjacent, from))
	return unsafe.String((*byte)(adjacent.UnsafePointer()), adjacent.Bytes())
}
