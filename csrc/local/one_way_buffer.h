// Places the data of one-way epochs, which cycles through a buffer of each giver's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "local/flag_barrier.h"

namespace goc10d::local {

class OneWayBuffer {
 public:
  // Several epochs fit, so a giver can write one while the last is being read.
  static constexpr size_t kMostBytes = Segment::kOneWayBytes / 4;

  // Returns the offset of the next epoch's data. All ranks call it, and get the same offset.
  // `bytes` is a multiple of kApart.
  size_t place(size_t bytes) {
    size_t left = Segment::kOneWayBytes - end_ % Segment::kOneWayBytes;
    start_ = bytes > left ? end_ + left : end_;
    end_ = start_ + bytes;
    return start_ % Segment::kOneWayBytes;
  }

  // A giver then waits until all ranks are done with what lay there.
  void claim(FlagBarrier& barrier, const WaitContext& ctx) {
    for (; oldest_ < count_; oldest_++) {
      const Use& use = uses_[oldest_ % kFlags];
      if (use.epoch < barrier.confirmed()) continue;
      if (end_ - use.start <= Segment::kOneWayBytes) break;
      barrier.confirm(use.epoch + 1, ctx);
    }
    uses_[count_++ % kFlags] = {barrier.epoch() + 1, start_};
  }

 private:
  struct Use {
    uint64_t epoch;
    uint64_t start;
  };

  uint64_t start_ = 0;  // this and end_ count all bytes so far
  uint64_t end_ = 0;
  std::array<Use, kFlags> uses_{};  // no more epochs than these are ever unconfirmed
  uint64_t oldest_ = 0;
  uint64_t count_ = 0;
};

}  // namespace goc10d::local
