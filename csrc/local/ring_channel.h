// Carries a P2PEngine's frames through a Ring in the segment for each pair of ranks.
//
// The two ranks of a pair share their blocks. A rank keeps the block that it has just read for its
// own next frame, because writing to those cache lines is far cheaper than to the peer's.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "core/frame_channel.h"
#include "local/buffer_writer.h"
#include "local/peer_table.h"
#include "local/region.h"

namespace goc10d::local {

class RingChannel final : public FrameChannel {
 public:
  RingChannel(const PeerTable& peers, const Regions& regions);

  size_t payload_bytes(size_t bytes) const override;
  size_t eager_bytes() const override {
    return std::min(kEagerFrames * segment_.block_bytes(), kMostEagerBytes);
  }

  FrameView claim(int peer, size_t payload_bytes) override;
  void fill(std::byte* payload, const Slice& slice) override;
  void send(int peer) override;
  FrameView peek(int peer) override;
  FrameView peek_soon(int peer) override;
  void release(int peer) override;
  uint32_t released(int peer) override { return links_[peer].out->released.load(); }
  void notify(int peer) override { segment_.rank_state(peer).frame_event.notify_all(); }

  bool wait(const std::function<bool()>& progress, const WaitContext& ctx) override;
  void wake() override;
  Presence presence(int peer) override;
  bool has_left(int peer) override {
    return peers_.failed() || segment_.rank_state(peer).closed.load();
  }
  uint64_t abandoned(int peer) override;

  // Short enough for other transfers to get their turn, and for a failed sender to wait for.
  size_t fetch_bytes() const override { return 1 << 20; }
  bool expose(int peer, Span span, RemoteAddress& address) override;
  Fetched fetch(const Slice& dst, int peer, RemoteAddress address) override;
  void revoke() noexcept override;

 private:
  static constexpr size_t kEagerFrames = 4;
  static constexpr size_t kMostEagerBytes = 128 << 10;  // beyond it, a round trip hardly shows
  // A rank returns the blocks beyond these, so its peer always has some to send with.
  static constexpr uint32_t kKeptBlocks = Ring::kBlocks + 2;

  struct Link {
    Ring* out;
    Ring* in;
    uint32_t sent = 0;
    uint32_t released = 0;  // of those, when we last looked
    uint32_t received = 0;
    uint32_t block_count = 0;
    uint32_t warm = 0;  // a bit for each block that we, and not the peer, have read last
    std::array<uint8_t, size_t{2} * Ring::kBlocks> blocks{};  // that we hold, the warmest last
  };

  static void collect_blocks(Link& link);
  FrameView view_of(Ring::Slot& slot, int peer, size_t payload_bytes) const;

  const PeerTable& peers_;
  const Regions& regions_;
  const Segment segment_;
  const int rank_;
  std::vector<Link> links_;
  BufferWriter writer_;
  bool claimed_warm_ = false;  // the block of the frame that is being filled
  SpinWait spin_wait_;
  std::atomic<bool> woken_{false};
  bool idle_ = false;  // nothing has happened since the last wait, so the next one does not spin
  bool exposed_ = false;
};

}  // namespace goc10d::local
