// CRC-32C, on the host and on devices.
#pragma once

#include <cstddef>
#include <cstdint>

namespace goc10d {

// Multiplies a remainder, whose bits are reversed, by x.
constexpr uint32_t times_x(uint32_t remainder) {
  return (remainder >> 1) ^ ((remainder & 1) != 0 ? 0x82f63b78 : 0);
}

// Adds to a CRC as many of the bytes as this processor can take faster than with its CRC
// instruction, and returns their number.
size_t advance_crc32c(uint32_t& crc, const std::byte* data, size_t bytes);

// A device computes these in parallel: one for each block of an array.
struct Checksums {
  static constexpr size_t kBlockBytes = 4096;

  uint32_t* dst;  // the CRC-32C of each block, of which the last may be short
  const std::byte* src;
  size_t bytes;

  constexpr size_t blocks() const { return (bytes + kBlockBytes - 1) / kBlockBytes; }

  // It goes a bit at a time, which needs no table. A GPU has the threads to make up for that.
  void compute(size_t block) const {
    const size_t end = block + 1 < blocks() ? (block + 1) * kBlockBytes : bytes;
    uint32_t crc = UINT32_MAX;
    for (size_t at = block * kBlockBytes; at < end; at++) {
      crc ^= static_cast<uint32_t>(src[at]);
      for (int bit = 0; bit < 8; bit++) crc = times_x(crc);
    }
    dst[block] = ~crc;
  }
};

}  // namespace goc10d
