// All-reduce and reduce of a long tensor: each rank reduces one shard of every chunk.
//
// The ranks send each other the shards; each reduces its own, writing the result over the very
// mailboxes that it reads; then they collect the results. Two waits per chunk, and about twice the
// tensor's bytes written and twice read by each rank, whatever P is.
#include "local/algorithms.h"

namespace goc10d::local {

void reduce_in_shards(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  int rank = barrier.rank();
  int size = barrier.size();
  size_t chunk_bytes = even_chunk(step.longest, size * barrier.mailbox_bytes());
  for (size_t at = 0; at < step.longest; at += chunk_bytes) {
    Span chunk = step.dst[rank].cut(at, chunk_bytes);
    size_t bytes = shard_bytes(chunk.bytes, size);
    auto shard = [&](int owner) { return chunk.cut(owner * bytes, bytes); };

    for (int peer = 0; peer < size; peer++) {
      if (peer != rank) workspace.give(barrier.outbox(peer), shard(peer), true);
    }
    barrier.arrive_and_wait(step, ctx);
    barrier.swap_buffers();

    size_t dst_len = 0;
    for (int peer = 0; peer < size; peer++) {
      workspace.srcs[peer] = peer == rank ? shard(rank).data : barrier.inbox(peer);
      if (!step.takes(peer)) continue;
      workspace.dsts[dst_len++] = peer == rank ? shard(rank).data : barrier.outbox(peer);
    }
    workspace.reduce(step, shard(rank).bytes, dst_len);
    barrier.arrive_and_wait(step, ctx);
    barrier.swap_buffers();

    if (!step.takes(rank)) continue;
    for (int peer = 0; peer < size; peer++) {
      if (peer != rank) Workspace::copy(shard(peer), barrier.inbox(peer));
    }
  }
}

}  // namespace goc10d::local
