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

  // MPI is not finalised while a Reference exists.
  using Reference = std::shared_ptr<void>;

  // Initialises MPI unless the program has.
  Reference start(const Membership& membership);

  // Makes a communicator of the given ranks of MPI_COMM_WORLD, which alone call. Concurrent calls
  // need different tags.
  std::unique_ptr<Channel> open(const std::vector<int>& world_ranks, int tag,
                                const Membership& membership);
  // Takes back a channel whose goodbyes have been sent.
  void close(std::unique_ptr<Channel> channel);

  void finalize(Clock::duration timeout);

 private:
  // An MPI_Comm_create_group that its caller has stopped waiting for.
  struct Abandoned {
    std::future<Handle> comm;
    int rank;
    int size;
  };

  Runtime() = default;

  void own_mpi();
  bool sweep();

  std::mutex mutex_;
  Reference references_ = std::make_shared<char>();
  std::list<Abandoned> abandoned_;
  std::list<std::unique_ptr<Channel>> closing_;

  // Set once we have begun to initialise MPI.
  std::shared_future<void> started_;
  std::promise<void> end_;
  std::future<void> ended_;
  bool ending_ = false;
};

}  // namespace goc10d::mpi
