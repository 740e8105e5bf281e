// Copies of contiguous bytes that do not overlap.
//
// The C library's memcpy is tuned for memory that one core owns. It reads another core's cache
// lines one stream at a time, and on some processors takes several times as long when the source
// and the destination lie a few bytes apart modulo 4 KiB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace goc10d {

// Streaming stores go past the caches. They need not fetch the lines that they overwrite.
enum class Stores : uint8_t { kCached, kStreaming };

// A destination of this size would not stay in the caches anyway.
inline Stores stores_for(size_t total_bytes) {
  return total_bytes >= size_t{10} << 20 ? Stores::kStreaming : Stores::kCached;
}

// Below this, memcpy is a few vector moves on every processor.
constexpr size_t kLongCopyBytes = 2048;

void copy_long(std::byte* dst, const std::byte* src, size_t bytes, Stores stores);

inline void copy_bytes(std::byte* dst, const std::byte* src, size_t bytes,
                       Stores stores = Stores::kCached) {
  if (bytes >= kLongCopyBytes) return copy_long(dst, src, bytes, stores);
  if (bytes != 0) std::memcpy(dst, src, bytes);
}

}  // namespace goc10d
