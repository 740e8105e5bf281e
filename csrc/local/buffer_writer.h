// Fills shared buffers that a peer has read last.
//
// If the two cores share a cache, ordinary stores are the fastest. If not, each must first take its
// line back from the peer, and streaming stores are about three times as fast. A virtual machine
// cannot tell which is the case, and it changes, so the writer times ordinary stores now and then.
#pragma once

#include <cstddef>

#include "kernels/copy.h"

namespace goc10d::local {

class BufferWriter {
 public:
  void copy(std::byte* dst, const std::byte* src, size_t bytes) {
    if (bytes < kLeastBytes) return copy_bytes(dst, src, bytes);
    if (--countdown_ == 0) return copy_and_vote(dst, src, bytes);
    copy_long(dst, src, bytes, votes_ > 0 ? Stores::kStreaming : Stores::kCached);
  }

 private:
  // A shorter copy is over before streaming stores would have reached memory.
  static constexpr size_t kLeastBytes = 4096;

  void copy_and_vote(std::byte* dst, const std::byte* src, size_t bytes);

  int countdown_ = 1;  // copies until the next is timed
  int votes_ = -1;     // for streaming stores, if positive
};

}  // namespace goc10d::local
