#include "local/peer_table.h"

#include <utility>

namespace goc10d::local {

PeerTable::PeerTable(std::unique_ptr<Host> host, int rank, int size)
    : host_(std::move(host)), rank_(rank), size_(size), segment_(size, host_->memory()) {
  segment_.rank_state(rank).cores = platform::usable_cores();
  segment_.rank_state(rank).quota = platform::cpu_quota();
}

PeerTable::~PeerTable() {
  mark_closed();
  wake_all();
}

void PeerTable::count_cores() {
  platform::CoreSet cores;
  platform::CpuQuota quota = segment_.rank_state(rank_).quota;
  int sharing_quota = 0;
  for (int peer = 0; peer < size_; peer++) {
    cores |= segment_.rank_state(peer).cores;
    if (segment_.rank_state(peer).quota.cgroup == quota.cgroup) sharing_quota++;
  }
  if (cores.count() < static_cast<size_t>(size_) + host_->competitors()) return;
  contention_ =
      quota.cores > 0 && quota.cores < sharing_quota ? Contention::kQuota : Contention::kNone;
}

// Linux tends to wake a sleeper on its waker's core, and may take long to part them again.
// Meanwhile the two spin in vain alternately, which is how the higher rank can tell. It moves to a
// core on which no peer has stalled, since there may be only one that is free.
void PeerTable::avoid_shared_core() const {
  if (contention_ == Contention::kCores) return;
  int core = platform::current_core();
  if (core < 0) return;
  Clock::time_point now = Clock::now();
  RankState& ours = segment_.rank_state(rank_);
  ours.stalled_core.store(core, std::memory_order_relaxed);
  ours.stalled_at.store(now, std::memory_order_relaxed);

  bool shared = false;
  for (int peer = 0; peer < rank_ && !shared; peer++) {
    const RankState& theirs = segment_.rank_state(peer);
    shared = theirs.stalled_core.load(std::memory_order_relaxed) == core &&
             now - theirs.stalled_at.load(std::memory_order_relaxed) < SpinWait::kYieldFor;
  }
  if (!shared) return;
  platform::CoreSet taken;
  for (int peer = 0; peer < size_; peer++) {
    const RankState& theirs = segment_.rank_state(peer);
    bool has_stalled = theirs.stalled_at.load(std::memory_order_relaxed) != Clock::time_point();
    int their_core = theirs.stalled_core.load(std::memory_order_relaxed);
    if (has_stalled && their_core >= 0) taken.set(their_core);
  }
  platform::leave_cores(taken);
  ours.stalled_core.store(platform::current_core(), std::memory_order_relaxed);
}

Presence PeerTable::presence(int peer) const {
  // A rank that leaves in order marks its RankState first, so ask in the opposite order.
  bool alive = host_->alive(peer);
  if (segment_.rank_state(peer).closed.load()) return Presence::kClosed;
  return alive ? Presence::kPresent : Presence::kDead;
}

void PeerTable::check_present(int peer) const {
  Presence where = presence(peer);
  if (where == Presence::kPresent && !segment_.rank_state(peer).gave_up.load()) return;
  throw_if_failed();
  throw lost(label(peer), where);
}

void PeerTable::report(const Error& cause) {
  std::lock_guard lock(report_mutex_);
  if (!failed()) {
    segment_.rank_state(rank_).report = Report::of(cause);
    int32_t nobody = 0;
    segment_.header().first_to_fail.compare_exchange_strong(nobody, rank_ + 1);
  }
  segment_.rank_state(rank_).gave_up.store(true);
  wake_all();
}

// A stopped rank leaves its edges as they were, so an edge counts only once its rank's heartbeat
// has risen.
std::vector<int> PeerTable::probe(int /*first*/) {
  std::vector<uint32_t> before(size_);
  for (int peer = 0; peer < size_; peer++) before[peer] = segment_.rank_state(peer).waits.heartbeat;
  std::vector<int> awaited(size_);
  poll_for(timeouts::kRootCause, [&] {
    own_node().heartbeat++;
    for (int peer = 0; peer < size_; peer++) {
      const WaitNode& node = segment_.rank_state(peer).waits;
      int edge = node.awaited();
      awaited[peer] = edge == kNoRank || node.heartbeat != before[peer] ? edge : kSilent;
    }
    return failed() || std::count(awaited.begin(), awaited.end(), kSilent) == 0;
  });
  throw_if_failed();
  return awaited;
}

Error PeerTable::first_failure() const {
  int origin = segment_.header().first_to_fail.load() - 1;
  Error cause = segment_.rank_state(origin).report.error();
  return origin == rank_ ? cause : relayed(cause, label(origin), label(rank_));
}

void PeerTable::wake_all() const {
  segment_.header().barrier_event.notify_all();
  for (int peer = 0; peer < size_; peer++) segment_.rank_state(peer).frame_event.notify_all();
}

}  // namespace goc10d::local
