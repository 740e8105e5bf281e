// Carries a courier's frames through a short queue in the segment for each pair of ranks.
#pragma once

#include "core/courier.h"
#include "local/roster.h"

namespace goc10d::local {

class RingWire final : public Wire {
 public:
  explicit RingWire(const Roster& roster)
      : roster_(roster), segment_(roster.segment()), rank_(roster.rank()) {}

  size_t payload_bytes() const override { return segment_.frame_bytes() - sizeof(Frame); }

  Frame* claim(int peer) override {
    Ring& ring = segment_.ring(rank_, peer);
    uint64_t sent = ring.sent.load(std::memory_order_relaxed);
    if (sent - ring.released.load(std::memory_order_acquire) == Ring::kFrames) return nullptr;
    return reinterpret_cast<Frame*>(segment_.frame(rank_, peer, sent));
  }
  void send(int peer) override {
    segment_.ring(rank_, peer).sent.fetch_add(1, std::memory_order_release);
    notify(peer);
  }

  const Frame* peek(int peer) override {
    Ring& ring = segment_.ring(peer, rank_);
    uint64_t released = ring.released.load(std::memory_order_relaxed);
    if (ring.sent.load(std::memory_order_acquire) == released) return nullptr;
    return reinterpret_cast<const Frame*>(segment_.frame(peer, rank_, released));
  }
  void release(int peer) override {
    segment_.ring(peer, rank_).released.fetch_add(1, std::memory_order_release);
    notify(peer);
  }

  void wait() override {
    Seat& seat = segment_.seat(rank_);
    auto changed = [&] { return seat.mail.load() != mail_seen_; };
    // Frames that a peer wrote before it failed are still good, so they are read first.
    bool failed = roster_.failed();
    if (!changed()) {
      if (failed) roster_.throw_if_failed();
      if (idle_ || !poller_.poll(changed, roster_.crowded())) {
        seat.mail_bell.sleep_unless(changed, Watch::kTick);
      }
    }
    uint64_t mail = seat.mail.load();
    idle_ = mail == mail_seen_;
    mail_seen_ = mail;
  }
  void wake() override { notify(rank_); }

  Presence presence(int peer) override {
    Presence presence = roster_.presence(peer);
    // A peer that left after a failure is not its cause, which wait goes on to throw.
    return roster_.failed() ? Presence::kPresent : presence;
  }

 private:
  void notify(int peer) const {
    Seat& seat = segment_.seat(peer);
    seat.mail.fetch_add(1);
    seat.mail_bell.ring();
  }

  const Roster& roster_;
  const Segment& segment_;
  int rank_;
  Poller poller_;
  uint64_t mail_seen_ = 0;
  bool idle_ = false;  // the last wait saw nothing, so the next one does not spin
};

}  // namespace goc10d::local
