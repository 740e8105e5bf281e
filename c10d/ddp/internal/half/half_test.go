package half

import (
	"math"
	"testing"

	"github.com/x448/float16"

	"github.com/goc10d/goc10d/tensor"
)

// inPieces converts seven elements at a time, which is too few for the vector code.
func inPieces[To, From any](convert func([]To, []From)) func([]To, []From) {
	return func(dst []To, src []From) {
		for i := 0; i < len(src); i += 7 {
			convert(dst[i:], src[i:min(i+7, len(src))])
		}
	}
}

func same(a, b float32) bool {
	return math.Float32bits(a) == math.Float32bits(b) || math.IsNaN(float64(a)) && math.IsNaN(float64(b))
}

func TestAgainstOneElementAtATime(t *testing.T) {
	var halves []uint16
	var singles []float32
	for upper := range uint32(1 << 16) {
		halves = append(halves, uint16(upper))
		// The ties of both formats, and their neighbours.
		for _, lower := range []uint32{0, 1, 0xfff, 0x1000, 0x1001, 0x2000, 0x3000, 0x4000, 0x7fff, 0x8000, 0x8001, 0xf000, 0xffff} {
			singles = append(singles, math.Float32frombits(upper<<16|lower))
		}
	}
	halves, singles = append(halves, 1, 2, 3), append(singles, 1, 2, 3) // a tail after the vectors

	for name, f := range map[string]struct {
		to    func([]uint16, []float32)
		from  func([]float32, []uint16)
		round func(float32) float32
		value func(uint16) float32
	}{
		"float16": {ToFloat16, FromFloat16,
			func(x float32) float32 { return float16.Fromfloat32(x).Float32() },
			func(h uint16) float32 { return float16.Frombits(h).Float32() }},
		"bfloat16": {ToBFloat16, FromBFloat16,
			func(x float32) float32 { return tensor.BF16From(x).Float32() },
			func(h uint16) float32 { return tensor.BF16(h).Float32() }},
	} {
		for _, to := range []func([]uint16, []float32){f.to, inPieces(f.to)} {
			got := make([]uint16, len(singles))
			to(got, singles)
			for i, x := range singles {
				if !same(f.round(x), f.value(got[i])) {
					t.Fatalf("%s: %#08x narrowed to %#04x", name, math.Float32bits(x), got[i])
				}
			}
		}
		for _, from := range []func([]float32, []uint16){f.from, inPieces(f.from)} {
			got := make([]float32, len(halves))
			from(got, halves)
			for i, h := range halves {
				if !same(f.value(h), got[i]) {
					t.Fatalf("%s: %#04x widened to %v", name, h, got[i])
				}
			}
		}
	}
}
