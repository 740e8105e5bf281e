// Ranks work on each other's tensors, with no buffer between them: on any tensors if they have one
// address space, and otherwise on those in a Region.
//
// One wait to learn where the tensors are, and one to know that everybody has let go of them.
// A rank that reduces in place does one shard for all, so it reads and writes the tensor's bytes
// once; in the other kinds it fetches its own dst.
#include "local/algorithms.h"

namespace goc10d::local {
namespace {

// Marks a rank as touching its peers' tensors. It raises its mark and then looks for a failure,
// while a failing rank reports and then looks for marks, so one of the two always sees the other.
class PeerAccessGuard {
 public:
  explicit PeerAccessGuard(const PeerTable& peers)
      : mark_(peers.segment().rank_state(peers.rank()).accessing_peers) {
    mark_.store(true);
    if (!peers.failed()) return;
    mark_.store(false);
    peers.throw_if_failed();
  }
  PeerAccessGuard(const PeerAccessGuard&) = delete;
  PeerAccessGuard& operator=(const PeerAccessGuard&) = delete;
  ~PeerAccessGuard() { mark_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& mark_;
};

// Reports the exception being handled, which lets no new access begin, and waits for those under
// way. Accesses wait for no rank, so that takes one step, unless a process is stopped in an access:
// it returns false if one is still there after `most`.
bool end_peer_access(PeerTable& peers, const WaitContext& ctx, Clock::duration most) {
  peers.report(ctx.explain(current_error()));
  int next = 0;
  return poll_for(most, [&] {
    for (; next < peers.size(); next++) {
      if (peers.segment().rank_state(next).accessing_peers && peers.host().alive(next))
        return false;
    }
    return true;
  });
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

const Step& step_of(const FlagBarrier& barrier, int peer) {
  return *barrier.read_inline<Address>(peer).step;
}

// Does this rank's work in host memory, given each rank's src.
template <class SrcOf>
void access_host(Workspace& workspace, const Step& step, SrcOf src_of) {
  int rank = workspace.barrier.rank();
  int size = workspace.barrier.size();
  if (!reduces(step.kind) || !in_place(step.kind)) {
    auto from = [&](int peer) { return src_of(peer)[rank].data; };
    if (step.takes(rank)) workspace.take(step, 0, step.longest, from);
    return;
  }
  size_t bytes = shard_bytes(step.longest, size);
  Span shard;
  size_t dst_len = 0;
  for (int peer = 0; peer < size; peer++) {
    shard = src_of(peer)[peer].cut(rank * bytes, bytes);
    workspace.srcs[peer] = shard.data;
    if (step.takes(peer)) workspace.dsts[dst_len++] = shard.data;
  }
  workspace.reduce(step, shard.bytes, dst_len);
}

bool any_on_device(const FlagBarrier& barrier) {
  for (int peer = 0; peer < barrier.size(); peer++) {
    if (!barrier.read_inline<Address>(peer).on_host) return true;
  }
  return false;
}

void access_devices(Workspace& workspace, const Step& step) {
  const FlagBarrier& barrier = workspace.barrier;
  int rank = barrier.rank();
  bool in_shards = reduces(step.kind) && in_place(step.kind);
  size_t bytes = in_shards ? shard_bytes(step.longest, barrier.size()) : step.longest;
  for (int peer = 0; peer < barrier.size(); peer++) {
    workspace.spans[peer] =
        step_of(barrier, peer).src[rank].cut(in_shards ? rank * bytes : 0, bytes);
  }
  if (in_shards) {
    workspace.reduce_spans_in_place(step);
  } else if (step.takes(rank)) {
    workspace.take_spans(step, 0, bytes);
  }
}

// Where a rank's src lies in a region.
struct RegionOffset {
  uint64_t region = 0;
  size_t offset = 0;
  size_t stride = 0;  // between its parts
};

// A rank that gives nothing shows its dst instead: that proves that it still maps the region.
std::shared_ptr<Region> locate(const Regions& regions, const Step& step, int rank, int size,
                               RegionOffset& where) {
  const Parts& parts = step.gives(rank) ? step.src : step.dst;
  if (!regular(parts, step)) return nullptr;
  std::shared_ptr<Region> region =
      regions.find([&](const Region& r) { return r.holds(parts[0]) && r.holds(parts[size - 1]); });
  if (region) {
    where = {region->id(), static_cast<size_t>(parts[0].data - region->own()), parts.stride()};
  }
  return region;
}

}  // namespace

void run_directly(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  barrier.write_inline(Address{&step, step.src[0].data, step.src.stride(), regular(step.src, step),
                               step.device.host()});
  try {
    barrier.arrive_and_wait(step, ctx);
    if (PeerAccessGuard guard(barrier.peers()); any_on_device(barrier)) {
      access_devices(workspace, step);
    } else {
      access_host(workspace, step, [&](int peer) {
        auto theirs = barrier.read_inline<Address>(peer);
        return theirs.regular ? Parts({theirs.src, step.longest}, theirs.stride) : theirs.step->src;
      });
    }
    barrier.arrive_and_wait(step, ctx);
  } catch (...) {
    end_peer_access(barrier.peers(), ctx, Clock::duration::max());
    throw;
  }
}

bool run_in_region(Workspace& workspace, const Regions& regions, const Step& step,
                   const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  RegionOffset ours;
  std::shared_ptr<Region> region = locate(regions, step, barrier.rank(), barrier.size(), ours);
  barrier.write_inline(ours);
  try {
    barrier.arrive_and_wait(step, ctx);
    for (int peer = 0; peer < barrier.size(); peer++) {
      if (!region || barrier.read_inline<RegionOffset>(peer).region != ours.region) return false;
    }
    {
      PeerAccessGuard guard(barrier.peers());
      access_host(workspace, step, [&](int peer) {
        auto theirs = barrier.read_inline<RegionOffset>(peer);
        return Parts({region->part(peer) + theirs.offset, step.longest}, theirs.stride);
      });
    }
    barrier.arrive_and_wait(step, ctx);
    return true;
  } catch (...) {
    // Peers only read in the other kinds, and a stopped one's result is void by now.
    bool written = reduces(step.kind) && in_place(step.kind);
    if (region && !end_peer_access(barrier.peers(), ctx, timeouts::kPeerAccess) && written) {
      Region::cut_off(step.dst[0]);
    }
    throw;
  }
}

}  // namespace goc10d::local
