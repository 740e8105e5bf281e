// Finds the first call in which every rank has its tensors on a GPU, at no cost to a rank that has
// them elsewhere.
//
// Such a rank only publishes how many calls it has begun, and goes straight into the host's
// collective. A rank on a GPU publishes that too, and waits for rank 0, which fetches every word
// and publishes the outcome as its own.
#pragma once

#include <cstdint>
#include <vector>

#include "core/process_group.h"

namespace goc10d::nccl {

class GpuDetector {
 public:
  GpuDetector(ProcessGroup& host, const Membership& membership);

  // Without the call check a peer may be inside a collective of MPI's, where it answers nothing.
  bool works() const { return compare_calls_ || words_.is_passive(); }

  // Every rank calls one of these for each call, barriers included.
  void pass() { words_.publish(kWordsPerCall * ++calls_); }
  bool all_on_gpus(Kind kind, const WaitContext& ctx);

 private:
  static constexpr uint64_t kWordsPerCall = 2;  // the second says "on a GPU"

  bool all_publish(uint64_t on_gpu, std::vector<int> peers, const WaitContext& ctx);
  bool has_lost_a_peer();

  ProcessGroup& host_;
  PublishedWord& words_;
  int rank_;
  int size_;
  bool compare_calls_;
  bool peers_may_leave_ = false;  // in the current call
  uint64_t calls_ = 0;            // not the sequence number, which a call that is refused takes too
};

}  // namespace goc10d::nccl
