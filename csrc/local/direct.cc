// Ranks work on each other's tensors, with no buffer between them: on any tensors if they have one
// address space, and otherwise on those in a Region.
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
    if (!roster.failed()) return;
    mark_.store(false);
    roster.throw_if_failed();
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { mark_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& mark_;
};

// Reports the exception being handled, which lets no new visit begin, and waits for those under
// way. Visitors wait for no rank, so that takes one step, unless a process is stopped in a visit:
// it returns false if one is still there after `most`.
bool turn_visitors_away(Roster& roster, Clock::duration most) {
  roster.report(current_error());
  Clock::time_point since = Clock::now();
  for (int peer = 0; peer < roster.size(); peer++) {
    while (roster.segment().seat(peer).visiting.load() && roster.host().alive(peer)) {
      if (Clock::now() - since > most) return false;
      std::this_thread::yield();
    }
  }
  return true;
}

// Whether the parts are equally long and equally far apart.
bool regular(const Parts& parts, const Step& step) {
  return !parts.listed() && step.signature.form != Form::kList;
}

// Where a rank's step is. Regular parts are spelled out beside it, which spares the
// peers the cache misses of reading the step.
struct Address {
  const Step* step;
  std::byte* src;
  size_t stride;
  bool regular;
  bool on_host;
};

const Step& step_of(const Lockstep& lockstep, int peer) {
  return *lockstep.read_note<Address>(peer).step;
}

// Does this rank's work in host memory, given each rank's src.
template <class SrcOf>
void visit_host(Workbench& bench, const Step& step, SrcOf src_of) {
  int rank = bench.lockstep.rank();
  int size = bench.lockstep.size();
  if (!reduces(step.kind) || !in_place(step.kind)) {
    auto from = [&](int peer) { return src_of(peer)[rank].data; };
    if (step.takes(rank)) bench.take(step, 0, step.longest, from);
    return;
  }
  size_t bytes = share_bytes(step.longest, size);
  Span share;
  size_t dst_len = 0;
  for (int peer = 0; peer < size; peer++) {
    share = src_of(peer)[peer].cut(rank * bytes, bytes);
    bench.srcs[peer] = share.data;
    if (step.takes(peer)) bench.dsts[dst_len++] = share.data;
  }
  bench.reduce(step, share.bytes, dst_len);
}

bool any_on_device(const Lockstep& lockstep) {
  for (int peer = 0; peer < lockstep.size(); peer++) {
    if (!lockstep.read_note<Address>(peer).on_host) return true;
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

// Where a rank's src lies in a region.
struct Whereabouts {
  uint64_t region = 0;
  size_t offset = 0;
  size_t stride = 0;  // between its parts
};

// A rank that gives nothing shows its dst instead: that proves that it still maps the region.
std::shared_ptr<Region> locate(const Regions& regions, const Step& step, int rank, int size,
                               Whereabouts& where) {
  const Parts& parts = step.gives(rank) ? step.src : step.dst;
  if (!regular(parts, step)) return nullptr;
  for (const std::weak_ptr<Region>& each : regions) {
    std::shared_ptr<Region> region = each.lock();
    if (!region || !region->holds(parts[0]) || !region->holds(parts[size - 1])) continue;
    where = {region->id(), static_cast<size_t>(parts[0].data - region->own()), parts.stride()};
    return region;
  }
  return nullptr;
}

}  // namespace

void run_directly(Workbench& bench, const Step& step, const Watch& watch) {
  Lockstep& lockstep = bench.lockstep;
  lockstep.write_note(Address{&step, step.src[0].data, step.src.stride(), regular(step.src, step),
                              step.device.host()});
  try {
    lockstep.meet(step, watch);
    if (Visit visit(lockstep.roster()); any_on_device(lockstep)) {
      visit_devices(bench, step);
    } else {
      visit_host(bench, step, [&](int peer) {
        auto theirs = lockstep.read_note<Address>(peer);
        return theirs.regular ? Parts({theirs.src, step.longest}, theirs.stride) : theirs.step->src;
      });
    }
    lockstep.meet(step, watch);
  } catch (...) {
    turn_visitors_away(lockstep.roster(), Clock::duration::max());
    throw;
  }
}

bool run_in_region(Workbench& bench, const Regions& regions, const Step& step, const Watch& watch) {
  constexpr std::chrono::milliseconds kLongestVisit{100};
  Lockstep& lockstep = bench.lockstep;
  Whereabouts ours;
  std::shared_ptr<Region> region = locate(regions, step, lockstep.rank(), lockstep.size(), ours);
  lockstep.write_note(ours);
  try {
    lockstep.meet(step, watch);
    for (int peer = 0; peer < lockstep.size(); peer++) {
      if (!region || lockstep.read_note<Whereabouts>(peer).region != ours.region) return false;
    }
    {
      Visit visit(lockstep.roster());
      visit_host(bench, step, [&](int peer) {
        auto theirs = lockstep.read_note<Whereabouts>(peer);
        return Parts({region->part(peer) + theirs.offset, step.longest}, theirs.stride);
      });
    }
    lockstep.meet(step, watch);
    return true;
  } catch (...) {
    // Peers only read in the other kinds, and a stopped one's result is void by now.
    bool written = reduces(step.kind) && in_place(step.kind);
    if (region && !turn_visitors_away(lockstep.roster(), kLongestVisit) && written) {
      Region::cut_off(step.dst[0]);
    }
    throw;
  }
}

}  // namespace goc10d::local
