// Floats as 8-bit integers with a scale for each block, vectorised for the processor found at run
// time. The bits of a block depend on its inputs alone.
#pragma once

#include <cstddef>
#include <cstdint>

namespace goc10d {

// An element is its code / 127 * scale, and the scale is the largest magnitude.
//
// A block with an infinity or a NaN has the scale's sign bit set. Its finite elements are then
// code / 126 * |scale|, the codes ±127 are the infinities, and -128 is NaN.
struct QuantizedBlock {
  static constexpr size_t kElements = 256;
  static constexpr size_t kWords = kElements / 4;

  float scale;
  // Byte k of word i is the code of element k * kWords + i, so that no vector needs a shuffle.
  uint32_t words[kWords];
};

// Fills as many blocks as `count` elements need, and pads the last with zeros.
void quantize(QuantizedBlock* dst, const float* src, size_t count);
void dequantize(float* dst, const QuantizedBlock* src, size_t count);

// Divides `terms` arrays of `blocks` blocks, which lie end to end, by `divisor`. It adds them in
// float32 from first to last, and rounds the sum once.
void sum_quantized(QuantizedBlock* dst, const QuantizedBlock* src, size_t blocks, size_t terms,
                   float divisor);

namespace kernels {

// The kernels of one instruction set, on one block of finite elements.
struct Quantizer {
  // Returns false, and leaves dst alone, if an element is not finite.
  bool (*encode)(QuantizedBlock* dst, const float* src);
  // Each takes the scale in place of the block's own.
  void (*decode)(float* dst, const QuantizedBlock* src, float scale);
  void (*add)(float* dst, const QuantizedBlock* src, float scale);
};

// As the functions above, with the given kernels.
void quantize_with(const Quantizer& kernels, QuantizedBlock* dst, const float* src, size_t count);
void dequantize_with(const Quantizer& kernels, float* dst, const QuantizedBlock* src, size_t count);
void sum_quantized_with(const Quantizer& kernels, QuantizedBlock* dst, const QuantizedBlock* src,
                        size_t blocks, size_t terms, float divisor);

}  // namespace kernels
}  // namespace goc10d
