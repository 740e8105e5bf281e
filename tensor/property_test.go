package tensor_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/tensor"
)

// arena is memory from which a test cuts views at random, and then checks them by brute force.
type arena struct {
	*rand.Rand
	bytes []byte
}

func newArena() arena {
	a := arena{rand.New(rand.NewPCG(1, 2)), make([]byte, 4096)}
	for i := range a.bytes {
		a.bytes[i] = byte(a.Uint32())
	}
	return a
}

func (a arena) dtype() tensor.DType {
	return []tensor.DType{tensor.Uint8, tensor.Int16, tensor.Float32, tensor.Float64}[a.IntN(4)]
}

// view has up to three dimensions in any order, each with or without a gap, and starts near the others.
func (a arena) view(dtype tensor.DType) tensor.Tensor {
	dims := a.IntN(4)
	shape, strides, reach := make([]int, dims), make([]int, dims), 1
	for _, dim := range a.Perm(dims) {
		shape[dim], strides[dim] = 1+a.IntN(4), reach+a.IntN(2)*a.IntN(5)
		reach += (shape[dim] - 1) * strides[dim]
	}
	if dims > 0 && a.IntN(20) == 0 {
		shape[0] = 0
	}
	return must(tensor.Wrap(unsafe.Pointer(&a.bytes[a.IntN(12)*dtype.Size()]), tensor.CPU, dtype, shape, strides))
}

// offsets lists where in the arena each byte of each element is, in row-major order.
func (a arena) offsets(t tensor.Tensor) []int {
	offsets := []int{int(uintptr(t.UnsafePointer()) - uintptr(unsafe.Pointer(&a.bytes[0])))}
	lengths, strides := append(t.Shape(), t.DType().Size()), t.Strides()
	for dim, length := range lengths {
		step := 1
		if dim < len(strides) {
			step = strides[dim] * t.DType().Size()
		}
		var longer []int
		for _, offset := range offsets {
			for i := range length {
				longer = append(longer, offset+i*step)
			}
		}
		offsets = longer
	}
	return offsets
}

func TestOverlapsAgreesWithBruteForce(t *testing.T) {
	a, outcomes := newArena(), map[bool]int{}
	for range 30_000 {
		x, y := a.view(a.dtype()), a.view(a.dtype())
		xs, ys := a.offsets(x), a.offsets(y)
		var inX [4096]bool
		for _, offset := range xs {
			inX[offset] = true
		}
		want := slices.ContainsFunc(ys, func(offset int) bool { return inX[offset] })
		require.Equal(t, want, x.Overlaps(y), "the bytes %v and %v", xs, ys)
		outcomes[want]++
	}
	require.Greater(t, min(outcomes[true], outcomes[false]), 5000)
}

func TestAliasesAndContiguousAgreeWithBruteForce(t *testing.T) {
	a, aliases := newArena(), 0
	for range 30_000 {
		x, y := a.view(tensor.Uint8), a.view(tensor.Uint8)
		if xs := a.offsets(x); len(xs) > 0 {
			require.Equal(t, slices.IsSorted(xs) && xs[len(xs)-1]-xs[0] == len(xs)-1, x.Contiguous(), "%v", xs)
			require.Equal(t, slices.Equal(xs, a.offsets(y)), x.Aliases(y), "%v and %v", xs, a.offsets(y))
			if x.Aliases(y) {
				aliases++
			}
		}
	}
	require.Greater(t, aliases, 100)
}

func TestCopyActsAsIfThroughATemporary(t *testing.T) {
	a := newArena()
	for copies := 0; copies < 2000; {
		dtype := a.dtype()
		dst, src := a.view(dtype), a.view(dtype)
		if dst.Len() != src.Len() || dst.Len() == 1 {
			continue
		}
		copies++
		for i := range 512 {
			a.bytes[i] = byte(a.Uint32())
		}
		want, from := slices.Clone(a.bytes), a.offsets(src)
		for i, to := range a.offsets(dst) {
			want[to] = a.bytes[from[i]]
		}
		require.NoError(t, tensor.Copy(dst, src))
		require.Equal(t, want, a.bytes, "from %v to %v", from, a.offsets(dst))
	}
}

func TestNarrowAndTransposeSelectTheRightElements(t *testing.T) {
	cube := must(tensor.Of([]int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}).Reshape(2, 2, 3))
	view := must(must(cube.Narrow(2, 1, 2)).Transpose(0, 2))
	got := make([]int, view.Len())
	require.NoError(t, tensor.Copy(tensor.Of(got), view))
	require.Equal(t, []int{1, 7, 4, 10, 2, 8, 5, 11}, got)
}

func TestTensorsOnDifferentDevicesNeverOverlap(t *testing.T) {
	x := tensor.Of(make([]int8, 4))
	require.False(t, x.Overlaps(must(tensor.Wrap(x.UnsafePointer(), tensor.Virtual(0), tensor.Int8, x.Shape(), nil))))
}
