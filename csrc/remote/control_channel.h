// Carries a P2PEngine's frames in control messages, a few at a time to each peer.
#pragma once

#include <vector>

#include "core/frame_channel.h"
#include "remote/control_plane.h"

namespace goc10d::remote {

class ControlChannel final : public FrameChannel {
 public:
  explicit ControlChannel(ControlPlane& control)
      : control_(control), sent_(control.everyone().size()) {}

  size_t payload_bytes(size_t /*bytes*/) const override { return kPayloadBytes; }
  size_t eager_bytes() const override { return kPayloadBytes / 2; }

  FrameView claim(int peer, size_t /*payload_bytes*/) override {
    uint64_t taken = control_.with_states([&](PeerStates& states) { return states[peer].taken; });
    if (sent_[peer] - taken == kFramesInFlight) return {};
    frame_.resize(kPayloadBytes / sizeof(Frame) + 1);
    return view_of(frame_);
  }

  void send(int peer) override {
    sent_[peer]++;
    control_.post(control_.lock_sending(), peer, ControlMessage::kFrame, frame_.data(),
                  sizeof(Frame) + frame_[0].bytes);
  }

  FrameView peek(int peer) override {
    return control_.with_states([&](PeerStates& states) {
      return states[peer].frames.empty() ? FrameView{} : view_of(states[peer].frames.front());
    });
  }

  void release(int peer) override {
    control_.with_states([&](PeerStates& states) { states[peer].frames.pop_front(); });
    ControlPlane::SendLock sending = control_.lock_sending();
    if (control_.release_frame(sending, peer) >= kFramesInFlight / 2)
      control_.post(sending, peer, ControlMessage::kCredit);
  }

  bool wait(const std::function<bool()>& /*progress*/) override {
    uint64_t changes = control_.with_states([&](const PeerStates& states) {
      if (states.changes == seen_) states.throw_if_failed();  // what came before it is read first
      return states.changes;
    });
    if (changes == seen_) {
      control_.pause(backoff_after(Clock::now() - idle_since_), seen_);
    } else {
      seen_ = changes;
      idle_since_ = Clock::now();
    }
    return false;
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
  static constexpr size_t kPayloadBytes =
      ControlMessage::kMaxBytes - sizeof(ControlMessage) - sizeof(Frame);

  static FrameView view_of(Frames& frames) {
    return {frames.data(), reinterpret_cast<std::byte*>(frames.data() + 1)};
  }

  ControlPlane& control_;
  std::vector<uint64_t> sent_;  // frames, by peer
  Frames frame_;                // what claim hands out
  uint64_t seen_ = 0;
  Clock::time_point idle_since_;
};

}  // namespace goc10d::remote
