#include "kernels/quantize.h"

#include "capi/convert.h"
#include "capi/goc10d.h"

namespace {

using goc10d::QuantizedBlock;

static_assert(sizeof(goc10d_quantized_block) == sizeof(QuantizedBlock));

void require_arrays(const void* dst, const void* src, size_t count) {
  goc10d::require(count == 0 || (dst != nullptr && src != nullptr), "an array is null");
}

}  // namespace

goc10d_error* goc10d_quantize(goc10d_quantized_block* dst, const float* src, size_t count) {
  return goc10d::capi::guarded([&] {
    require_arrays(dst, src, count);
    goc10d::quantize(reinterpret_cast<QuantizedBlock*>(dst), src, count);
  });
}

goc10d_error* goc10d_dequantize(float* dst, const goc10d_quantized_block* src, size_t count) {
  return goc10d::capi::guarded([&] {
    require_arrays(dst, src, count);
    goc10d::dequantize(dst, reinterpret_cast<const QuantizedBlock*>(src), count);
  });
}

goc10d_error* goc10d_sum_quantized(goc10d_quantized_block* dst, const goc10d_quantized_block* src,
                                   size_t blocks, size_t terms, double divisor) {
  return goc10d::capi::guarded([&] {
    require_arrays(dst, src, blocks);
    goc10d::require(static_cast<float>(divisor) > 0, "the divisor is not positive");
    goc10d::sum_quantized(reinterpret_cast<QuantizedBlock*>(dst),
                          reinterpret_cast<const QuantizedBlock*>(src), blocks, terms,
                          static_cast<float>(divisor));
  });
}
