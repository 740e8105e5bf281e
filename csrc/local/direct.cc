// Ranks of one address space work on each other's tensors, with no buffer between them.
//
// One wait to learn where the tensors are, and one to know that everybody has let go of them.
// A rank that reduces in place does one share for all, so it reads and writes the tensor's bytes
// once; in the other kinds it fetches its own dst.
#include <thread>

#include "local/algorithms.h"

namespace goc10d::local {
namespace {

// Marks a rank as touching its peers' tensors. It raises its mark and then looks for a failure,
// while a failing rank reports and then looks for marks, so one of the two always sees the other.
class Visit {
 public:
  explicit Visit(const Roster& roster) : mark_(roster.segment().seat(roster.rank()).visiting) {
    mark_.store(true);
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { mark_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& mark_;
};

// Visitors wait for no rank, so this takes no longer than one step.
void wait_for_visitors(const Roster& roster) {
  for (int peer = 0; peer < roster.size(); peer++) {
    while (roster.segment().seat(peer).visiting.load()) std::this_thread::yield();
  }
}

struct Address {
  const Step* step;
};

const Step& step_of(const Lockstep& lockstep, int peer) {
  Address address{};
  std::memcpy(&address, lockstep.note_in(peer), sizeof address);
  return *address.step;
}

void reduce_share_for_all(Workbench& bench, const Step& step) {
  const Lockstep& lockstep = bench.lockstep;
  size_t bytes = share_bytes(step.longest, lockstep.size());
  Span share;
  size_t dst_len = 0;
  for (int peer = 0; peer < lockstep.size(); peer++) {
    share = step_of(lockstep, peer).dst[peer].cut(lockstep.rank() * bytes, bytes);
    bench.srcs[peer] = share.data;
    if (step.takes(peer)) bench.dsts[dst_len++] = share.data;
  }
  bench.reduce(step, share.bytes, dst_len);
}

bool any_on_device(const Lockstep& lockstep) {
  for (int peer = 0; peer < lockstep.size(); peer++) {
    if (!step_of(lockstep, peer).device.host()) return true;
  }
  return false;
}

void visit_devices(Workbench& bench, const Step& step) {
  const Lockstep& lockstep = bench.lockstep;
  int rank = lockstep.rank();
  bool in_shares = reduces(step.kind) && in_place(step.kind);
  size_t bytes = in_shares ? share_bytes(step.longest, lockstep.size()) : step.longest;
  for (int peer = 0; peer < lockstep.size(); peer++) {
    bench.spans[peer] = step_of(lockstep, peer).src[rank].cut(in_shares ? rank * bytes : 0, bytes);
  }
  if (in_shares) {
    bench.reduce_spans_in_place(step);
  } else if (step.takes(rank)) {
    bench.take_spans(step, 0, bytes);
  }
}

void visit_peers(Workbench& bench, const Step& step) {
  const Lockstep& lockstep = bench.lockstep;
  int rank = lockstep.rank();
  Visit visit(lockstep.roster());
  lockstep.roster().throw_if_failed();
  if (any_on_device(lockstep)) {
    visit_devices(bench, step);
  } else if (reduces(step.kind) && in_place(step.kind)) {
    reduce_share_for_all(bench, step);
  } else if (step.takes(rank)) {
    bench.take(step, 0, step.longest,
               [&](int peer) { return step_of(lockstep, peer).src[rank].data; });
  }
}

}  // namespace

void run_directly(Workbench& bench, const Step& step, const Watch& watch) {
  Lockstep& lockstep = bench.lockstep;
  Address address{&step};
  std::memcpy(lockstep.note_out(), &address, sizeof address);
  try {
    lockstep.meet(step, watch);
    visit_peers(bench, step);
    lockstep.meet(step, watch);
  } catch (...) {
    lockstep.roster().report(current_error());
    wait_for_visitors(lockstep.roster());
    throw;
  }
}

}  // namespace goc10d::local
