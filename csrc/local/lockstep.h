// The one way in which local ranks synchronise: all of them take numbered turns together.
//
// A rank writes what it has for the next turn, calls meet, and may then read what the others wrote
// for that turn until it calls meet again. There are three places to write:
//
//   note     in the flag itself, read by all
//   board    read by all
//   mailbox  one for each peer
//
// Notes and boards alternate between two copies. Two ranks swap their pair of mailboxes on every
// turn instead, so that each writes to cache lines that it has just read: that more than halves
// the time of a large all-reduce on cores that share no cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "core/process_group.h"
#include "local/roster.h"

namespace goc10d::local {

class Lockstep {
 public:
  static constexpr size_t kNoteBytes = sizeof(Flag::note);

  explicit Lockstep(Roster& roster)
      : roster_(roster), segment_(roster.segment()), rank_(roster.rank()), size_(roster.size()) {}

  Roster& roster() const { return roster_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  // Waits until all ranks have reached the next turn with the same signature.
  void meet(const Step& step, const Watch& watch);

  std::byte* note_out() const { return flag(rank_, turn_ + 1).note.data(); }
  const std::byte* note_in(int peer) const { return flag(peer, turn_).note.data(); }
  template <class T>
  void write_note(const T& value) const {
    static_assert(sizeof value <= kNoteBytes);
    std::memcpy(note_out(), &value, sizeof value);
  }
  template <class T>
  T read_note(int peer) const {
    T value;
    std::memcpy(&value, note_in(peer), sizeof value);
    return value;
  }

  // A board with one reader may as well be a mailbox. A rank never reads its own board.
  std::byte* board_out() const {
    return size_ == 2 ? outbox(1 - rank_) : segment_.board(rank_, turn_ + 1);
  }
  const std::byte* board_in(int peer) const {
    return size_ == 2 ? inbox(peer) : segment_.board(peer, turn_);
  }

  size_t mailbox_bytes() const { return segment_.mailbox_bytes(); }
  std::byte* inbox(int peer) const {
    return turn_ % 2 ? segment_.mailbox(peer, rank_) : segment_.mailbox(rank_, peer);
  }
  std::byte* outbox(int peer) const { return inbox(peer); }

  double factor(int peer) const { return flag(peer, turn_).factor; }

 private:
  Flag& flag(int rank, uint64_t turn) const { return segment_.seat(rank).flags[turn % 2]; }
  bool arrived(int rank) const {
    return flag(rank, turn_).turn.load(std::memory_order_acquire) == turn_;
  }

  void keep_apart() const;
  bool all_arrived(const Signature& ours, int& next) const;
  void sleep_until_all_arrive(const Signature& ours, int next, const Watch& watch) const;
  void check_peers(const Signature& ours, int next, bool probe) const;
  std::vector<LateRank> late_ranks() const;

  Roster& roster_;
  const Segment segment_;
  const int rank_;
  const int size_;
  uint64_t turn_ = 0;
  Poller poller_;
};

}  // namespace goc10d::local
