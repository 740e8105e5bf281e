// The layout of the memory that the ranks of one host share. It starts out as zeros.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <cstddef>
#include <cstdint>

#include "core/signature.h"
#include "local/event_count.h"

namespace goc10d::local {

constexpr int kMaxRanks = 1024;

// Processors fetch cache lines in pairs, so writers stay this far apart.
constexpr size_t kApart = 128;

class Mapping {
 public:
  // Maps the file `fd`, or private zeros if it is negative.
  Mapping(size_t bytes, int fd);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  size_t bytes_;
};

using CoreSet = std::bitset<1024>;
CoreSet usable_cores();
int current_core();
// Moves the calling thread to another of its cores, and leaves its affinity as it was.
void leave_core(int core);

constexpr size_t kInlineBytes = 88;

// A rank's arrival at an epoch. The call's signature and a tiny payload ride in the same cache
// line, so checking the call and moving the data cost no more than the wait itself.
struct alignas(kApart) Flag {
  std::atomic<uint64_t> epoch;
  Signature signature;
  std::array<std::byte, kInlineBytes> inline_data;
  double factor;
};
static_assert(sizeof(Flag) == kApart);

// Only its own rank writes a RankState, except for the fields about frames.
struct RankState {
  std::array<Flag, 2> flags;  // by the parity of the epoch: a fast rank may be one epoch ahead
  alignas(kApart) std::atomic<bool> accessing_peers;  // it is touching the tensors of its peers
  // Counts the frames that came and the room that opened.
  alignas(kApart) std::atomic<uint64_t> frame_changes;
  EventCount frame_event;
  alignas(kApart) std::atomic<uint64_t> stalled_epoch;  // the last in which spinning was not enough
  std::atomic<int32_t> stalled_core;
  alignas(kApart) WaitNode waits;
  alignas(kApart) std::atomic<bool> closed;
  std::atomic<bool> gave_up;
  CoreSet cores;
  Report report;
};

// The positions in a queue of frames from one rank to another.
struct Ring {
  static constexpr uint64_t kFrames = 4;

  alignas(64) std::atomic<uint64_t> sent;
  alignas(64) std::atomic<uint64_t> released;
};

struct Header {
  alignas(kApart) EventCount barrier_event;
  alignas(kApart) std::atomic<int32_t> first_to_fail;  // its rank plus one
};

// Sizes shrink as the group grows, so that a rank's mailboxes stay in its L2 cache and its share
// of the segment stays under 3 MiB up to 128 ranks. Pages count only once they are touched.
class Segment {
 public:
  static constexpr size_t kBcastBytes = 128 << 10;

  explicit Segment(int size, std::byte* base = nullptr)
      : base_(base),
        size_(size),
        mailbox_bytes_(share_of(kMailboxesBytes, kPage, kBcastBytes)),
        frame_bytes_(share_of(256 << 10, kPage, 64 << 10)),
        rings_(sizeof(Header) + size_ * sizeof(RankState)),
        bcast_buffers_((rings_ + size_ * size_ * sizeof(Ring) + kPage - 1) / kPage * kPage),
        mailboxes_(bcast_buffers_ + 2 * size_ * kBcastBytes),
        frames_(mailboxes_ + size_ * size_ * mailbox_bytes_) {}

  size_t bytes() const { return frames_ + size_ * size_ * Ring::kFrames * frame_bytes_; }
  size_t mailbox_bytes() const { return mailbox_bytes_; }
  size_t frame_bytes() const { return frame_bytes_; }

  Header& header() const { return *reinterpret_cast<Header*>(base_); }
  RankState& rank_state(int rank) const {
    return reinterpret_cast<RankState*>(base_ + sizeof(Header))[rank];
  }
  Ring& ring(int from, int to) const {
    return reinterpret_cast<Ring*>(base_ + rings_)[pair(from, to)];
  }
  std::byte* bcast_buffer(int rank, uint64_t epoch) const {
    return base_ + bcast_buffers_ + (epoch % 2 * size_ + rank) * kBcastBytes;
  }
  std::byte* mailbox(int from, int to) const {
    return base_ + mailboxes_ + pair(from, to) * mailbox_bytes_;
  }
  std::byte* frame(int from, int to, uint64_t position) const {
    return base_ + frames_ +
           (pair(from, to) * Ring::kFrames + position % Ring::kFrames) * frame_bytes_;
  }

 private:
  static constexpr size_t kPage = 4096;
  static constexpr size_t kMailboxesBytes = 512 << 10;  // of one rank together

  size_t pair(int from, int to) const { return to * size_ + from; }
  size_t share_of(size_t total, size_t least, size_t most) const {
    return std::clamp(total / size_ / kPage * kPage, least, most);
  }

  std::byte* base_;
  size_t size_;
  size_t mailbox_bytes_;
  size_t frame_bytes_;
  size_t rings_;  // this and the rest are offsets
  size_t bcast_buffers_;
  size_t mailboxes_;
  size_t frames_;
};

}  // namespace goc10d::local
