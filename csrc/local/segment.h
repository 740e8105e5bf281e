// The layout of the memory that the ranks of one host share. It starts out as zeros.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/frame_channel.h"
#include "core/signature.h"
#include "local/event_count.h"
#include "platform/cores.h"
#include "platform/cpu_quota.h"

namespace goc10d::local {

constexpr int kMaxRanks = 1024;

// Processors fetch cache lines in pairs, so writers stay this far apart.
constexpr size_t kApart = 128;

// A flag, and a slot of a ring, have room for this much data in their four cache lines. A waiting
// rank polls all those lines at once, whereas it could fetch a buffer only after the wait.
constexpr size_t kInlineBytes = 216;

// How many epochs a rank that only gives may run ahead of the slowest.
constexpr uint64_t kFlags = 64;

// The low half of an epoch's number, and a digest of the calls up to it, in one atomic word.
class Stamp {
 public:
  Stamp() = default;
  Stamp(uint64_t epoch, uint64_t history)
      : word_(history >> 32 << 32 | static_cast<uint32_t>(epoch)) {}

  // How many epochs this one comes after another.
  int32_t since(uint64_t epoch) const { return static_cast<int32_t>(word_ - epoch); }
  bool operator==(Stamp other) const { return word_ == other.word_; }

 private:
  uint64_t word_;
};

// A rank's arrival at an epoch. The call's signature and a tiny payload ride along,
// so checking the call and moving the data cost no more than the wait itself.
struct alignas(kApart) Flag {
  std::atomic<Stamp> stamp;
  Signature signature;
  std::array<std::byte, kInlineBytes> inline_data;
  double factor;
};
static_assert(sizeof(Flag) == 2 * kApart);

// Only its own rank writes a RankState, except for frame_event.
struct RankState {
  std::array<Flag, kFlags> flags;                     // a ring, by epoch
  alignas(kApart) std::atomic<uint64_t> last_given;   // the last epoch in which it only gave
  alignas(kApart) std::atomic<bool> accessing_peers;  // it is touching the tensors of its peers
  std::atomic<bool> fetching;                         // the same for a receive
  alignas(kApart) EventCount frame_event;
  std::atomic<bool> revoked;                                  // no peer may fetch from it any more
  alignas(kApart) std::atomic<Clock::time_point> stalled_at;  // when spinning was last not enough
  std::atomic<int32_t> stalled_core;
  alignas(kApart) WaitNode waits;
  std::atomic<uint64_t> published;
  alignas(kApart) std::atomic<bool> closed;
  std::atomic<bool> gave_up;
  platform::CoreSet cores;
  platform::CpuQuota quota;
  Report report;
};

// A queue of frames from one rank to another. The receiver polls the next slot itself, so a frame
// with a tiny payload costs it one wait for the cache. A longer payload lies in a block.
struct Ring {
  static constexpr uint32_t kSlots = 64;
  static constexpr uint32_t kBlocks = 8;

  struct alignas(kApart) Slot {
    std::atomic<uint32_t> number;  // of its frame, counted from 1
    uint32_t block;
    Frame frame;
    std::array<std::byte, kInlineBytes> inline_data;
  };
  static_assert(sizeof(Slot) == 2 * kApart);

  std::array<Slot, kSlots> slots;
  std::atomic<uint32_t> released;         // frames
  std::atomic<uint32_t> returned_blocks;  // a bit for each that the sender has yet to collect
};

struct Header {
  alignas(kApart) EventCount barrier_event;
  alignas(kApart) std::atomic<int32_t> first_to_fail;  // its rank plus one
};

// Sizes shrink as the group grows, so that a rank's mailboxes stay in its L2 cache and its share
// of the segment is about 10 MiB at most, up to 128 ranks. Pages count only once they are touched,
// and most are touched only by long transfers, each of which takes up to 1 MiB.
class Segment {
 public:
  static constexpr size_t kBcastBytes = 128 << 10;
  // A line is far cheaper to write again once it has left its reader's L2 cache, so data that flows
  // one way cycles through this much memory.
  static constexpr size_t kOneWayBytes = 1 << 20;

  explicit Segment(int size, std::byte* base = nullptr)
      : base_(base),
        size_(size),
        mailbox_bytes_(share_of(kMailboxesBytes, kPage, kBcastBytes)),
        block_bytes_(share_of(kBlocksBytes / Ring::kBlocks, kPage / 2, kBcastBytes)),
        rings_(sizeof(Header) + size_ * sizeof(RankState)),
        bcast_buffers_((rings_ + size_ * size_ * sizeof(Ring) + kPage - 1) / kPage * kPage),
        one_way_buffers_(bcast_buffers_ + size_ * 2 * kBcastBytes),
        mailboxes_(one_way_buffers_ + size_ * kOneWayBytes),
        blocks_(mailboxes_ + size_ * size_ * mailbox_bytes_) {}

  size_t bytes() const { return blocks_ + size_ * size_ * Ring::kBlocks * block_bytes_; }
  size_t mailbox_bytes() const { return mailbox_bytes_; }
  size_t block_bytes() const { return block_bytes_; }

  Header& header() const { return *reinterpret_cast<Header*>(base_); }
  RankState& rank_state(int rank) const {
    return reinterpret_cast<RankState*>(base_ + sizeof(Header))[rank];
  }
  Ring& ring(int from, int to) const {
    return reinterpret_cast<Ring*>(base_ + rings_)[pair(from, to)];
  }
  std::byte* bcast_buffer(int rank, uint64_t barrier) const {
    return base_ + bcast_buffers_ + (barrier % 2 * size_ + rank) * kBcastBytes;
  }
  std::byte* one_way_buffer(int from) const {
    return base_ + one_way_buffers_ + from * kOneWayBytes;
  }
  std::byte* mailbox(int from, int to) const {
    return base_ + mailboxes_ + pair(from, to) * mailbox_bytes_;
  }
  // The blocks of the two rings between a and b, which they both use.
  std::byte* block(int a, int b, uint32_t number) const {
    size_t ring = (number < Ring::kBlocks) == (a < b) ? pair(a, b) : pair(b, a);
    return base_ + blocks_ + (ring * Ring::kBlocks + number % Ring::kBlocks) * block_bytes_;
  }

 private:
  static constexpr size_t kPage = 4096;
  static constexpr size_t kMailboxesBytes = 512 << 10;  // of one rank together
  // The blocks of all rings from one rank. Among 16 ranks that is 512 KiB for each ring; with a
  // quarter of it, long transfers take up to twice the time.
  static constexpr size_t kBlocksBytes = 8 << 20;

  size_t pair(int from, int to) const { return to * size_ + from; }
  size_t share_of(size_t total, size_t least, size_t most) const {
    return std::clamp(total / size_ / kPage * kPage, least, most);
  }

  std::byte* base_;
  size_t size_;
  size_t mailbox_bytes_;
  size_t block_bytes_;
  size_t rings_;  // this and the rest are offsets
  size_t bcast_buffers_;
  size_t one_way_buffers_;
  size_t mailboxes_;
  size_t blocks_;
};

}  // namespace goc10d::local
