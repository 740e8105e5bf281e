// Each rank copies out what it gives, meets the others, and takes what it needs.
//
// One wait per chunk. A rank writes its src once and reads each part of its dst once, which is the
// least possible through a shared buffer, except when it reduces in place: then it reads P - 1
// copies of the whole tensor, which pays only for a short tensor.
#include "local/algorithms.h"

namespace goc10d::local {
namespace {

// Calls give(at, chunk), meets, and takes from(peer), for each chunk.
template <class Give, class From>
void exchange(Workbench& bench, const Step& step, const Watch& watch, size_t chunk, Give give,
              From from) {
  int rank = bench.lockstep.rank();
  size_t at = 0;
  do {
    if (step.gives(rank)) give(at);
    bench.lockstep.meet(step, watch);
    if (step.takes(rank)) bench.take(step, at, chunk, from);
    at += chunk;
  } while (at < step.longest);
}

// Spares the call of memcpy for a scalar or two.
void copy_note(std::byte* dst, const std::byte* src, size_t bytes) {
  if (dst == src) return;
  if (bytes == 4) {
    std::memcpy(dst, src, 4);
  } else if (bytes == 8) {
    std::memcpy(dst, src, 8);
  } else if (bytes != 0) {
    std::memcpy(dst, src, bytes);
  }
}

// What exchange would do in host memory, spelled out because here every instruction shows.
void exchange_notes(Workbench& bench, const Step& step, const Watch& watch) {
  Lockstep& lockstep = bench.lockstep;
  int rank = lockstep.rank();
  int size = lockstep.size();
  size_t stride = src_per_rank(step.kind) ? step.longest : 0;
  if (step.gives(rank)) {
    for (int part = 0; part < (stride != 0 ? size : 1); part++) {
      copy_note(lockstep.note_out() + part * stride, step.src[part].data, step.src[part].bytes);
    }
  }
  lockstep.meet(step, watch);
  if (!step.takes(rank)) return;
  for (int peer = 0; peer < size; peer++) {
    const std::byte* src =
        peer == rank ? step.src[rank].data : lockstep.note_in(peer) + rank * stride;
    if (reduces(step.kind)) {
      bench.srcs[peer] = src;
    } else if (step.gives(peer)) {
      copy_note(step.dst[peer].data, src, step.dst[peer].bytes);
    }
  }
  if (!reduces(step.kind)) return;
  bench.dsts[0] = step.dst[rank].data;
  bench.reduce(step, step.dst[rank].bytes, 1);
}

}  // namespace

// For a src so small that it fits beside the flag: the wait is the only cache miss.
void run_in_notes(Workbench& bench, const Step& step, const Watch& watch) {
  Lockstep& lockstep = bench.lockstep;
  if (step.device.host()) return exchange_notes(bench, step, watch);
  bool per_rank = src_per_rank(step.kind);
  int parts = per_rank ? lockstep.size() : 1;
  size_t ours = per_rank ? lockstep.rank() * step.longest : 0;
  exchange(
      bench, step, watch, step.longest,
      [&](size_t) {
        for (int i = 0; i < parts; i++) {
          Workbench::copy(lockstep.note_out() + i * step.longest, step.src[i]);
        }
      },
      [&](int peer) { return lockstep.note_in(peer) + ours; });
}

// For a src that is the same for every peer.
void run_on_boards(Workbench& bench, const Step& step, const Watch& watch) {
  Lockstep& lockstep = bench.lockstep;
  constexpr size_t kChunk = Segment::kBoardBytes;
  bool unread = lockstep.size() == 1 || (to_root(step.kind) && lockstep.rank() == step.root);
  exchange(
      bench, step, watch, kChunk,
      [&](size_t at) {
        if (!unread) Workbench::copy(lockstep.board_out(), step.src[0].cut(at, kChunk));
      },
      [&](int peer) { return lockstep.board_in(peer); });
}

// For a src with a part for each peer.
void run_in_mailboxes(Workbench& bench, const Step& step, const Watch& watch) {
  Lockstep& lockstep = bench.lockstep;
  size_t chunk = lockstep.mailbox_bytes();
  exchange(
      bench, step, watch, chunk,
      [&](size_t at) {
        for (int peer = 0; peer < lockstep.size(); peer++) {
          if (peer == lockstep.rank()) continue;
          Workbench::copy(lockstep.outbox(peer), step.src[peer].cut(at, chunk));
        }
      },
      [&](int peer) { return lockstep.inbox(peer); });
}

}  // namespace goc10d::local
