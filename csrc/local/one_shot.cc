// Each rank copies out what it gives, waits for the others, and takes what it needs.
//
// One wait per chunk. A rank writes its src once and reads each part of its dst once, which is the
// least possible through a shared buffer, except when it reduces in place: then it reads P - 1
// copies of the whole tensor, which pays only for a short tensor.
#include "local/algorithms.h"

namespace goc10d::local {
namespace {

// Calls give(at, chunk), waits for the others, and takes from(peer), for each chunk.
template <class Give, class From>
void exchange(Workspace& workspace, const Step& step, const WaitContext& ctx, size_t chunk,
              Give give, From from) {
  int rank = workspace.barrier.rank();
  size_t at = 0;
  do {
    if (step.gives(rank)) give(at);
    workspace.barrier.arrive_and_wait(step, ctx);
    if (step.takes(rank)) workspace.take(step, at, chunk, from);
    at += chunk;
  } while (at < step.longest);
}

// What exchange would do in host memory, spelled out because here every instruction shows.
void exchange_inline(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  int rank = barrier.rank();
  int size = barrier.size();
  size_t stride = src_per_rank(step.kind) ? step.longest : 0;
  if (step.gives(rank)) {
    for (int part = 0; part < (stride != 0 ? size : 1); part++) {
      copy_bytes(barrier.inline_out() + part * stride, step.src[part].data, step.src[part].bytes);
    }
  }
  barrier.arrive_and_wait(step, ctx);
  if (!step.takes(rank)) return;
  for (int peer = 0; peer < size; peer++) {
    const std::byte* src =
        peer == rank ? step.src[rank].data : barrier.inline_in(peer) + rank * stride;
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
  if (step.device.host()) return exchange_inline(workspace, step, ctx);
  bool per_rank = src_per_rank(step.kind);
  int parts = per_rank ? barrier.size() : 1;
  size_t ours = per_rank ? barrier.rank() * step.longest : 0;
  exchange(
      workspace, step, ctx, step.longest,
      [&](size_t) {
        for (int i = 0; i < parts; i++) {
          workspace.give(barrier.inline_out() + i * step.longest, step.src[i], true);
        }
      },
      [&](int peer) { return barrier.inline_in(peer) + ours; });
}

// For two ranks of which one is the root. The sender is at most one chunk ahead of the reader.
// Short calls stay in the mailboxes, since they would take hundreds of calls to fault these pages
// in.
void run_one_way(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  int rank = barrier.rank();
  int sender = to_root(step.kind) ? 1 - step.root : step.root;
  size_t chunk = std::min(even_chunk(step.longest, Segment::kBcastBytes),
                          (step.longest + kApart - 1) / kApart * kApart);
  size_t& offset = workspace.one_way_offset;
  for (size_t at = 0; at < step.longest; at += chunk, offset += chunk) {
    if (offset + chunk > Segment::kOneWayBytes) offset = 0;
    std::byte* buffer = barrier.peers().segment().one_way_buffer(sender) + offset;
    if (rank == sender) workspace.give(buffer, step.src[1 - rank].cut(at, chunk), false);
    barrier.arrive_and_wait(step, ctx);
    if (step.takes(rank)) workspace.take(step, at, chunk, [&](int /*peer*/) { return buffer; });
  }
}

// For a src that is the same for every peer.
void run_in_bcast_buffers(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  size_t chunk = even_chunk(step.longest, Segment::kBcastBytes);
  bool warm = barrier.size() == 2 && !rooted(step.kind);
  bool unread = barrier.size() == 1 || (to_root(step.kind) && barrier.rank() == step.root);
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
          workspace.give(barrier.outbox(peer), step.src[peer].cut(at, chunk), !rooted(step.kind));
        }
      },
      [&](int peer) { return barrier.inbox(peer); });
}

}  // namespace goc10d::local
