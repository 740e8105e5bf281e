// Each rank copies out what it gives, waits for the others, and takes what it needs.
//
// One wait per chunk. A rank writes its src once and reads each part of its dst once, which is the
// least possible through a shared buffer, except when it reduces in place: then it reads P - 1
// copies of the whole tensor, which pays only for a short tensor.
#include "local/algorithms.h"

namespace goc10d::local {
namespace {

// Calls give(at), waits for the others, and takes from(peer), for each chunk of a step with no
// root.
template <class Give, class From>
void exchange(Workspace& workspace, const Step& step, const WaitContext& ctx, size_t chunk,
              Give give, From from) {
  for (size_t at = 0; at < step.longest; at += chunk) {
    give(at);
    workspace.barrier.arrive_and_wait(step, ctx);
    workspace.barrier.swap_buffers();
    workspace.take(step, at, chunk, from);
  }
}

// What Workspace::take would do in host memory, spelled out because here every instruction shows.
template <class From>
void take_inline(Workspace& workspace, const Step& step, From from) {
  int rank = workspace.barrier.rank();
  for (int peer = 0; peer < workspace.barrier.size(); peer++) {
    const std::byte* src = peer == rank ? step.src[rank].data : from(peer);
    if (reduces(step.kind)) {
      workspace.srcs[peer] = src;
    } else if (step.gives(peer)) {
      Workspace::copy(step.dst[peer], src);
    }
  }
  if (!reduces(step.kind)) return;
  workspace.dsts[0] = step.dst[rank].data;
  workspace.reduce(step, step.dst[rank].bytes, 1);
}

}  // namespace

// For a src so small that it fits beside the flag: the wait is the only cache miss.
void run_inline(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  int rank = barrier.rank();
  size_t stride = src_per_rank(step.kind) ? step.longest : 0;
  std::byte* out = barrier.inline_out(outgoing_parts(step.kind, barrier.size()) * step.longest);
  if (step.gives(rank) && stride == 0) workspace.give(out, step.src[0], true);
  for (int peer = 0; step.gives(rank) && stride != 0 && peer < barrier.size(); peer++) {
    if (peer != rank) workspace.give(out + part_for(peer, rank) * stride, step.src[peer], true);
  }
  workspace.arrive(step, ctx);
  if (!step.takes(rank)) return;
  auto from = [&](int peer) { return barrier.inline_in(peer) + part_for(rank, peer) * stride; };
  step.device.host() ? take_inline(workspace, step, from)
                     : workspace.take(step, 0, step.longest, from);
}

// For a src that is the same for every peer.
void run_in_bcast_buffers(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  size_t chunk = even_chunk(step.longest, Segment::kBcastBytes);
  bool warm = barrier.size() == 2;
  bool unread = barrier.size() == 1;
  exchange(
      workspace, step, ctx, chunk,
      [&](size_t at) {
        if (!unread) workspace.give(barrier.bcast_out(), step.src[0].cut(at, chunk), warm);
      },
      [&](int peer) { return barrier.bcast_in(peer); });
}

// For a src with a part for each peer.
void run_in_mailboxes(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  size_t chunk = even_chunk(step.longest, barrier.mailbox_bytes());
  exchange(
      workspace, step, ctx, chunk,
      [&](size_t at) {
        for (int peer = 0; peer < barrier.size(); peer++) {
          if (peer == barrier.rank()) continue;
          workspace.give(barrier.outbox(peer), step.src[peer].cut(at, chunk), true);
        }
      },
      [&](int peer) { return barrier.inbox(peer); });
}

}  // namespace goc10d::local
