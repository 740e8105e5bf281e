// Sends and receives through NCCL.
//
// A launched send occupies its stream until the receiver has launched too, so each direction
// between two ranks is a lane with a communicator and a thread of its own, and holds up no other.
// Both ends first describe their tensors over the host. That catches a mismatch, which NCCL would
// turn into a hang, and keeps kernels off the GPU while a transfer waits for its match.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "core/process_group.h"
#include "nccl/communicator.h"

namespace goc10d::nccl {

// Blocking transfers over the host for many threads, which take turns at its await.
class Mail {
 public:
  explicit Mail(ProcessGroup& host) : host_(host) {}

  void transfer(bool sending, int peer, int64_t tag, const Tensor& tensor, const Watch& watch);

 private:
  ProcessGroup& host_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<uint64_t> completed_;
  uint64_t last_id_ = 0;
  bool awaiting_ = false;
  FirstError failure_;
};

// Implements ProcessGroup::post, await and drop_transfers.
class Transfers {
 public:
  Transfers(Home& home, int rank, Clock::duration timeout);
  ~Transfers();

  void post(const Transfer& transfer);
  Completion await(const Watch& watch);

  // Makes all transfers fail, and returns at once.
  void abort(const Error& cause);
  // Returns once every lane has stopped.
  void drop() noexcept;

 private:
  class Lane;

  void serve(Lane& lane);

  Home& home_;
  int rank_;
  Mail mail_;
  FirstError failure_;
  Watch watch_;  // of the lanes

  std::mutex mutex_;
  std::condition_variable completion_or_failure_;
  std::deque<Completion> completed_;
  size_t unreported_ = 0;
  std::map<std::pair<int, bool>, std::unique_ptr<Lane>> lanes_;  // by peer, and whether sending
};

}  // namespace goc10d::nccl
