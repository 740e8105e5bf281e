// How elements travel between memory and the vectors in which they are combined.
//
// A format reads one vector's worth of bytes with load(), and encode() gives the bytes to store.
// Which NaN an operation returns depends on the processor and on the order that the compiler
// gives its operands, so encode() turns them all into the positive quiet NaN with no payload.
//
// Isa describes an instruction set:
//   kBytes             the width of its vectors
//   widen(from, part)  part 0 or 1 of the float16 at from, as floats
//   kInterleaved       whether the parts are the even and the odd elements, and not the two halves
//   narrow(a, b)       both parts together again as float16, rounded to nearest even
#pragma once

#include "kernels/simd.h"

namespace goc10d::kernels {

// The values that one vector of stored bytes holds: two vectors where elements widen.
template <typename T, size_t kWidth, size_t kPartCount = 1>
struct Values {
  using Scalar = T;
  static constexpr size_t kParts = kPartCount;
  Vector<T, kWidth> parts[kParts];
};

template <typename Isa, typename T>
struct Integer {
  using Loaded = Values<T, Isa::kBytes>;

  static GOC10D_INLINE Loaded load(const std::byte* from) {
    return {{load_unaligned<Vector<T, Isa::kBytes>>(from)}};
  }
  static GOC10D_INLINE auto encode(Loaded values) { return values.parts[0]; }
};

// Any byte but 0 is true. True is all ones in a vector, so the bit ops serve as logic.
template <typename Isa>
struct Bool {
  using Loaded = Values<uint8_t, Isa::kBytes>;

  static GOC10D_INLINE Loaded load(const std::byte* from) {
    return {{lanes_of<uint8_t>(load_unaligned<Vector<uint8_t, Isa::kBytes>>(from) != 0)}};
  }
  static GOC10D_INLINE auto encode(Loaded values) { return values.parts[0] & 1; }
};

template <typename Isa, typename T>
struct Float : Integer<Isa, T> {
  static GOC10D_INLINE auto encode(Values<T, Isa::kBytes> values) {
    const auto x = values.parts[0];
    return x == x ? x : static_cast<T>(__builtin_nan(""));  // NOLINT(misc-redundant-expression)
  }
};

template <typename Isa>
struct Float16 {
  using Loaded = Values<float, Isa::kBytes, 2>;
  static constexpr bool kInterleaved = Isa::kInterleaved;

  static GOC10D_INLINE Loaded load(const std::byte* from) {
    return {{Isa::widen(from, 0), Isa::widen(from, 1)}};
  }
  static GOC10D_INLINE auto encode(Loaded values) {
    const auto bits = lanes_of<int16_t>(Isa::narrow(values.parts[0], values.parts[1]));
    return (bits & 0x7fff) > 0x7c00 ? 0x7e00 : bits;
  }
};

// A bfloat16 is the upper half of a float. Parting the even elements from the odd ones takes no
// shuffle, and rounding after they are joined again handles twice as many per instruction.
// AVX-512's own conversion is of no use, as it flushes denormals.
template <typename Isa>
struct BFloat16 {
  using Loaded = Values<float, Isa::kBytes, 2>;
  static constexpr bool kInterleaved = true;
  static constexpr uint32_t kUpper = 0xffff0000;

  static GOC10D_INLINE Loaded load(const std::byte* from) {
    const auto pairs = load_unaligned<Vector<uint32_t, Isa::kBytes>>(from);
    return {{lanes_of<float>(pairs << 16), lanes_of<float>(pairs & kUpper)}};
  }
  static GOC10D_INLINE auto encode(Loaded values) {
    const auto even = lanes_of<uint32_t>(values.parts[0]);
    const auto odd = lanes_of<uint32_t>(values.parts[1]);
    const auto kept = lanes_of<uint16_t>((even >> 16) | (odd & kUpper));
    const auto dropped = lanes_of<uint16_t>((even & ~kUpper) | (odd << 16));
    const auto rounded = (dropped | (kept & 1)) > 0x8000 ? kept + 1 : kept;
    // A NaN is told by its upper half: it was loaded as one, or arithmetic set its quiet bit.
    return lanes_of<int16_t>(kept & 0x7fff) > 0x7f80 ? 0x7fc0 : rounded;
  }
};

}  // namespace goc10d::kernels
