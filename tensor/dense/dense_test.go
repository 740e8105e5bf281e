package dense_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"
	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/tensor"
	"github.com/goc10d/goc10d/tensor/dense"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// counting returns a tensor whose memory holds 1, 2, 3...
func counting(shape ...int) *gt.Dense {
	data := make([]float32, gt.Shape(shape).TotalSize())
	for i := range data {
		data[i] = float32(i + 1)
	}
	return gt.New(gt.WithShape(shape...), gt.WithBacking(data))
}

func columnMajor(shape ...int) *gt.Dense {
	return gt.New(gt.WithShape(shape...), gt.WithBacking(counting(shape...).Float32s()), gt.AsFortran(nil))
}

// product returns every way to pick one item from each list, the last varying fastest.
func product[T any](lists [][]T) [][]T {
	if len(lists) == 0 {
		return [][]T{nil}
	}
	var picks [][]T
	for _, item := range lists[0] {
		for _, rest := range product(lists[1:]) {
			picks = append(picks, append([]T{item}, rest...))
		}
	}
	return picks
}

func indices(shape []int) [][]int {
	ranges := make([][]int, len(shape))
	for dim, size := range shape {
		for i := range size {
			ranges[dim] = append(ranges[dim], i)
		}
	}
	return product(ranges)
}

func permutations(n int) [][]int {
	return slices.DeleteFunc(indices(slices.Repeat([]int{n}, n)), func(axes []int) bool {
		return len(slices.Compact(slices.Sorted(slices.Values(axes)))) < n
	})
}

// at reads d in row-major order through At, which is the reference for what a view holds.
func at(d *gt.Dense) []float32 {
	var values []float32
	for _, index := range indices(d.Shape()) {
		values = append(values, must(d.At(index...)).(float32))
	}
	return values
}

func elements(t *testing.T, view tensor.Tensor) []float32 {
	values := make([]float32, view.Len())
	require.NoError(t, tensor.Copy(must(tensor.Of(values).Reshape(view.Shape()...)), view))
	return values
}

// checkBothWays converts d and converts it back.
func checkBothWays(t *testing.T, d *gt.Dense, name string) {
	want := at(d)
	view, err := dense.Of(d)
	require.NoError(t, err, name)
	require.True(t, slices.Equal(d.Shape(), view.Shape()), name)
	require.Equal(t, unsafe.Pointer(&d.Raw[0]), view.UnsafePointer(), name)
	require.Equal(t, want, elements(t, view), name)

	back, err := dense.From(view)
	require.NoError(t, err, name)
	require.True(t, slices.Equal(d.Shape(), back.Shape()), name)
	require.Same(t, &d.Raw[0], &back.Raw[0], name)
	require.Equal(t, want, at(back), name)
}

func TestTransposesAndSlicesAgreeWithAt(t *testing.T) {
	cuts := []gt.Slice{nil, gt.S(1), gt.S(1, 3), gt.S(0, 3, 2)}
	layouts := map[string]func(...int) *gt.Dense{"row-major": counting, "column-major": columnMajor}
	for layout, create := range layouts {
		for _, shape := range [][]int{{5}, {4, 3}, {3, 4, 5}} {
			for _, axes := range permutations(len(shape)) {
				for _, cut := range product(slices.Repeat([][]gt.Slice{cuts}, len(shape))) {
					name := fmt.Sprint(layout, shape, axes, cut)
					d := create(shape...)
					require.NoError(t, d.T(slices.Clone(axes)...))
					view := must(d.Slice(cut...)).(*gt.Dense)
					checkBothWays(t, view, name)
					if view.Dims() > 1 {
						require.NoError(t, view.T())
						checkBothWays(t, view, name+" transposed again")
					}
				}
			}
		}
	}
}

func TestScalarsAndVectorsKeepTheirShape(t *testing.T) {
	checkBothWays(t, gt.New(gt.FromScalar(float32(7))), "scalar")
	for _, shape := range [][]int{{1}, {1, 1}, {4}, {4, 1}, {1, 4}, {1, 4, 1}} {
		checkBothWays(t, counting(shape...), fmt.Sprint("row-major", shape))
		checkBothWays(t, columnMajor(shape...), fmt.Sprint("column-major", shape))
	}
}

