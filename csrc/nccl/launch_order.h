// Gives the launches on each GPU an order that all ranks share, without which NCCL may deadlock.
//
// The order of the calls will not do: groups and transfers progress independently, and two stages
// of a pipeline each send before they receive. So the ranks of a launch agree on its place by
// Skeen's algorithm for atomic multicast. Each proposes a timestamp from its GPU's logical clock,
// and the highest holds. A launch goes ahead once no other on its GPU can end up with a lower one.
//
// In a process with several GPUs, freeing memory may block a launch too. So no rank launches until
// every rank's process holds back its frees, and has none under way (cuda_launch_lock.h).
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <tuple>

#include "core/wait.h"
#include "device/device.h"
#include "device/drivers/cuda_launch_lock.h"

namespace goc10d::nccl {

struct Timestamp {
  uint64_t time;
  uint64_t clock;  // names the clock that gave it, which settles ties

  bool operator<(const Timestamp& other) const {
    return std::tie(time, clock) < std::tie(other.time, other.clock);
  }
};

// A round among the ranks of a launch, which returns the highest of their timestamps.
using AllReduceMax = std::function<Timestamp(Timestamp)>;

// A launch's place in the order of its GPU. It holds up the later ones until it is released.
class LaunchTurn {
 public:
  explicit LaunchTurn(Device device);
  LaunchTurn(const LaunchTurn&) = delete;
  LaunchTurn& operator=(const LaunchTurn&) = delete;
  ~LaunchTurn() { release(); }

  // All ranks of the launch call it. It fails, on all, if one of them is not `unblocked`. They then
  // wait until they are, and call it again.
  bool agree(const AllReduceMax& all_reduce_max);
  // Whether no call of this process that began before `agree` may still block the launch.
  bool unblocked() const;
  // Whether all earlier launches have released theirs.
  bool has_come() const;
  // Sleeps until that may have changed, for at most a tick.
  void pause() const;
  // Lets this process free memory again, once the kernel is on its stream.
  void launched() noexcept { pending_.reset(); }
  // Lets the later launches go ahead.
  void release() noexcept;

 private:
  struct Order;

  Order& order_;
  std::optional<Timestamp> timestamp_;
  std::optional<device::PendingLaunch> pending_;
};

// Whether NCCL keeps kernels in the order of their launches, and lets them overlap where it can.
// Otherwise its documented rule is that one finishes before the next is launched.
bool has_implicit_order();

}  // namespace goc10d::nccl
