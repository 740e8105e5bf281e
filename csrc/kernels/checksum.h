// Checksums that a device can compute in parallel: one for each block of an array.
#pragma once

#include <cstddef>
#include <cstdint>

namespace goc10d {

struct Checksums {
  static constexpr size_t kBlockBytes = 4096;

  uint32_t* dst;  // the CRC-32C of each block, of which the last may be short
  const std::byte* src;
  size_t bytes;

  constexpr size_t blocks() const { return (bytes + kBlockBytes - 1) / kBlockBytes; }

  // It goes a bit at a time, which needs no table. A GPU has the threads to make up for that.
  void compute(size_t block) const {
    constexpr uint32_t kPolynomial = 0x82f63b78;
    const size_t end = block + 1 < blocks() ? (block + 1) * kBlockBytes : bytes;
    uint32_t crc = UINT32_MAX;
    for (size_t at = block * kBlockBytes; at < end; at++) {
      crc ^= static_cast<uint32_t>(src[at]);
      for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ ((crc & 1) != 0 ? kPolynomial : 0);
    }
    dst[block] = ~crc;
  }
};

}  // namespace goc10d
