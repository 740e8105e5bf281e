package tensorutil_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func tile(matrix tensor.Tensor, row, rows, column, columns int) tensor.Tensor {
	return must(must(matrix.Narrow(0, row, rows)).Narrow(1, column, columns))
}

func TestFindOverlapComparesFewPairs(t *testing.T) {
	const n = 4096
	memory := tensor.Of(make([]float32, 4*n))
	shaped := func(shape ...int) tensor.Tensor { return must(memory.Reshape(shape...)) }
	for name, view := range map[string]func(i int) tensor.Tensor{
		"rows":       func(i int) tensor.Tensor { return tile(shaped(n, 4), i, 1, 0, 4) },
		"transposes": func(i int) tensor.Tensor { return must(tile(shaped(2*n, 2), 2*i, 2, 0, 2).Transpose(0, 1)) },
		"columns":    func(i int) tensor.Tensor { return tile(shaped(4, n), 0, 4, i, 1) },
		"tiles":      func(i int) tensor.Tensor { return tile(shaped(128, 128), i/64*2, 2, i%64*2, 2) },
		"a column and the rests of the rows": func(i int) tensor.Tensor {
			if i == 0 {
				return tile(shaped(n, 4), 0, n, 0, 1)
			}
			return tile(shaped(n, 4), i, 1, 1, 3)
		},
	} {
		var ts []tensor.Tensor
		for _, i := range rand.Perm(n) {
			ts = append(ts, view(i))
		}
		compared := 0
		_, _, found := tensorutil.FindOverlap(ts, func(_, _ int) bool { compared++; return true })
		assert.False(t, found, name)
		assert.LessOrEqual(t, compared, n, name)

		i, j, found := tensorutil.FindOverlap(append(ts, ts[7]), nil)
		assert.Equal(t, []any{7, n, true}, []any{i, j, found}, name)
	}
}

func TestFindOverlapAgreesWithEveryPair(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	memory := tensor.Of(make([]int16, 720))
	shapes := [][]int{{24, 30}, {24, 30}, {12, 60}, {40, 18}, {6, 4, 30}}
	outcomes := map[bool]int{}
	for range 5000 {
		ts := make([]tensor.Tensor, 2+rng.IntN(8))
		for i := range ts {
			shape := shapes[rng.IntN(len(shapes))]
			ts[i] = must(memory.Reshape(shape...))
			for dim, size := range shape {
				start := rng.IntN(size)
				ts[i] = must(ts[i].Narrow(dim, start, rng.IntN(min(size-start, 9)+1)))
			}
			ts[i] = must(ts[i].Transpose(0, rng.IntN(len(shape))))
		}
		want := false
		for j := range ts {
			for i := range j {
				want = want || i != 1 && ts[i].Overlaps(ts[j])
			}
		}
		i, j, found := tensorutil.FindOverlap(ts, func(i, _ int) bool { return i != 1 })
		require.Equal(t, want, found)
		require.True(t, !found || i < j && ts[i].Overlaps(ts[j]))
		outcomes[found]++
	}
	assert.Greater(t, min(outcomes[true], outcomes[false]), 500)
}

func TestFindOverlapAllocatesNothingForAFewSeparateTensors(t *testing.T) {
	matrix := must(tensor.Of(make([]float32, 4*tensorutil.FewTensors)).Reshape(2*tensorutil.FewTensors, 2))
	var ts []tensor.Tensor
	for _, i := range rand.Perm(tensorutil.FewTensors) {
		ts = append(ts, tile(matrix, 2*i, 2, 0, 1+i%2))
	}
	found := true
	assert.Zero(t, testing.AllocsPerRun(10, func() { _, _, found = tensorutil.FindOverlap(ts, nil) }))
	assert.False(t, found)
}
