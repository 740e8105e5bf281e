// Carries a P2PEngine's frames in control messages, a few at a time to each peer.
#pragma once

#include <vector>

#include "core/p2p_engine.h"
#include "remote/control_plane.h"

namespace goc10d::remote {

class ControlChannel final : public FrameChannel {
 public:
  explicit ControlChannel(ControlPlane& control)
      : control_(control), sent_(control.everyone().size()) {}

  size_t payload_bytes() const override { return kBodyBytes - sizeof(Frame); }

  Frame* claim(int peer) override {
    uint64_t taken = control_.with_states([&](PeerStates& states) { return states[peer].taken; });
    if (sent_[peer] - taken == kFramesInFlight) return nullptr;
    frame_.resize(kBodyBytes / sizeof(Frame));
    return frame_.data();
  }

  void send(int peer) override {
    sent_[peer]++;
    control_.post(control_.lock_sending(), peer, ControlMessage::kFrame, frame_.data(),
                  frame_[0].bytes());
  }

  const Frame* peek(int peer) override {
    return control_.with_states([&](PeerStates& states) {
      return states[peer].frames.empty() ? nullptr : states[peer].frames.front().data();
    });
  }

  void release(int peer) override {
    control_.with_states([&](PeerStates& states) { states[peer].frames.pop_front(); });
    ControlPlane::SendLock sending = control_.lock_sending();
    if (control_.release_frame(sending, peer) >= kFramesInFlight / 2)
      control_.post(sending, peer, ControlMessage::kCredit);
  }

  void wait() override {
    uint64_t changes = control_.with_states([&](const PeerStates& states) {
      if (states.changes == seen_) states.throw_if_failed();  // what came before it is read first
      return states.changes;
    });
    if (changes == seen_) return control_.pause(backoff_after(Clock::now() - idle_since_), seen_);
    seen_ = changes;
    idle_since_ = Clock::now();
  }

  void wake() override { control_.wake(); }

  // A peer that left after a failure is not its cause, which wait goes on to throw.
  Presence presence(int peer) override {
    return control_.with_states([&](PeerStates& states) {
      return states.any_failed() ? Presence::kPresent : states[peer].presence;
    });
  }

 private:
  static constexpr uint64_t kFramesInFlight = 4;
  static constexpr size_t kBodyBytes = ControlMessage::kMaxBytes - sizeof(ControlMessage);

  ControlPlane& control_;
  std::vector<uint64_t> sent_;  // frames, by peer
  Frames frame_;                // what claim hands out
  uint64_t seen_ = 0;
  Clock::time_point idle_since_;
};

}  // namespace goc10d::remote
