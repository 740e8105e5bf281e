// The loops between floats and a QuantizedBlock.
#pragma once

#include "kernels/quantize.h"
#include "kernels/simd.h"

namespace goc10d::kernels {

template <typename Isa>
struct QuantizeLoop {
  static constexpr Quantizer kernels() { return {&encode, &decode<false>, &decode<true>}; }

  template <typename T>
  using Lanes = Vector<T, Isa::kBytes>;
  using Floats = Lanes<float>;
  using Ints = Lanes<int32_t>;
  using Words = Lanes<uint32_t>;
  static constexpr size_t kLanes = Isa::kBytes / sizeof(float);
  static constexpr size_t kWords = QuantizedBlock::kWords;

  static bool encode(QuantizedBlock* dst, const float* src) {
    constexpr int32_t kInfinity = 0x7f800000;
    // Floats of this size are spaced by 1, so adding it rounds, and leaves the code in the low
    // byte.
    constexpr float kRounder = 0x1.8p23F;
    const int32_t top = largest_magnitude(src);
    if (top >= kInfinity) return false;
    dst->scale = load_unaligned<float>(&top);
    // The reciprocal of a tiny scale would overflow, hence the division.
    const float divisor = top == 0 ? 1 : dst->scale;
    for (size_t i = 0; i < kWords; i += kLanes) {
      Words words{};
#pragma GCC unroll 4
      for (size_t k = 0; k < 4; k++) {
        const Floats code = load_unaligned<Floats>(src + k * kWords + i) / divisor * 127.0F;
        words |= (lanes_of<uint32_t>(code + kRounder) & 0xff) << (8 * k);
      }
      store_unaligned(dst->words + i, words);
    }
    return true;
  }

  template <bool kAdds>
  static void decode(float* dst, const QuantizedBlock* src, float scale) {
    constexpr float kUnit = 1.0F / 127;
    static_assert(127 * kUnit == 1, "the largest magnitude comes back exactly");
    for (size_t i = 0; i < kWords; i += kLanes) {
      const auto words = load_unaligned<Words>(src->words + i);
#pragma GCC unroll 4
      for (size_t k = 0; k < 4; k++) {
        const Ints code = lanes_of<int32_t>(words << (24 - 8 * k)) >> 24;
        const Floats x = __builtin_convertvector(code, Floats) * kUnit * scale;
        float* to = dst + k * kWords + i;
        store_unaligned(to, kAdds ? load_unaligned<Floats>(to) + x : x);
      }
    }
  }

  // Magnitudes are ordered as their bits are, with NaN above infinity.
  static GOC10D_INLINE int32_t largest_magnitude(const float* src) {
    Ints tops{};
#pragma GCC unroll 8
    for (size_t i = 0; i < QuantizedBlock::kElements; i += kLanes) {
      const Ints magnitude = load_unaligned<Ints>(src + i) & 0x7fffffff;
      tops = magnitude > tops ? magnitude : tops;
    }
    int32_t top = 0;
    for (size_t lane = 0; lane < kLanes; lane++) top = tops[lane] > top ? tops[lane] : top;
    return top;
  }
};

}  // namespace goc10d::kernels
