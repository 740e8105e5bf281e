#include "kernels/checksum.h"

#if defined(__x86_64__)

#include <immintrin.h>

namespace goc10d {
namespace {

constexpr size_t kVectors = 4;
constexpr size_t kStepBytes = kVectors * sizeof(__m512i);

// The remainder of x^n, with its bits reversed as a CRC has them.
constexpr int64_t power(size_t n) {
  uint32_t remainder = 0x80000000;
  for (size_t i = 0; i < n; i++) remainder = times_x(remainder);
  return remainder;
}

// A carry-less product moves each half of a 128-bit lane kStepBytes on without changing the
// remainder. So the data folds onto its last kStepBytes, whose CRC is that of the whole.
__attribute__((target("avx512f,vpclmulqdq,sse4.2"))) uint32_t fold(uint32_t crc,
                                                                   const std::byte* data,
                                                                   size_t bytes) {
  constexpr int64_t kLow = power(8 * kStepBytes + 31), kHigh = power(8 * kStepBytes - 33);
  constexpr int kXorOfThree = 0x96;
  const __m512i factors = _mm512_set4_epi64(kHigh, kLow, kHigh, kLow);
  __m512i sums[kVectors];  // NOLINT(modernize-avoid-c-arrays): a template drops their alignment
  __builtin_memcpy(sums, data, kStepBytes);
  sums[0] ^= _mm512_maskz_set1_epi32(1, static_cast<int>(~crc));
  for (size_t at = kStepBytes; at < bytes; at += kStepBytes) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; i++) {
      sums[i] = _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sums[i], factors, 0x00),
                                          _mm512_clmulepi64_epi128(sums[i], factors, 0x11),
                                          _mm512_loadu_si512(data + at + i * sizeof(__m512i)),
                                          kXorOfThree);
    }
  }
  uint64_t remainder = 0;
#pragma GCC unroll 4
  for (const __m512i sum : sums) {
    for (int word = 0; word < 8; word++) remainder = _mm_crc32_u64(remainder, sum[word]);
  }
  return ~static_cast<uint32_t>(remainder);
}

}  // namespace

size_t advance_crc32c(uint32_t& crc, const std::byte* data, size_t bytes) {
  static const bool supported =
      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq");
  const size_t taken = supported ? bytes - bytes % kStepBytes : 0;
  if (taken > 0) crc = fold(crc, data, taken);
  return taken;
}

}  // namespace goc10d

#else

size_t goc10d::advance_crc32c(uint32_t& /*crc*/, const std::byte* /*data*/, size_t /*bytes*/) {
  return 0;
}

#endif
