#include "nccl/launch_order.h"

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <random>
#include <set>

#include "core/os.h"

namespace goc10d::nccl {

namespace {

// With one GPU, a free waits only for kernels that are earlier in the order than any that it
// blocks.
std::atomic<bool> has_several_gpus{false};

// The proposal of a rank that is blocked, which beats all others.
constexpr Timestamp kBlocked{UINT64_MAX, 0};

}  // namespace

struct LaunchTurn::Order {
  static Order& of(Device device) {
    static std::mutex mutex;
    static auto& orders = *new std::map<int, Order>();  // never destroyed: threads may outlive main
    std::lock_guard lock(mutex);
    Order& order = orders[device.index];
    has_several_gpus = orders.size() > 1;
    return order;
  }

  static uint64_t new_name() {
    std::random_device random;
    return std::uniform_int_distribution<uint64_t>()(random);
  }

  bool is_first(Timestamp timestamp) const { return !(*launches.begin() < timestamp); }

  const uint64_t name = new_name();
  std::mutex mutex;
  std::condition_variable changed;
  uint64_t time = 0;
  std::set<Timestamp> launches;  // proposed or agreed; an agreed one is never below its proposal
};

LaunchTurn::LaunchTurn(Device device) : order_(Order::of(device)) {}

// A proposal holds up the GPU's later launches, which a late peer may be waiting for. So none is
// made until all ranks are here, and from then on they call nothing that waits for a GPU. A late
// peer may be waiting for a free as well, so those are held back no earlier.
bool LaunchTurn::agree(const AllReduceMax& all_reduce_max) {
  all_reduce_max({});
  if (has_several_gpus && !pending_) pending_.emplace();
  if (!unblocked()) {
    all_reduce_max(kBlocked);
    return false;
  }
  std::unique_lock lock(order_.mutex);
  Timestamp proposal{++order_.time, order_.name};
  order_.launches.insert(proposal);
  timestamp_ = proposal;
  lock.unlock();

  Timestamp agreed = all_reduce_max(proposal);
  if (agreed.time == kBlocked.time) {
    release();
    return false;
  }
  lock.lock();
  auto node = order_.launches.extract(proposal);
  timestamp_ = node.value() = agreed;
  order_.launches.insert(std::move(node));
  order_.time = std::max(order_.time, agreed.time);
  order_.changed.notify_all();
  return true;
}

bool LaunchTurn::unblocked() const { return !pending_ || !device::SynchronizingCall::any(); }

bool LaunchTurn::has_come() const {
  std::lock_guard lock(order_.mutex);
  return order_.is_first(timestamp_.value());
}

void LaunchTurn::pause() const {
  std::unique_lock lock(order_.mutex);
  order_.changed.wait_for(lock, timeouts::kTick,
                          [&] { return order_.is_first(timestamp_.value()); });
}

void LaunchTurn::release() noexcept {
  if (!timestamp_) return;
  std::lock_guard lock(order_.mutex);
  order_.launches.erase(*timestamp_);
  timestamp_.reset();
  order_.changed.notify_all();
}

bool has_implicit_order() {
  static const bool implicit = variable("NCCL_LAUNCH_ORDER_IMPLICIT") == "1";
  return implicit;
}

}  // namespace goc10d::nccl
