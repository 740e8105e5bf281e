// Calls with a root. A giver copies out what it gives and goes on, and a taker waits only for its
// givers. So a long call is a pipeline of chunks, and so is a run of short calls.
#include "local/algorithms.h"

namespace goc10d::local {
namespace {

// Short enough for a taker to start soon, and to find the chunk in the giver's cache.
constexpr size_t kChunkBytes = 64 << 10;

// The next call is likely to be as long. A short one would spend most of its time on taking these
// lines back from their last reader.
void prefetch_next(const std::byte* buffer, size_t offset, size_t bytes) {
  constexpr size_t kMostBytes = 2048;
  size_t next = offset + bytes;
  prefetch_for_writing(buffer + next, std::min({bytes, kMostBytes, Segment::kOneWayBytes - next}));
}

}  // namespace

void run_one_way(Workspace& workspace, const Step& step, const WaitContext& ctx) {
  FlagBarrier& barrier = workspace.barrier;
  const Segment& segment = barrier.peers().segment();
  int rank = barrier.rank();
  bool gives = only_gives(step.kind, step.root, rank) && barrier.size() > 1;
  bool scatters = src_per_rank(step.kind);
  size_t parts = outgoing_parts(step.kind, barrier.size());
  size_t most = std::min(kChunkBytes, OneWayBuffer::kMostBytes / parts / kApart * kApart);
  size_t chunk = std::min(even_chunk(step.longest, most), step.longest);
  chunk = (chunk + kApart - 1) / kApart * kApart;
  size_t ours = scatters ? part_for(rank, step.root) * chunk : 0;

  for (size_t at = 0; at < step.longest; at += chunk) {
    size_t offset = workspace.one_way.place(parts * chunk);
    if (gives) {
      workspace.one_way.claim(barrier, ctx);
      std::byte* out = segment.one_way_buffer(rank) + offset;
      if (!scatters) workspace.give(out, step.src[0].cut(at, chunk), false);
      for (int peer = 0; scatters && peer < barrier.size(); peer++) {
        if (peer == rank) continue;
        workspace.give(out + part_for(peer, rank) * chunk, step.src[peer].cut(at, chunk), false);
      }
    }
    barrier.arrive_one_way(step, ctx);
    if (gives) prefetch_next(segment.one_way_buffer(rank), offset, parts * chunk);
    if (!step.takes(rank)) continue;
    workspace.take(step, at, chunk,
                   [&](int peer) { return segment.one_way_buffer(peer) + offset + ours; });
  }
}

}  // namespace goc10d::local
