// The wait-for graph of a group, from which a deadline learns the rank at fault.
//
// The rank that a call waited for is often only waiting itself. So each rank publishes whom it
// waits for, and a rank whose deadline has passed follows those edges to their end.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "core/errors.h"

namespace goc10d {

// One rank's edges. Zeros mean that it waits for nobody, so it may lie in fresh shared memory.
struct WaitNode {
  using Edge = std::atomic<int32_t>;  // the awaited rank plus one

  // A collective counts first, because a receive may be posted long before anyone needs it.
  int awaited() const {
    int32_t in_collective = collective;
    return (in_collective != 0 ? in_collective : transfer.load()) - 1;
  }

  Edge collective;
  Edge transfer;
  std::atomic<uint32_t> heartbeat;  // rises at each tick of a wait
};

class WaitGraph {
 public:
  static constexpr int kSilent = -2;

  virtual WaitNode& own_node() = 0;

  // For a deadline that this rank met in waiting for a peer, returns one that names the rank at
  // fault, or the failure of a peer that got there first. Any other error is returned as it is.
  // The peers are asked only once, and any thread may call it.
  Error explain(const Error& error);
  // The same for a deadline of `rank`, this one, that the group outlives. It asks the peers anew
  // each time, and throws the failure of any.
  Error explain_anew(const Error& deadline, int rank);

 protected:
  ~WaitGraph() = default;

  // Returns whom each rank waits for: kNoRank for nobody, and kSilent if a rank that should answer
  // does not within timeouts::kRootCause. Throws the failure of a peer, if there is one by then.
  // Several threads may probe at once.
  // A graph may leave out, as waiting for nobody, ranks that the chain from `first` does not reach.
  virtual std::vector<int> probe(int first) = 0;
  // Follows probe, whose answers may tell better than the wait could whom it was for.
  virtual Error restate(const Error& deadline) { return deadline; }

 private:
  std::mutex mutex_;
  std::optional<Error> explained_;
};

}  // namespace goc10d
