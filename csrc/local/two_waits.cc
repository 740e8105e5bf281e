// All-reduce and reduce of a long tensor: each rank reduces one share of every chunk.
//
// The ranks mail each other the shares; each reduces its own, writing the result over the very
// mailboxes that it reads; then they collect the results. Two waits per chunk, and about twice the
// tensor's bytes written and twice read by each rank, whatever P is.
#include "local/algorithms.h"

namespace goc10d::local {

void reduce_in_shares(Workbench& bench, const Step& step, const Watch& watch) {
  Lockstep& lockstep = bench.lockstep;
  int rank = lockstep.rank();
  int size = lockstep.size();
  size_t chunk_bytes = size * lockstep.mailbox_bytes();
  for (size_t at = 0; at < step.longest; at += chunk_bytes) {
    Span chunk = step.dst[rank].cut(at, chunk_bytes);
    size_t bytes = share_bytes(chunk.bytes, size);
    auto share = [&](int owner) { return chunk.cut(owner * bytes, bytes); };

    for (int peer = 0; peer < size; peer++) {
      if (peer != rank) Workbench::copy(lockstep.outbox(peer), share(peer));
    }
    lockstep.meet(step, watch);

    size_t dst_len = 0;
    for (int peer = 0; peer < size; peer++) {
      bench.srcs[peer] = peer == rank ? share(rank).data : lockstep.inbox(peer);
      if (!step.takes(peer)) continue;
      bench.dsts[dst_len++] = peer == rank ? share(rank).data : lockstep.outbox(peer);
    }
    bench.reduce(step, share(rank).bytes, dst_len);
    lockstep.meet(step, watch);

    if (!step.takes(rank)) continue;
    for (int peer = 0; peer < size; peer++) {
      if (peer != rank) Workbench::copy(share(peer), lockstep.inbox(peer));
    }
  }
}

}  // namespace goc10d::local
