// The life of MPI in this process: it starts once, serves any number of groups, and ends once.
#pragma once

#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "core/process_group.h"
#include "mpi/channel.h"

namespace goc10d::mpi {

class Runtime {
 public:
  static Runtime& instance();

  // Initialises MPI unless the program has, and returns this process's rank in MPI_COMM_WORLD.
  int start(const Membership& membership);

  // Makes a communicator of the given ranks of MPI_COMM_WORLD, which alone call. Concurrent calls
  // need different tags.
  std::unique_ptr<Channel> open(const std::vector<int>& world_ranks, int tag,
                                const WaitContext& ctx);
  // Takes back a channel whose goodbyes have been sent.
  void close(std::unique_ptr<Channel> channel);

  void finalize(Clock::duration timeout);

 private:
  Runtime() = default;

  void own_mpi();
  bool sweep();

  std::mutex mutex_;
  int open_ = 0;
  std::list<std::unique_ptr<Channel>> closing_;

  // Set once we have begun to initialise MPI.
  std::shared_future<void> started_;
  std::promise<void> end_;
  std::future<void> ended_;
  bool ending_ = false;
};

}  // namespace goc10d::mpi
