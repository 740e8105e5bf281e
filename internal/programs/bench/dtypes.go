package bench

import (
	"cmp"
	"unsafe"

	"github.com/x448/float16"

	"github.com/goc10d/goc10d/tensor"
)

// A DType is an element type, with the means to make Go slices of it.
type DType struct {
	tensor.DType
	alloc func(elements, offset int) buffer
	over  func(tensor.Tensor) buffer // of contiguous host memory
}

var dtypes = []*DType{
	dtypeOf(func(x float64) bool { return x != 0 }),
	dtypeOf(integer[int8]), dtypeOf(integer[int16]), dtypeOf(integer[int32]), dtypeOf(integer[int64]),
	dtypeOf(integer[uint8]), dtypeOf(integer[uint16]), dtypeOf(integer[uint32]), dtypeOf(integer[uint64]),
	dtypeOf(func(x float64) float16.Float16 { return float16.Fromfloat32(float32(x)) }),
	dtypeOf(func(x float64) tensor.BF16 { return tensor.BF16From(float32(x)) }),
	dtypeOf(func(x float64) float32 { return float32(x) }),
	dtypeOf(func(x float64) float64 { return x }),
	dtypeOf(func(x float64) complex64 { return complex64(complex(x, 2*x)) }),
	dtypeOf(func(x float64) complex128 { return complex(x, 2*x) }),
}

// ParseDType takes a name such as float32.
func ParseDType(name string) (*DType, error) { return lookUp(dtypes, name) }

// integer wraps, as sums of integers do.
func integer[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64](x float64) T {
	return T(int64(x))
}

func dtypeOf[T tensor.Element](convert func(float64) T) *DType {
	return &DType{
		DType: tensor.Of([]T{}).DType(),
		alloc: func(elements, offset int) buffer { return slice[T]{make([]T, offset+elements)[offset:], convert} },
		over: func(t tensor.Tensor) buffer {
			return slice[T]{unsafe.Slice((*T)(t.UnsafePointer()), t.Len()), convert}
		},
	}
}

// A pattern gives each element's value. One with a period is far quicker to write.
type pattern struct {
	value  func(i int) float64
	period int
}

// A buffer is a Go slice of any dtype, written and read as numbers.
type buffer interface {
	tensor() tensor.Tensor
	fill(pattern)
	countDiffering(want func(i int) float64) int64
}

type slice[T tensor.Element] struct {
	data    []T
	convert func(float64) T
}

func (s slice[T]) tensor() tensor.Tensor { return tensor.Of(s.data) }

func (s slice[T]) fill(p pattern) {
	done := min(cmp.Or(p.period, len(s.data)), len(s.data))
	for i := range done {
		s.data[i] = s.convert(p.value(i))
	}
	for done < len(s.data) {
		done += copy(s.data[done:], s.data[:done])
	}
}

func (s slice[T]) countDiffering(want func(int) float64) (n int64) {
	for i, got := range s.data {
		if got != s.convert(want(i)) {
			n++
		}
	}
	return n
}
