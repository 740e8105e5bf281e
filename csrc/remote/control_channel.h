// Carries a P2PEngine's frames in control messages, a few at a time to each peer, and the data of
// long messages in bulk transfers.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <thread>
#include <unordered_map>
#include <vector>

#include "core/frame_channel.h"
#include "remote/control_plane.h"

namespace goc10d::remote {

class ControlChannel final : public FrameChannel {
 public:
  explicit ControlChannel(ControlPlane& control)
      : control_(control), sent_(control.everyone().size()), credited_(sent_.size()) {}

  size_t payload_bytes(size_t /*bytes*/) const override { return control_.traits().payload_bytes; }
  size_t eager_bytes() const override { return control_.traits().payload_bytes; }
  size_t fetch_bytes() const override { return kFetchBytes; }

  FrameView claim(int peer, size_t payload_bytes) override;
  void send(int peer) override;
  FrameView peek(int peer) override;
  void release(int peer) override;
  uint32_t released(int peer) override {
    return control_.with_states([&](PeerStates& states) { return states[peer].taken; });
  }

  bool wait(const std::function<bool()>& progress, const WaitContext& ctx) override;
  void wake() override { control_.wake(); }
  void watch(int peer) override { control_.link(peer); }
  Presence presence(int peer) override;
  Error loss(int peer, Presence /*presence*/) override {
    return control_.with_states([&](const PeerStates& states) { return states.loss(peer); });
  }

  bool has_left(int peer) override;
  bool needs_flush() const override { return true; }
  bool flushed(int peer) override { return control_.transport().flushed(peer, Header::kFrame); }
  uint64_t abandoned(int peer) override;
  // Whether the peer is known to be done with every frame of this rank.
  bool has_taken_all(int peer);

  bool expose(int peer, Span span, RemoteAddress& address) override;
  void advance(RemoteAddress address) override;
  Fetched fetch(const Slice& dst, int peer, RemoteAddress address) override;
  void revoke() noexcept override;

 private:
  static constexpr uint64_t kFramesInFlight = 8;
  // Each part shows that the transfer is not stuck. Several are in flight, so that a slow link
  // stays busy while the news of one goes back.
  static constexpr size_t kFetchBytes = 1 << 20;
  static constexpr size_t kPartsInFlight = kMostPending;

  struct Exposure {
    int peer;
    Span rest;  // for which no send has started
    std::deque<std::unique_ptr<Request>> requests;
  };

  struct Fetch {
    ~Fetch();

    std::vector<std::byte> scratch;  // for a view, or a tensor on a device
    std::unique_ptr<Request> request;
    std::atomic<bool> abandoned{false};
    std::thread waiter;  // on a blocking transport
  };

  void start_sends(Exposure& exposure, uint64_t tag);
  void start_fetch(Fetch& fetch, const Slice& dst, int peer, uint64_t tag);

  ControlPlane& control_;
  std::vector<uint64_t> sent_;       // frames, by peer
  std::vector<RateLimit> credited_;  // by peer
  Message claimed_;
  uint64_t seen_ = 0;
  std::optional<Clock::time_point> idle_since_;
  Poller poller_;

  uint64_t last_tag_ = 0;
  std::unordered_map<uint64_t, Exposure> exposures_;                        // by tag
  std::unordered_map<int, std::map<uint64_t, std::deque<Fetch>>> fetches_;  // by peer and tag
};

}  // namespace goc10d::remote
