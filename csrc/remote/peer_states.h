// What a rank has learnt from its peers' control messages.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>
#include <vector>

#include "core/frame_channel.h"
#include "remote/transport.h"

namespace goc10d::remote {

// The body of a kFailure.
struct FailureMessage {
  Report report;
  uint64_t steps;  // that the sender had finished
};

using Frames = std::vector<Frame>;  // a frame, and room for its payload

class PeerStates {
 public:
  struct Peer {
    std::deque<Signature> arrivals;
    uint64_t commits = 0;        // received and not yet used
    std::optional<int> awaited;  // whom it waits for, once it has answered a ping
    bool failed = false;
    Presence presence = Presence::kPresent;
    std::deque<Frames> frames;
    uint64_t taken = 0;  // our frames that it is done with
  };

  PeerStates(int rank, int size) : rank_(rank), peers_(size) {}

  Peer& operator[](int peer) { return peers_[peer]; }

  // `frames` is a copy of the body of a kFrame.
  void record(const ControlMessage& message, Frames frames) {
    Peer& from = peers_.at(message.from);
    from.taken = message.released;
    switch (message.type) {
      case ControlMessage::kArrival:
        return from.arrivals.push_back(read_body<Signature>(message));
      case ControlMessage::kCommit:
        from.commits++;
        return;
      case ControlMessage::kFrame:
        return from.frames.push_back(std::move(frames));
      case ControlMessage::kCredit:
      case ControlMessage::kPing:
        return;
      case ControlMessage::kPong:
        from.awaited = read_body<int32_t>(message);
        return;
      case ControlMessage::kFailure:
        return record(read_body<FailureMessage>(message), message.from);
      case ControlMessage::kGoodbye:
        from.presence = Presence::kClosed;
        return;
    }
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

  // Throws if the peer has left. A failure comes first, as the likely reason.
  void throw_if_gone(int peer) const {
    if (peers_[peer].presence == Presence::kPresent) return;
    throw_if_failed();
    throw lost(peer, peers_[peer].presence);
  }

  uint64_t changes = 0;

 private:
  template <class T>
  static T read_body(const ControlMessage& message) {
    T body{};
    std::memcpy(&body, message.body(),
                std::min(sizeof body, message.bytes - sizeof(ControlMessage)));
    return body;
  }

  void record(const FailureMessage& failure, int from) {
    peers_[from].failed = true;
    fewest_steps_ = std::min(fewest_steps_, failure.steps);
    if (failure_) return;
    failure_ = relayed(failure.report.error(), from, rank_);
    heard_ = Clock::now();
  }

  int rank_;
  std::vector<Peer> peers_;
  std::optional<Error> failure_;
  Clock::time_point heard_;
  uint64_t fewest_steps_ = UINT64_MAX;  // that a failed peer had finished
};

}  // namespace goc10d::remote