func TestEmptyTensors(t *testing.T) {
	view := must(dense.Of(gt.NewDense(gt.Float32, gt.Shape{0, 3})))
	assert.Equal(t, []int{0, 3}, view.Shape())
	back := must(dense.From(view))
	assert.Equal(t, gt.Shape{0, 3}, back.Shape())
	assert.Equal(t, gt.Float32, back.Dtype())

	for _, d := range []*gt.Dense{counting(5), counting(4, 3)} {
		assert.Zero(t, must(dense.Of(must(d.Slice(gt.S(2, 2))).(*gt.Dense))).Len())
	}
}

func TestWritesReachTheDenseAndSpareItsGaps(t *testing.T) {
	d := counting(2, 3)
	column := must(dense.Of(must(d.Slice(nil, gt.S(1))).(*gt.Dense)))
	require.NoError(t, tensor.Copy(column, tensor.Of([]float32{-1, -2})))
	assert.Equal(t, []float32{1, -1, 3, 4, -2, 6}, d.Float32s())
}

func TestGorgoniaComputesWithViews(t *testing.T) {
	matrix := must(tensor.Of([]float32{1, 2, 3, 4, 5, 6}).Reshape(2, 3))

	transposed := must(dense.From(must(matrix.Transpose(0, 1))))
	assert.Equal(t, []float32{9, 12, 15}, at(must(transposed.MatMul(counting(2, 1)))))

	gapped := must(dense.From(must(matrix.Narrow(1, 1, 2))))
	assert.Equal(t, []float32{3, 5, 8, 10}, at(must(counting(2, 2).Add(gapped))))
	assert.Equal(t, []float32{2, 3, 5, 6}, gapped.Materialize().Data())
}

func TestElementTypes(t *testing.T) {
	for want, backing := range map[tensor.DType]any{
		tensor.Bool: []bool{true, false}, tensor.Int8: []int8{1, 2}, tensor.Uint8: []uint8{1, 2},
		tensor.Int16: []int16{1, 2}, tensor.Int32: []int32{1, 2}, tensor.Int64: []int64{1, 2},
		tensor.Uint16: []uint16{1, 2}, tensor.Uint32: []uint32{1, 2}, tensor.Uint64: []uint64{1, 2},
		tensor.Float16: []float16.Float16{1, 2}, tensor.BFloat16: []tensor.BF16{1, 2},
		tensor.Float32: []float32{1, 2}, tensor.Float64: []float64{1, 2},
		tensor.Complex64: []complex64{1, 2}, tensor.Complex128: []complex128{1, 2},
	} {
		view := must(dense.Of(gt.New(gt.WithBacking(backing))))
		assert.Equal(t, want, view.DType())
		assert.Equal(t, reflect.TypeOf(backing).Elem(), must(dense.From(view)).Dtype().Type)
	}
	assert.Equal(t, int(unsafe.Sizeof(0)), must(dense.Of(gt.New(gt.WithBacking([]int{1, 2})))).DType().Size())
}

// deviceEngine claims that Go cannot read its memory.
type deviceEngine struct{ gt.StdEng }

func (deviceEngine) AllocAccessible() bool { return false }

func TestOfRefuses(t *testing.T) {
	type otherHalf uint16
	withStrides := func(strides ...int) *gt.Dense {
		d := counting(2, 3)
		d.AP = gt.MakeAP(gt.Shape{2, 3}, strides, 0, 0)
		return d
	}
	for want, d := range map[string]*gt.Dense{
		"is nil":                  nil,
		"no element type":         new(gt.Dense),
		"string are not":          gt.New(gt.WithBacking([]string{"a", "b"})),
		"otherHalf are not":       gt.New(gt.WithBacking([]otherHalf{1, 2})),
		"masked":                  gt.New(gt.WithBacking([]float32{1, 2}, []bool{true, false})),
		"not in host memory":      gt.New(gt.WithBacking([]float32{1, 2}), gt.WithEngine(deviceEngine{})),
		"beyond the tensor's 6":   withStrides(4, 1),
		"negative":                withStrides(3, -1),
		"do not fit the shape [2": withStrides(1),
	} {
		_, err := dense.Of(d)
		assert.ErrorContains(t, err, want)
	}
}

func TestFromRefuses(t *testing.T) {
	freed := must(tensor.New(tensor.CPU, tensor.Float32, 2))
	require.NoError(t, freed.Free())
	for want, view := range map[string]tensor.Tensor{
		"the zero Tensor": {},
		"freed":           freed,
		"is on cuda:0":    must(tensor.Wrap(unsafe.Pointer(new(float32)), tensor.CUDA(0), tensor.Float32, nil, nil)),
	} {
		_, err := dense.From(view)
		assert.ErrorContains(t, err, want)
	}
}
