// Carries a courier's frames in letters, a few at a time to each peer.
#pragma once

#include <vector>

#include "core/courier.h"
#include "remote/mesh.h"

namespace goc10d::remote {

class MeshWire final : public Wire {
 public:
  explicit MeshWire(Mesh& mesh) : mesh_(mesh), sent_(mesh.everyone().size()) {}

  size_t payload_bytes() const override { return kBodyBytes - sizeof(Frame); }

  Frame* claim(int peer) override {
    uint64_t taken = mesh_.with_news([&](News& news) { return news[peer].taken; });
    if (sent_[peer] - taken == kFramesInFlight) return nullptr;
    draft_.resize(kBodyBytes / sizeof(Frame));
    return draft_.data();
  }

  void send(int peer) override {
    sent_[peer]++;
    Mesh::Turn(mesh_).post(peer, Letter::kFrame, draft_.data(), draft_[0].bytes());
  }

  const Frame* peek(int peer) override {
    return mesh_.with_news([&](News& news) {
      return news[peer].frames.empty() ? nullptr : news[peer].frames.front().data();
    });
  }

  void release(int peer) override {
    mesh_.with_news([&](News& news) { news[peer].frames.pop_front(); });
    Mesh::Turn turn(mesh_);
    if (turn.release_frame(peer) >= kFramesInFlight / 2) turn.post(peer, Letter::kCredit);
  }

  void wait() override {
    uint64_t changes = mesh_.with_news([&](const News& news) {
      if (news.changes == seen_) news.throw_if_failed();  // what came before it is read first
      return news.changes;
    });
    if (changes == seen_) return mesh_.pause(idle_since_, seen_);
    seen_ = changes;
    idle_since_ = Clock::now();
  }

  void wake() override { mesh_.wake(); }

  // A peer that left after a failure is not its cause, which wait goes on to throw.
  Presence presence(int peer) override {
    return mesh_.with_news(
        [&](News& news) { return news.any_failed() ? Presence::kPresent : news[peer].presence; });
  }

 private:
  static constexpr uint64_t kFramesInFlight = 4;
  static constexpr size_t kBodyBytes = Letter::kMaxBytes - sizeof(Letter);

  Mesh& mesh_;
  std::vector<uint64_t> sent_;  // frames, by peer
  Frames draft_;                // what claim hands out
  uint64_t seen_ = 0;
  Clock::time_point idle_since_;
};

}  // namespace goc10d::remote
