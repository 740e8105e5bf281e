// The kernels that take plain host arrays.
#include "capi/convert.h"
#include "capi/goc10d.h"
#include "kernels/checksum.h"
#include "kernels/quantize.h"
#include "kernels/reduce.h"

namespace {

using goc10d::QuantizedBlock;

static_assert(sizeof(goc10d_quantized_block) == sizeof(QuantizedBlock));

void require_arrays(const void* dst, const void* src, size_t count) {
  goc10d::require(count == 0 || (dst != nullptr && src != nullptr), "an array is null");
}

}  // namespace

goc10d_error* goc10d_convert(uint8_t* dst, int32_t to, const uint8_t* src, int32_t from,
                             size_t count) {
  return goc10d::capi::guarded([&] {
    require_arrays(dst, src, count);
    const auto is_float = [](int32_t dtype) {
      return dtype >= GOC10D_FLOAT16 && dtype <= GOC10D_FLOAT64;
    };
    goc10d::require(is_float(to) && is_float(from) && to != from, "it takes two float dtypes");
    goc10d::convert(reinterpret_cast<std::byte*>(dst), static_cast<goc10d::DType>(to),
                    reinterpret_cast<const std::byte*>(src), static_cast<goc10d::DType>(from),
                    count);
  });
}

size_t goc10d_advance_crc32c(uint32_t* crc, const uint8_t* data, size_t bytes) {
  return goc10d::advance_crc32c(*crc, reinterpret_cast<const std::byte*>(data), bytes);
}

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
