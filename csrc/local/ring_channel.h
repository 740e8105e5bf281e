// Carries a P2PEngine's frames through a short queue in the segment for each pair of ranks.
#pragma once

#include "core/p2p_engine.h"
#include "local/peer_table.h"

namespace goc10d::local {

class RingChannel final : public FrameChannel {
 public:
  explicit RingChannel(const PeerTable& peers)
      : peers_(peers), segment_(peers.segment()), rank_(peers.rank()) {}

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
    RankState& state = segment_.rank_state(rank_);
    auto changed = [&] { return state.frame_changes.load() != changes_seen_; };
    // Frames that a peer wrote before it failed are still good, so they are read first.
    bool failed = peers_.failed();
    if (!changed()) {
      if (failed) peers_.throw_if_failed();
      if (idle_ || !spin_wait_.poll(changed, peers_.crowded())) {
        state.frame_event.sleep_unless(changed, timeouts::kTick);
      }
    }
    uint64_t frame_changes = state.frame_changes.load();
    idle_ = frame_changes == changes_seen_;
    changes_seen_ = frame_changes;
  }
  void wake() override { notify(rank_); }

  Presence presence(int peer) override {
    Presence presence = peers_.presence(peer);
    // A peer that left after a failure is not its cause, which wait goes on to throw.
    return peers_.failed() ? Presence::kPresent : presence;
  }

 private:
  void notify(int peer) const {
    RankState& state = segment_.rank_state(peer);
    state.frame_changes.fetch_add(1);
    state.frame_event.notify_all();
  }

  const PeerTable& peers_;
  const Segment& segment_;
  int rank_;
  SpinWait spin_wait_;
  uint64_t changes_seen_ = 0;
  bool idle_ = false;  // the last wait saw nothing, so the next one does not spin
};

}  // namespace goc10d::local
