#include "kernels/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/instruction_set.h"
#include "kernels/simd.h"  // which forbids fused multiply-adds

namespace goc10d {
namespace kernels {
namespace {

constexpr size_t kElements = QuantizedBlock::kElements;
constexpr size_t kWords = QuantizedBlock::kWords;
using Elements = std::array<float, kElements>;

// The codes of a block that is not finite. Such blocks are rare, so they go an element at a time.
constexpr float kLargestCode = 126;
constexpr int kInfinityCode = 127;
constexpr int kNanCode = -128;

int code_of(float x, float top) {
  if (std::isnan(x)) return kNanCode;
  if (std::isinf(x)) return x > 0 ? kInfinityCode : -kInfinityCode;
  return x == 0 ? 0 : static_cast<int>(std::lround(x / top * kLargestCode));
}

float element_of(const QuantizedBlock& block, size_t i, float top) {
  const auto code = static_cast<int8_t>(block.words[i % kWords] >> (8 * (i / kWords)));
  if (code == kNanCode) return std::numeric_limits<float>::quiet_NaN();
  if (std::abs(code) == kInfinityCode) top = std::numeric_limits<float>::infinity();
  return static_cast<float>(code) / kLargestCode * top;
}

void encode(const Quantizer& kernels, QuantizedBlock* dst, const float* src) {
  if (kernels.encode(dst, src)) return;
  float top = 0;
  for (size_t i = 0; i < kElements; i++) {
    if (std::isfinite(src[i])) top = std::max(top, std::abs(src[i]));
  }
  *dst = {-top, {}};
  for (size_t i = 0; i < kElements; i++) {
    const auto code = static_cast<uint32_t>(code_of(src[i], top)) & 0xff;
    dst->words[i % kWords] |= code << (8 * (i / kWords));
  }
}

void decode(const Quantizer& kernels, float* dst, const QuantizedBlock& src) {
  if (!std::signbit(src.scale)) return kernels.decode(dst, &src, src.scale);
  for (size_t i = 0; i < kElements; i++) dst[i] = element_of(src, i, -src.scale);
}

void add(const Quantizer& kernels, float* dst, const QuantizedBlock& src, float divisor) {
  if (!std::signbit(src.scale)) return kernels.add(dst, &src, src.scale / divisor);
  for (size_t i = 0; i < kElements; i++) dst[i] += element_of(src, i, -src.scale / divisor);
}

}  // namespace

void quantize_with(const Quantizer& kernels, QuantizedBlock* dst, const float* src, size_t count) {
  for (; count >= kElements; count -= kElements, src += kElements) encode(kernels, dst++, src);
  if (count == 0) return;
  Elements padded{};
  std::copy_n(src, count, padded.begin());
  encode(kernels, dst, padded.data());
}

void dequantize_with(const Quantizer& kernels, float* dst, const QuantizedBlock* src,
                     size_t count) {
  for (; count >= kElements; count -= kElements, dst += kElements) decode(kernels, dst, *src++);
  if (count == 0) return;
  Elements padded{};
  decode(kernels, padded.data(), *src);
  std::copy_n(padded.begin(), count, dst);
}

void sum_quantized_with(const Quantizer& kernels, QuantizedBlock* dst, const QuantizedBlock* src,
                        size_t blocks, size_t terms, float divisor) {
  for (size_t block = 0; block < blocks; block++) {
    alignas(kLineBytes) Elements sum{};
    for (size_t term = 0; term < terms; term++) {
      add(kernels, sum.data(), src[term * blocks + block], divisor);
    }
    encode(kernels, dst + block, sum.data());
  }
}

}  // namespace kernels

namespace {

const kernels::Quantizer& best() {
  static const kernels::Quantizer& quantizer = kernels::best_kernels().quantizer;
  return quantizer;
}

}  // namespace

void quantize(QuantizedBlock* dst, const float* src, size_t count) {
  kernels::quantize_with(best(), dst, src, count);
}

void dequantize(float* dst, const QuantizedBlock* src, size_t count) {
  kernels::dequantize_with(best(), dst, src, count);
}

void sum_quantized(QuantizedBlock* dst, const QuantizedBlock* src, size_t blocks, size_t terms,
                   float divisor) {
  kernels::sum_quantized_with(best(), dst, src, blocks, terms, divisor);
}

}  // namespace goc10d
