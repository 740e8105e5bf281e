// The ranks of one communicator, joined by Unix sockets: they may be threads or processes.
#pragma once

#include <nccl.h>

#include <atomic>
#include <string>
#include <vector>

namespace doubles {

struct Failure {
  ncclResult_t result;
  std::string detail;
};

// Bytes for each rank, or from each.
using Messages = std::vector<std::string>;

// Its methods throw Failure, also as soon as `aborted` is set.
class Network {
 public:
  Network(int rank, int size, const std::atomic<bool>& aborted)
      : rank_(rank), sockets_(size, -1), aborted_(aborted) {}
  ~Network() { close(); }

  void connect(const std::string& id);
  void close();

  // Sends `out` while it fills `in`, whose lengths say how much to expect.
  void exchange(const Messages& out, Messages& in) const;

  [[noreturn]] void stall() const;

 private:
  void pause() const;

  int rank_;
  int listener_ = -1;
  std::vector<int> sockets_;
  const std::atomic<bool>& aborted_;
};

}  // namespace doubles
