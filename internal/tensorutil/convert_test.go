package tensorutil

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// inPieces converts seven elements at a time, which is too few for the vector loop.
func inPieces[To, From any](convert func([]To, []From)) func([]To, []From) {
	return func(dst []To, src []From) {
		for i := 0; i < len(src); i += 7 {
			convert(dst[i:], src[i:min(i+7, len(src))])
		}
	}
}

func converter[To, From tensor.Element](t *testing.T) func([]To, []From) {
	return func(dst []To, src []From) { require.NoError(t, Convert(tensor.Of(dst[:len(src)]), tensor.Of(src))) }
}

func same(a, b float32) bool {
	return math.Float32bits(a) == math.Float32bits(b) || math.IsNaN(float64(a)) && math.IsNaN(float64(b))
}

func TestConvertMatchesOneElementAtATime(t *testing.T) {
	checkFormat[float32](t, float16.Fromfloat32)
	checkFormat[float64](t, float16.Fromfloat32)
	checkFormat[float32](t, tensor.BF16From)
	checkFormat[float64](t, tensor.BF16From)
}

type half interface {
	float16.Float16 | tensor.BF16
	Float32() float32
}

func checkFormat[Wide float32 | float64, Half half](t *testing.T, round func(float32) Half) {
	var halves []Half
	var wides []Wide
	for upper := range uint32(1 << 16) {
		halves = append(halves, Half(upper))
		// The ties of both formats, and their neighbours.
		for _, lower := range []uint32{0, 1, 0xfff, 0x1000, 0x1001, 0x2000, 0x3000, 0x4000, 0x7fff, 0x8000, 0x8001, 0xf000, 0xffff} {
			wides = append(wides, Wide(math.Float32frombits(upper<<16|lower)))
		}
	}
	halves, wides = append(halves, 1, 2, 3), append(wides, 1, 2, 3) // a tail after the vectors

	narrow, widen := converter[Half, Wide](t), converter[Wide, Half](t)
	for _, to := range []func([]Half, []Wide){narrow, inPieces(narrow)} {
		got := make([]Half, len(wides))
		to(got, wides)
		for i, x := range wides {
			if !same(round(float32(x)).Float32(), got[i].Float32()) {
				t.Fatalf("%T %#08x narrowed to %T %#04x", x, math.Float32bits(float32(x)), got[i], uint16(got[i]))
			}
		}
	}
	for _, from := range []func([]Wide, []Half){widen, inPieces(widen)} {
		got := make([]Wide, len(halves))
		from(got, halves)
		for i, h := range halves {
			if !same(h.Float32(), float32(got[i])) {
				t.Fatalf("%T %#04x widened to %v", h, uint16(h), got[i])
			}
		}
	}
}

func TestConvertRefusesOtherPairs(t *testing.T) {
	require.ErrorIs(t, Convert(tensor.Of([]int32{0}), tensor.Of([]float32{0})), fault.ErrInvalid)
	require.ErrorIs(t, Convert(tensor.Of([]tensor.BF16{0}), tensor.Of([]float32{0, 0})), fault.ErrInvalid)
}
