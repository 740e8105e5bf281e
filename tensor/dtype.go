package tensor

import (
	"math"
	"reflect"
	"strconv"

	"github.com/x448/float16"
)

// DType is the type of a tensor's elements.
type DType uint8

// The element types.
const (
	Bool DType = iota + 1
	Int8
	Uint8
	Int16
	Int32
	Int64
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	Complex64
	Complex128
)

var dtypes = [...]struct {
	name string
	size int
}{
	Bool: {"bool", 1},
	Int8: {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Uint8: {"uint8", 1}, Uint16: {"uint16", 2}, Uint32: {"uint32", 4}, Uint64: {"uint64", 8},
	Float16: {"float16", 2}, BFloat16: {"bfloat16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8},
	Complex64: {"complex64", 8}, Complex128: {"complex128", 16},
}

func (t DType) valid() bool { return t >= Bool && t <= Complex128 }

// Size returns the bytes per element, or 0 if t is not an element type.
func (t DType) Size() int {
	if !t.valid() {
		return 0
	}
	return dtypes[t].size
}

func (t DType) String() string {
	if !t.valid() {
		return "DType(" + strconv.Itoa(int(t)) + ")"
	}
	return dtypes[t].name
}

// IsFloat reports whether t is a real floating-point type.
func (t DType) IsFloat() bool { return t >= Float16 && t <= Float64 }

// IsComplex reports whether t is a complex type.
func (t DType) IsComplex() bool { return t == Complex64 || t == Complex128 }

// Element is a Go type that a tensor can hold. Types defined on uint16 are
// left out, so that another library's 16-bit float is never summed as an integer.
type Element interface {
	~bool | ~int8 | ~int16 | ~int32 | ~int64 | ~int | ~uint8 | uint16 | ~uint32 | ~uint64 | ~uint |
		float16.Float16 | BF16 | ~float32 | ~float64 | ~complex64 | ~complex128
}

var dtypeOfKind = [...]DType{
	reflect.Bool: Bool,
	reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
	reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
	reflect.Int: Int32 + strconv.IntSize/64, reflect.Uint: Uint32 + strconv.IntSize/64,
	reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Complex64: Complex64, reflect.Complex128: Complex128,
}

func dtypeOf[T Element]() DType {
	dtype := dtypeOfKind[reflect.TypeFor[T]().Kind()]
	if dtype != Uint16 {
		return dtype
	}
	switch any((*T)(nil)).(type) {
	case *float16.Float16:
		return Float16
	case *BF16:
		return BFloat16
	}
	return Uint16
}

// BF16 is an element of a [BFloat16] tensor: the upper half of a float32.
// The element of a [Float16] tensor is [float16.Float16].
type BF16 uint16

// BF16From rounds f to the nearest BF16, and a tie to the even one.
func BF16From(f float32) BF16 {
	const quietNaN = 0x7fc0
	if math.IsNaN(float64(f)) {
		return quietNaN
	}
	bits := math.Float32bits(f)
	return BF16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 returns b's value, which is exact.
func (b BF16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }
