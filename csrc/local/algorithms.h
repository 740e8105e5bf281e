// The ways to perform a step among local ranks. LocalGroup::run chooses among them.
//
// Costs are per rank, for P ranks. All of them reduce in rank order, so all give the same bits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "core/copy_engine.h"
#include "core/process_group.h"
#include "kernels/reduce.h"
#include "local/buffer_writer.h"
#include "local/flag_barrier.h"
#include "local/one_way_buffer.h"
#include "local/region.h"

namespace goc10d::local {

// The length of the chunks, of at most `most` bytes, that cut `bytes` most evenly. Each chunk is
// then written over lines that the one before has warmed.
inline size_t even_chunk(size_t bytes, size_t most) {
  return bytes <= most ? most : shard_bytes(bytes, static_cast<int>((bytes + most - 1) / most));
}

// A giver with a part for each rank copies out those for the others, in their order.
inline size_t part_for(int taker, int giver) { return taker - (taker > giver ? 1 : 0); }
inline size_t outgoing_parts(Kind kind, int size) {
  return src_per_rank(kind) ? std::max(size - 1, 1) : 1;
}

// A rank's means for running steps, kept between them so that none allocates.
struct Workspace {
  explicit Workspace(PeerTable& peers)
      : barrier(peers),
        srcs(peers.size()),
        dsts(peers.size()),
        factors(peers.size()),
        spans(peers.size()) {}

  // Waits for the ranks that give to this one.
  void arrive(const Step& step, const WaitContext& ctx) {
    rooted(step.kind) ? barrier.arrive_one_way(step, ctx) : barrier.arrive_and_wait(step, ctx);
  }

  // The reduction of srcs, one per rank, into the first dst_len of dsts.
  Reduction reduction(const Step& step, size_t bytes, size_t dst_len) {
    if (step.op == ReduceOp::kPreMulSum) {
      for (int peer = 0; peer < barrier.size(); peer++) factors[peer] = barrier.factor(peer);
    }
    size_t count = bytes >> __builtin_ctzl(size_of(step.dtype));  // a division is slow
    return {step.dtype,  step.op,     count,   srcs.data(),
            srcs.size(), dsts.data(), dst_len, factors.data()};
  }
  void reduce(const Step& step, size_t bytes, size_t dst_len) {
    if (bytes != 0) goc10d::reduce(reduction(step, bytes, dst_len));
  }

  // Fills this rank's dst, from `at` on for at most `most` bytes, from its own src and from what
  // from(peer) points at.
  template <class From>
  void take(const Step& step, size_t at, size_t most, From from) {
    int rank = barrier.rank();
    if (!step.device.host()) {
      for (int peer = 0; peer < barrier.size(); peer++) {
        if (!step.gives(peer)) continue;
        spans[peer] =
            peer == rank ? step.src[rank].cut(at, most) : Span{const_cast<std::byte*>(from(peer))};
      }
      return take_spans(step, at, most);
    }
    auto source = [&](int peer) -> const std::byte* {
      return peer == rank ? step.src[rank].cut(at, most).data : from(peer);
    };
    if (reduces(step.kind)) {
      Span dst = step.dst[rank].cut(at, most);
      for (int peer = 0; peer < barrier.size(); peer++) srcs[peer] = source(peer);
      dsts[0] = dst.data;
      return reduce(step, dst.bytes, 1);
    }
    for (int peer = 0; peer < barrier.size(); peer++) {
      if (step.gives(peer)) copy(step.dst[peer].cut(at, most), source(peer), step.stores);
    }
  }

  static void copy(Span dst, const std::byte* src, Stores stores = Stores::kCached) {
    if (dst.data != src) copy_bytes(dst.data, src, dst.bytes, stores);
  }
  // Copies into the segment. A mailbox is warm if data flows both ways: this rank has just read it.
  void give(std::byte* dst, Span src, bool warm) {
    if (!src.device.host()) return copy_from_device(dst, src);
    warm ? copy_bytes(dst, src.data, src.bytes) : writer.copy(dst, src.data, src.bytes);
  }

  // on_devices.cc, where `spans` holds each rank's source, on any device.
  static void copy_from_device(std::byte* dst, Span src);
  void take_spans(const Step& step, size_t at, size_t most);
  void reduce_spans_in_place(const Step& step);

  FlagBarrier barrier;
  BufferWriter writer;
  std::vector<const std::byte*> srcs;
  std::vector<std::byte*> dsts;
  std::vector<double> factors;
  std::vector<Span> spans;
  Buffer scratch;
  OneWayBuffer one_way;
};

// one_shot.cc
void run_inline(Workspace& workspace, const Step& step, const WaitContext& ctx);
void run_in_bcast_buffers(Workspace& workspace, const Step& step, const WaitContext& ctx);
void run_in_mailboxes(Workspace& workspace, const Step& step, const WaitContext& ctx);

// one_way.cc
void run_one_way(Workspace& workspace, const Step& step, const WaitContext& ctx);

// two_shot.cc
void reduce_in_shards(Workspace& workspace, const Step& step, const WaitContext& ctx);

// direct.cc
void run_directly(Workspace& workspace, const Step& step, const WaitContext& ctx);
// Returns false, after one wait, unless what every rank gives lies in one region.
bool run_in_region(Workspace& workspace, const Regions& regions, const Step& step,
                   const WaitContext& ctx);

}  // namespace goc10d::local
