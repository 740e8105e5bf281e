// The one way in which local ranks synchronise: all of them pass the same numbered epochs.
//
// A rank writes what it has for the next epoch, arrives there, and may then read what the ranks
// that it waited for wrote for that epoch, until it arrives at the next. There are two kinds:
//
//   arrive_and_wait   waits for all ranks
//   arrive_one_way    for a call with a root, waits only for the ranks that give to this one
//
// So a rank that only gives runs ahead, by at most the kFlags of its ring. Each flag carries a
// digest of the calls so far, so one comparison also covers the epochs in which nobody looked.
//
// Every epoch may have inline data, in the flag itself. A one-way epoch has more in a OneWayBuffer.
// The others have a broadcast buffer, which all read, and a mailbox for each peer. Broadcast
// buffers alternate between two copies. Two ranks swap their pair of mailboxes instead, so that
// each writes to cache lines that it has just read: that more than halves the time of a large
// all-reduce on cores that share no cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "core/process_group.h"
#include "local/peer_table.h"

namespace goc10d::local {

class FlagBarrier {
 public:
  explicit FlagBarrier(PeerTable& peers)
      : peers_(peers), segment_(peers.segment()), rank_(peers.rank()), size_(peers.size()) {}

  PeerTable& peers() const { return peers_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  // Both throw unless the ranks that they wait for have made the same calls as this one.
  void arrive_and_wait(const Step& step, const WaitContext& ctx);
  void arrive_one_way(const Step& step, const WaitContext& ctx);

  uint64_t epoch() const { return epoch_; }
  // All ranks are known to have arrived at this epoch, and so to be done with the earlier ones.
  uint64_t confirmed() const { return confirmed_; }
  // Waits for that, for an epoch at which this rank has arrived.
  void confirm(uint64_t epoch, const WaitContext& ctx);

  bool is_ahead() const { return segment_.rank_state(rank_).last_given.load() > confirmed_; }
  // For a rank that has closed the group. Throws if a rank ran ahead in a call that another has
  // made differently, or will never make.
  void check_unconfirmed() const;

  // A rank that gives nothing calls it too, so that it knows how much of a flag to fetch.
  std::byte* inline_out(size_t bytes) {
    inline_bytes_ = bytes;
    return flag(rank_, epoch_ + 1).inline_data.data();
  }
  const std::byte* inline_in(int peer) const { return flag(peer, epoch_).inline_data.data(); }
  template <class T>
  void write_inline(const T& value) {
    static_assert(sizeof value <= kInlineBytes);
    std::memcpy(inline_out(sizeof value), &value, sizeof value);
  }
  template <class T>
  T read_inline(int peer) const {
    T value;
    std::memcpy(&value, inline_in(peer), sizeof value);
    return value;
  }

  // Every rank calls this after an arrive_and_wait for which broadcast buffers or mailboxes were
  // written. After any other, it would hand each rank the lines that its peer has just read.
  void swap_buffers() { swaps_++; }

  // A broadcast buffer with one reader may as well be a mailbox. A rank never reads its own
  // broadcast buffer.
  std::byte* bcast_out() const {
    return size_ == 2 ? outbox(1 - rank_) : segment_.bcast_buffer(rank_, swaps_ + 1);
  }
  const std::byte* bcast_in(int peer) const {
    return size_ == 2 ? inbox(peer) : segment_.bcast_buffer(peer, swaps_);
  }

  size_t mailbox_bytes() const { return segment_.mailbox_bytes(); }
  std::byte* inbox(int peer) const {
    return swaps_ % 2 ? segment_.mailbox(peer, rank_) : segment_.mailbox(rank_, peer);
  }
  std::byte* outbox(int peer) const { return inbox(peer); }

  double factor(int peer) const { return flag(peer, epoch_).factor; }

 private:
  // The ranks from `next` up to `end`, which are to arrive at `epoch`.
  struct Awaited {
    uint64_t epoch;
    int next;
    int end;
  };

  Flag& flag(int rank, uint64_t epoch) const {
    return segment_.rank_state(rank).flags[epoch % kFlags];
  }
  // Whether the rank has reached the epoch. A later one may have taken its flag by now.
  bool arrived(int rank, uint64_t epoch) const {
    return flag(rank, epoch).stamp.load(std::memory_order_acquire).since(epoch) >= 0;
  }

  void arrive(const Step& step);
  void leave() const;
  void wait(Awaited awaited, const WaitContext& ctx);
  bool arrived_alike(int peer, uint64_t epoch) const;
  bool all_arrived(Awaited& awaited) const;
  void sleep_for_each_epoch(const Awaited& awaited, const WaitContext& ctx) const;
  void sleep_until_all_arrive(Awaited awaited, const WaitContext& ctx) const;
  void check_peers(const Awaited& awaited, bool probe) const;
  Error first_mismatch(int peer, uint64_t last) const;
  std::vector<LateRank> late_ranks(const Awaited& awaited) const;

  PeerTable& peers_;
  const Segment segment_;
  const int rank_;
  const int size_;
  uint64_t epoch_ = 0;
  uint64_t confirmed_ = 0;
  uint64_t swaps_ = 0;
  size_t inline_bytes_ = 0;  // of the next epoch
  size_t flag_bytes_ = 0;    // that the last epoch uses
  uint64_t history_ = 0;     // a digest of the signatures of all epochs
  Signature signature_;      // of the last epoch
  SpinWait spin_wait_;
};

}  // namespace goc10d::local
