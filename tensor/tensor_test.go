package tensor_test

import (
	"math"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errorOf[T any](_ T, err error) error { return err }

func assertInvalid(t *testing.T, errs map[string]error) {
	t.Helper()
	for message, err := range errs {
		assert.ErrorIs(t, err, fault.ErrInvalid, message)
		assert.ErrorContains(t, err, message)
	}
}

func assertDType[T tensor.Element](t *testing.T, want tensor.DType, name string) {
	t.Helper()
	data := make([]T, 3)
	x := tensor.Of(data)
	assert.Equal(t, want, x.DType())
	assert.Equal(t, name, want.String())
	assert.Equal(t, 3*int(unsafe.Sizeof(data[0])), x.Bytes())
	assert.Same(t, &data[0], &must(tensor.Data[T](x))[0])
}

func TestOfKnowsEveryElementType(t *testing.T) {
	assertDType[bool](t, tensor.Bool, "bool")
	assertDType[int8](t, tensor.Int8, "int8")
	assertDType[int16](t, tensor.Int16, "int16")
	assertDType[int32](t, tensor.Int32, "int32")
	assertDType[int64](t, tensor.Int64, "int64")
	assertDType[uint8](t, tensor.Uint8, "uint8")
	assertDType[uint16](t, tensor.Uint16, "uint16")
	assertDType[uint32](t, tensor.Uint32, "uint32")
	assertDType[uint64](t, tensor.Uint64, "uint64")
	assertDType[float16.Float16](t, tensor.Float16, "float16")
	assertDType[tensor.BF16](t, tensor.BFloat16, "bfloat16")
	assertDType[float32](t, tensor.Float32, "float32")
	assertDType[float64](t, tensor.Float64, "float64")
	assertDType[complex64](t, tensor.Complex64, "complex64")
	assertDType[complex128](t, tensor.Complex128, "complex128")
	assertDType[time.Duration](t, tensor.Int64, "int64")
	assert.Equal(t, int(unsafe.Sizeof(0)), tensor.Of([]int{0}).Bytes())
	assert.Equal(t, int(unsafe.Sizeof(0)), tensor.Of([]uint{0}).Bytes())
}

func TestOfAllocatesNothing(t *testing.T) {
	data, x := make([]float32, 8), tensor.Tensor{}
	assert.Zero(t, testing.AllocsPerRun(10, func() { x = tensor.Of(data) }))
	assert.Equal(t, "float32[8] on cpu", x.String())
}

func TestNewMakesZeros(t *testing.T) {
	x := must(tensor.New(tensor.CPU, tensor.Int16, 2, 3))
	assert.Equal(t, make([]int16, 6), must(tensor.Data[int16](x)))
	assert.Equal(t, []int{3, 1}, x.Strides())

	scalar, empty := must(tensor.New(tensor.CPU, tensor.Bool)), must(tensor.New(tensor.CPU, tensor.Bool, 4, 0))
	assert.Empty(t, scalar.Shape())
	assert.Equal(t, 1, scalar.Len())
	assert.Zero(t, empty.Len())
}

func TestShapeIsNotSharedWithTheCaller(t *testing.T) {
	shape := []int{2, 3}
	x := must(tensor.New(tensor.CPU, tensor.Int8, shape...))
	shape[0], x.Shape()[1], x.Strides()[0] = 9, 9, 9
	assert.Equal(t, []int{2, 3}, x.Shape())
	assert.Equal(t, []int{3, 1}, x.Strides())
}

func TestFreeEndsEveryViewButSparesTheCallersMemory(t *testing.T) {
	x, own := must(tensor.New(tensor.CPU, tensor.Int32, 4)), tensor.Of(make([]int32, 2))
	view := must(x.Narrow(0, 1, 2))
	require.NoError(t, x.Free())
	require.NoError(t, view.Free())
	for _, err := range []error{
		errorOf(tensor.Data[int32](view)), errorOf(view.Reshape(2, 1)), tensor.Copy(own, view), tensor.Copy(view, own),
	} {
		assertInvalid(t, map[string]error{"freed": err})
	}
	require.NoError(t, own.Free())
	assert.Len(t, must(tensor.Data[int32](own)), 2)
}

func TestBadInputIsNamed(t *testing.T) {
	matrix := must(tensor.Of(make([]float32, 6)).Reshape(2, 3))
	column := must(matrix.Narrow(1, 0, 1))
	wrap := func(shape, strides []int) error {
		return errorOf(tensor.Wrap(matrix.UnsafePointer(), tensor.CPU, tensor.Float32, shape, strides))
	}
	assertInvalid(t, map[string]error{
		"DType(0) is not an element type": errorOf(tensor.New(tensor.CPU, 0, 1)),
		"negative length":                 errorOf(tensor.New(tensor.CPU, tensor.Int8, 2, -1)),
		"more than 2^44 elements":         errorOf(tensor.New(tensor.CPU, tensor.Int8, math.MaxInt, 0, math.MaxInt)),
		"at most 32 dimensions":           errorOf(tensor.New(tensor.CPU, tensor.Int8, make([]int, 33)...)),
		"the address is nil":              errorOf(tensor.Wrap(nil, tensor.CPU, tensor.Int8, []int{1}, nil)),
		"needs 2 strides":                 wrap([]int{2, 3}, []int{1}),
		"strides [0]":                     wrap([]int{2}, []int{0}),
		"strides [-1]":                    wrap([]int{2}, []int{-1}),
		"strides [2 1]":                   wrap([]int{2, 3}, []int{2, 1}),
		"too large":                       wrap([]int{3}, []int{math.MaxInt}),
		"are float32, not int32":          errorOf(tensor.Data[int32](matrix)),
		"not adjacent":                    errorOf(tensor.Data[float32](column)),
		"the zero Tensor":                 errorOf(tensor.Data[float32](tensor.Tensor{})),
		"does not hold 6 elements":        errorOf(matrix.Reshape(4)),
		"Copy this view first":            errorOf(column.Reshape(2)),
		"has no dimension 2":              errorOf(matrix.Narrow(2, 0, 1)),
		"has no 2 indices from 2 on":      errorOf(matrix.Narrow(1, 2, 2)),
		"has no 1 indices":                errorOf(matrix.Narrow(1, math.MaxInt, 1)),
		"do not add up":                   errorOf(matrix.Split(1)),
		"has no dimensions 0 and 2":       errorOf(matrix.Transpose(0, 2)),
		"cannot copy float32[2 1]":        tensor.Copy(matrix, column),
		"cannot copy int32[6]":            tensor.Copy(matrix, tensor.Of(make([]int32, 6))),
	})
}

func TestSplitCutsTheFirstDimension(t *testing.T) {
	parts := must(must(tensor.Of([]int{0, 1, 2, 3, 4, 5}).Reshape(3, 2)).Split(1, 0, 2, 0))
	for i, want := range [][]int{{0, 1}, {}, {2, 3, 4, 5}, {}} {
		assert.Equal(t, want, must(tensor.Data[int](parts[i])))
		assert.Equal(t, []int{len(want) / 2, 2}, parts[i].Shape())
	}
}

func TestParseDevice(t *testing.T) {
	for text, want := range map[string]tensor.Device{
		"cpu": tensor.CPU, "cpu:0": tensor.CPU, "cuda": tensor.CUDA(0), "CUDA:1": tensor.CUDA(1), "virtual:12": tensor.Virtual(12),
	} {
		assert.Equal(t, want, must(tensor.ParseDevice(text)))
		assert.Equal(t, want, must(tensor.ParseDevice(want.String())))
	}
	assert.Equal(t, tensor.CUDA(1), must(tensor.ParseDevice(" cuda:1\r\n")))
	for _, text := range []string{"", "gpu", "cpu:1", "cuda:", "cuda:-1", "cuda:x", "cuda:4294967296"} {
		assertInvalid(t, map[string]error{"is not a device": errorOf(tensor.ParseDevice(text))})
	}
}

func TestBF16RoundsToNearestAndTiesToEven(t *testing.T) {
	for bits := range uint32(1 << 16) {
		b := tensor.BF16(bits)
		if math.IsNaN(float64(b.Float32())) || math.IsInf(float64(b.Float32()), 0) {
			continue
		}
		for low, want := range map[uint32]tensor.BF16{0: b, 0x7fff: b, 0x8000: b + b&1, 0x8001: b + 1} {
			if got := tensor.BF16From(math.Float32frombits(bits<<16 | low)); got != want {
				require.Equal(t, want, got, "%#x", bits<<16|low)
			}
		}
	}
	nearlyInfinity := math.Float32frombits(0x7f800001)
	assert.True(t, math.IsNaN(float64(tensor.BF16From(nearlyInfinity).Float32())))
	assert.True(t, math.IsInf(float64(tensor.BF16From(float32(math.Inf(-1))).Float32()), -1))
}
