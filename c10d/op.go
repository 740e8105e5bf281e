package c10d

import (
	"fmt"
	"math"

	"github.com/goc10d/goc10d/tensor"
)

// ReduceOp combines the elements of all ranks.
//
// Integers wrap around. Bools stay false or true: Sum and Max act as "or", and
// Product and Min as "and". NaN wins Min and Max. Avg and PreMulSum need floats
// or complex numbers, the bit operations need integers or bools, and complex
// numbers have no Product, Min or Max.
type ReduceOp uint64

// The ops other than [PreMulSum].
const (
	Sum ReduceOp = iota
	Avg          // the sum, divided by the group's size
	Product
	Min
	Max
	BitAnd
	BitOr
	BitXor
	preMulSumCode
)

// nanBits maps the constants onto NaNs, which leaves every finite factor a ReduceOp of its own.
const nanBits = 0x7ff8 << 48

// PreMulSum multiplies this rank's elements by a finite factor, and sums. Each
// rank passes its own factor, so that weights may differ.
func PreMulSum(factor float64) ReduceOp {
	if math.IsNaN(factor) {
		return preMulSumCode
	}
	return ReduceOp(math.Float64bits(factor) ^ nanBits)
}

// Factor returns the factor of an op made by [PreMulSum], and whether it is one.
func (op ReduceOp) Factor() (factor float64, ok bool) {
	if op < preMulSumCode {
		return 1, false
	}
	return math.Float64frombits(uint64(op) ^ nanBits), true
}

func (op ReduceOp) String() string {
	if factor, ok := op.Factor(); ok {
		return fmt.Sprintf("PreMulSum(%v)", factor)
	}
	return [...]string{"Sum", "Avg", "Product", "Min", "Max", "BitAnd", "BitOr", "BitXor"}[op]
}

func (op ReduceOp) check(t tensor.DType) error {
	var defined bool
	switch op {
	case Sum:
		return nil
	case Product, Min, Max:
		defined = !t.IsComplex()
	case BitAnd, BitOr, BitXor:
		defined = !t.IsFloat() && !t.IsComplex()
	default:
		if factor, _ := op.Factor(); math.IsNaN(factor) || math.IsInf(factor, 0) {
			return invalid("the op is unknown, or a PreMulSum whose factor is not finite")
		}
		defined = t.IsFloat() || t.IsComplex()
	}
	if !defined {
		return invalid("%v is not defined on %v", op, t)
	}
	return nil
}
