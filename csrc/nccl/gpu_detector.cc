#include "nccl/gpu_detector.h"

#include <algorithm>
#include <numeric>

#include "core/text.h"

namespace goc10d::nccl {

GpuDetector::GpuDetector(ProcessGroup& host, const Membership& membership)
    : host_(host),
      words_(*host.published_word()),
      rank_(membership.rank),
      size_(membership.size),
      compare_calls_(membership.compare_calls) {}

bool GpuDetector::all_on_gpus(Kind kind, const WaitContext& ctx) {
  peers_may_leave_ = !compare_calls_ || rooted(kind);
  uint64_t on_gpu = kWordsPerCall * ++calls_ + 1;
  if (rank_ != 0) {
    words_.publish(on_gpu);
    return all_publish(on_gpu, {0}, ctx);
  }
  std::vector<int> peers(size_ - 1);
  std::iota(peers.begin(), peers.end(), 1);
  bool all = all_publish(on_gpu, peers, ctx);
  words_.publish(all ? on_gpu : on_gpu - 1);
  return all;
}

// A peer that has published `on_gpu` stays in this call until all have entered it. So any other
// word from this call on means that the host serves it.
bool GpuDetector::all_publish(uint64_t on_gpu, std::vector<int> peers, const WaitContext& ctx) {
  bool elsewhere = false;
  auto has_arrived = [&](int peer) {
    uint64_t word = words_.fetch(peer);
    bool arrived = word >= on_gpu - 1;
    elsewhere |= arrived && word != on_gpu;
    return arrived;
  };
  auto settled = [&] {
    peers.erase(std::remove_if(peers.begin(), peers.end(), has_arrived), peers.end());
    if (!peers.empty()) ctx.set_awaited(peers[0]);
    return elsewhere || peers.empty();
  };
  wait_until(ctx, settled, [&](Code why) {
    elsewhere = has_lost_a_peer();
    if (why != Code::kOk) throw Error(why, text("waiting for rank ", peers[0]), peers[0]);
  });
  return !elsewhere;
}

// In a call with a root, and in any without the call check, a peer may have done its part on the
// host and left in good order.
bool GpuDetector::has_lost_a_peer() try {
  for (int peer = 0; peer < size_; peer++) {
    if (peer != rank_) host_.check_present(peer);
  }
  return false;
} catch (const Error&) {
  if (!peers_may_leave_) throw;
  return true;
}

}  // namespace goc10d::nccl
