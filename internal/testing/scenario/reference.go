package scenario

import (
	"slices"
	"unsafe"

	"github.com/x448/float16"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// DTypes lists every element type.
var DTypes = []tensor.DType{
	tensor.Bool, tensor.Int8, tensor.Uint8, tensor.Int16, tensor.Int32, tensor.Int64,
	tensor.Uint16, tensor.Uint32, tensor.Uint64,
	tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64, tensor.Complex64, tensor.Complex128,
}

// Ops lists every reduce op. Its PreMulSum stands for one with a factor for each rank.
var Ops = []c10d.ReduceOp{
	c10d.Sum, c10d.Avg, c10d.Product, c10d.Min, c10d.Max, c10d.BitAnd, c10d.BitOr, c10d.BitXor, c10d.PreMulSum(2),
}

// Defined reports whether op takes elements of type t.
func Defined(op c10d.ReduceOp, t tensor.DType) bool {
	switch op {
	case c10d.Sum:
		return true
	case c10d.Product, c10d.Min, c10d.Max:
		return !t.IsComplex()
	case c10d.BitAnd, c10d.BitOr, c10d.BitXor:
		return !t.IsFloat() && !t.IsComplex()
	}
	return t.IsFloat() || t.IsComplex()
}

// Reduce is the reference: it folds each rank's elements in rank order, with that rank's op.
func Reduce(t tensor.DType, ops []c10d.ReduceOp, inputs [][]byte) []byte {
	switch t {
	case tensor.Bool:
		return reduceIntegers[uint8](onBools(ops[0]), inputs)
	case tensor.Int8:
		return reduceIntegers[int8](ops[0], inputs)
	case tensor.Uint8:
		return reduceIntegers[uint8](ops[0], inputs)
	case tensor.Int16:
		return reduceIntegers[int16](ops[0], inputs)
	case tensor.Uint16:
		return reduceIntegers[uint16](ops[0], inputs)
	case tensor.Int32:
		return reduceIntegers[int32](ops[0], inputs)
	case tensor.Uint32:
		return reduceIntegers[uint32](ops[0], inputs)
	case tensor.Int64:
		return reduceIntegers[int64](ops[0], inputs)
	case tensor.Uint64:
		return reduceIntegers[uint64](ops[0], inputs)
	case tensor.Float16:
		return reduceFloats(ops, inputs, float16.Float16.Float32, float16.Fromfloat32)
	case tensor.BFloat16:
		return reduceFloats(ops, inputs, tensor.BF16.Float32, tensor.BF16From)
	case tensor.Float32, tensor.Complex64:
		return reduceFloats(ops, inputs, same[float32], same[float32])
	}
	return reduceFloats(ops, inputs, same[float64], same[float64])
}

func onBools(op c10d.ReduceOp) c10d.ReduceOp {
	if op == c10d.Sum {
		return c10d.BitOr
	}
	return op
}

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

func reduceIntegers[T integer](op c10d.ReduceOp, inputs [][]byte) []byte {
	result := slices.Clone(As[T](inputs[0]))
	for _, input := range inputs[1:] {
		for i, x := range As[T](input) {
			switch op {
			case c10d.BitAnd:
				result[i] &= x
			case c10d.BitOr:
				result[i] |= x
			case c10d.BitXor:
				result[i] ^= x
			default:
				result[i] = combine(op, result[i], x)
			}
		}
	}
	return Bytes(result)
}

// reduceFloats stores elements as T, and computes with them as W.
func reduceFloats[T any, W float32 | float64](ops []c10d.ReduceOp, inputs [][]byte, widen func(T) W, round func(W) T) []byte {
	result := make([]T, len(As[T](inputs[0])))
	for i := range result {
		var total W
		for rank, input := range inputs {
			factor, _ := ops[rank].Factor()
			x := W(widen(As[T](input)[i]) * W(factor)) // the outer conversion forbids a fused multiply-add
			if rank > 0 {
				x = combine(ops[rank], total, x)
			}
			total = x
		}
		if ops[0] == c10d.Avg {
			total /= W(len(inputs))
		}
		result[i] = round(total)
	}
	return Bytes(result)
}

func combine[T integer | float32 | float64](op c10d.ReduceOp, a, b T) T {
	switch op {
	case c10d.Product:
		return a * b
	case c10d.Min:
		return min(a, b)
	case c10d.Max:
		return max(a, b)
	}
	return a + b
}

func same[T any](x T) T { return x }

// As views bytes as elements.
func As[T any](data []byte) []T {
	var element T
	if len(data) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&data[0])), len(data)/int(unsafe.Sizeof(element)))
}

// Bytes views elements as bytes.
func Bytes[T any](elements []T) []byte {
	if len(elements) == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(&elements[0])), len(elements)*int(unsafe.Sizeof(elements[0])))
}
