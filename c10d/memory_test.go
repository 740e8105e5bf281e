package c10d_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

// cgo panics on memory that it finds beside Go pointers, unless it is told that they are bytes.
func TestArraysInStructsWithPointers(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		message := &struct {
			peers  []int
			values [4]int32
		}{make([]int, 8), [4]int32{int32(g.Rank()), 1, 2, 3}}
		x := tensor.Of(message.values[:])
		require.NoError(t, g.AllReduceCoalesced(t.Context(), []tensor.Tensor{x}, c10d.Sum, 64))
		if g.Rank() == 0 {
			require.NoError(t, g.Send(t.Context(), x, 1, 0))
		} else {
			_, err := g.Recv(t.Context(), x, 0, 0)
			require.NoError(t, err)
		}

		square, err := x.Reshape(2, 2)
		require.NoError(t, err)
		transposed, err := square.Transpose(0, 1)
		require.NoError(t, err)
		got := make([]int32, 4)
		require.NoError(t, tensor.Copy(tensor.Of(got), transposed))
		assert.Equal(t, []int32{1, 4, 2, 6}, got)
	})
}
