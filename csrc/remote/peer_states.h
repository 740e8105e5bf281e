// What a rank has learnt from its peers' control messages.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/presence.h"
#include "remote/transport.h"

namespace goc10d::remote {

// The body of a kFailure, which other ranks may pass on.
struct FailureMessage {
  Report report;
  int32_t rank;
  uint64_t steps;  // that the rank had finished
};

// The body of a kPong.
struct Pong {
  int32_t awaited;
  Signature entered;
};

// The body of a kGoodbye.
struct Goodbye {
  uint32_t one_way_taken;  // of the addressee's rounds
  uint32_t answers;        // whether it only answers the addressee's
};

class PeerStates {
 public:
  struct Peer {
    std::string failed_connection;  // see Transport
    std::deque<Message> rounds;
    std::deque<Message> frames;
    uint64_t taken = 0;          // our frames that it is done with
    uint32_t one_way_taken = 0;  // its one-way rounds that we have taken; it wraps around
    uint32_t one_way_acked = 0;  // ours that it had taken, by its goodbye
    std::optional<int> awaited;  // whom it waits for, once it has answered a ping
    uint32_t pongs = 0;
    Signature entered;  // its latest call by then; for this rank, by now
    uint64_t word = 0;  // that it had published, at the last fetch
    bool fetching = false;
    bool progressed = false;  // a kProgress has come since a wait last looked
    bool failed = false;
    bool reported = false;          // its own report has come, and so has all that it sent before
    bool owes_goodbye = false;      // so that the loss of its connection means that it has died
    bool answered_goodbye = false;  // so it has not closed the group itself
    Presence presence = Presence::kPresent;
    Clock::time_point left;
    std::string silence;  // why it counts as gone, if its connections have not closed
  };

  PeerStates(int rank, int size, bool all_connected) : rank_(rank), peers_(size) {
    for (Peer& peer : peers_) peer.owes_goodbye = all_connected;
  }

  Peer& operator[](int peer) { return peers_[peer]; }
  const std::vector<int>& gone() const { return gone_; }

  void record(Message message) {
    Peer& from = peers_.at(message->from);
    from.taken = std::max(from.taken, message->released);
    from.owes_goodbye = true;
    switch (message->type) {
      case Header::kRound:
      case Header::kNotice:
        return from.rounds.push_back(std::move(message));
      case Header::kFrame:
        return from.frames.push_back(std::move(message));
      case Header::kProgress:
        from.progressed = true;
        return;
      case Header::kPong:
        from.awaited = message.read<Pong>().awaited;
        from.pongs++;
        from.entered = message.read<Pong>().entered;
        return;
      case Header::kWord:
        from.word = message.read<uint64_t>();
        from.fetching = false;
        return;
      case Header::kFailure:
        from.reported |= message.read<FailureMessage>().rank == message->from;
        return record(message.read<FailureMessage>());
      case Header::kDeath: {
        Peer& dead = peers_.at(message.read<int32_t>());
        dead.owes_goodbye = true;
        if (dead.presence == Presence::kUnreachable) dead.presence = Presence::kDead;
        return;
      }
      case Header::kGoodbye:
        if (from.presence != Presence::kPresent) return;
        from.answered_goodbye = message.read<Goodbye>().answers != 0;
        from.one_way_acked = message.read<Goodbye>().one_way_taken;
        return leave(message->from, Presence::kClosed);
      default:
        return;
    }
  }

  void disconnect(int peer, const std::string& silence) {
    if (peers_[peer].presence == Presence::kPresent) peers_[peer].silence = silence;
    leave(peer, peers_[peer].owes_goodbye ? Presence::kDead : Presence::kUnreachable);
  }

  bool any_failed() const { return failure_.has_value(); }

  // Throws the first failure that a peer reported, if there is one.
  void throw_if_failed() const {
    if (failure_) throw Error(*failure_);
  }

  // The same for a rank in the step that follows `finished` others. A peer that failed only after
  // that step has done its part in it, so the step gets time to finish.
  void throw_if_step_failed(uint64_t finished) const {
    if (failure_ && (fewest_steps_ <= finished || Clock::now() - heard_ >= timeouts::kFinishCall)) {
      throw Error(*failure_);
    }
  }

  // The same for a rank in a transfer. News that others pass on can outrun the frames that the
  // failed rank had sent, so those get time to come.
  void throw_if_transfer_failed() const {
    if (!failure_) return;
    const Peer& origin = peers_.at(failure_->origin());
    bool more_to_come =
        origin.owes_goodbye && origin.presence == Presence::kPresent && !origin.reported;
    if (!more_to_come || Clock::now() - heard_ >= timeouts::kFinishCall) throw Error(*failure_);
  }

  // Throws if the peer has left. A failure comes first, as the likely reason.
  void throw_if_gone(int peer) const {
    if (peers_[peer].presence == Presence::kPresent) return;
    throw_if_failed();
    throw loss(peer);
  }

  // The error for a peer that has left.
  Error loss(int peer) const {
    const Peer& gone = peers_[peer];
    if (gone.silence.empty()) return lost(peer, gone.presence, gone.failed_connection);
    return {Code::kPeerLost, text("rank ", peer, " ", gone.silence), peer};
  }

  uint64_t changes = 0;

 private:
  void leave(int peer, Presence how) {
    if (peers_[peer].presence != Presence::kPresent) return;
    peers_[peer].presence = how;
    peers_[peer].left = Clock::now();
    gone_.push_back(peer);
  }

  void record(const FailureMessage& failure) {
    if (failure.rank == rank_) return;
    peers_.at(failure.rank).failed = true;
    fewest_steps_ = std::min(fewest_steps_, failure.steps);
    if (failure_) return;
    failure_ = relayed(failure.report.error(), failure.rank, rank_);
    heard_ = Clock::now();
  }

  int rank_;
  std::vector<Peer> peers_;
  std::vector<int> gone_;
  std::optional<Error> failure_;
  Clock::time_point heard_;
  uint64_t fewest_steps_ = UINT64_MAX;  // that a failed peer had finished
};

}  // namespace goc10d::remote
