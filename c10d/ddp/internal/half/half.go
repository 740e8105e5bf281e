// Package half converts slices between float32 and the two 16-bit formats, rounding to nearest even.
// dst must be at least as long as src. A NaN stays a NaN, with unspecified bits.
package half

import "math"

const (
	signBit  = 1 << 31
	infinity = 0xff << 23

	extraBits = 13               // of float32's mantissa over float16's
	extraBias = (127 - 15) << 23 // of float32's exponent over float16's
)

// ToFloat16 narrows src into dst.
func ToFloat16(dst []uint16, src []float32) {
	dst = dst[:len(src)]
	for i := vectorToFloat16(dst, src); i < len(src); i++ {
		bits := math.Float32bits(src[i])
		sign, size := bits&signBit, bits&^signBit
		switch {
		case size > infinity:
			size = 0x7e00
		case size >= (127+16)<<23:
			size = 0x7c00
		case size < (127-14)<<23:
			// Next to 0.5, float32 has the spacing of float16's subnormals, so the addition rounds.
			size = math.Float32bits(math.Float32frombits(size)+0.5) - math.Float32bits(0.5)
		default:
			size = (size - extraBias + 1<<(extraBits-1) - 1 + size>>extraBits&1) >> extraBits
		}
		dst[i] = uint16(sign>>16 | size)
	}
}

// FromFloat16 widens src into dst.
func FromFloat16(dst []float32, src []uint16) {
	dst = dst[:len(src)]
	for i := vectorFromFloat16(dst, src); i < len(src); i++ {
		sign, size := uint32(src[i]&0x8000)<<16, uint32(src[i]&0x7fff)
		switch {
		case size >= 0x7c00:
			size = size<<extraBits | infinity
		case size < 0x0400:
			size = math.Float32bits(float32(size) * 0x1p-24)
		default:
			size = size<<extraBits + extraBias
		}
		dst[i] = math.Float32frombits(sign | size)
	}
}

// ToBFloat16 narrows src into dst.
func ToBFloat16(dst []uint16, src []float32) {
	dst = dst[:len(src)]
	for i := vectorToBFloat16(dst, src); i < len(src); i++ {
		bits := math.Float32bits(src[i])
		if bits&^signBit > infinity {
			dst[i] = 0xffff
		} else {
			dst[i] = uint16((bits + 0x7fff + bits>>16&1) >> 16)
		}
	}
}

// FromBFloat16 widens src into dst.
func FromBFloat16(dst []float32, src []uint16) {
	dst = dst[:len(src)]
	for i := vectorFromBFloat16(dst, src); i < len(src); i++ {
		dst[i] = math.Float32frombits(uint32(src[i]) << 16)
	}
}
