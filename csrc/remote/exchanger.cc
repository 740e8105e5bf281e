#include "remote/exchanger.h"

#include <algorithm>
#include <utility>

#include "kernels/copy.h"
#include "kernels/reduce.h"

namespace goc10d::remote {
namespace {

// About what a link carries in the time of one more short message.
constexpr size_t kBytesPerMessage = 16 << 10;
// What a member receives from another before it reduces it or passes it on. Over loopback
// half as much costs a tenth of the speed, and twice as much no longer stays in the cache.
constexpr size_t kChunkBytes = 1 << 20;

size_t chunks_in(size_t bytes) { return (bytes + kChunkBytes - 1) / kChunkBytes; }
Span chunk_of(Span span, size_t chunk) { return span.cut(chunk * kChunkBytes, kChunkBytes); }

Span room(std::vector<std::byte>& scratch, size_t bytes) {
  if (scratch.size() < bytes) scratch = std::vector<std::byte>(bytes);
  return {scratch.data(), bytes};
}

template <class Real>
void divide_as(Span sum, int count) {
  auto* values = reinterpret_cast<Real*>(sum.data);
  for (size_t i = 0; i < sum.bytes / sizeof(Real); i++) values[i] /= static_cast<Real>(count);
}

}  // namespace

void divide(Span sum, DType dtype, int count) {
  bool single = dtype == DType::kFloat32 || dtype == DType::kComplex64;
  single ? divide_as<float>(sum, count) : divide_as<double>(sum, count);
}

void Exchanger::run(const Team& team, const Step& step, bool compare) {
  if (step.kind == Kind::kBarrier || step.longest == 0) return dissemination_.barrier(team);
  if (step.op == ReduceOp::kPreMulSum) share_factors(team, step);
  bool sharded = needs_shards(team, step);
  Step part = sharded ? scatter_shards(team, step) : step;

  bool all_short = is_short(team, part);
  if (!all_short) {
    if (compare) dissemination_.barrier(team);
    if (compare && !control_.traits().interruptible) dissemination_.commit(team);
    if (team.members == control_.everyone() && control_.transport().run_natively(step)) return;
  }
  all_short ? run_short(team, part) : run_long(team, part);
  if (!sharded) return;
  part.kind = step.kind == Kind::kAllReduce ? Kind::kAllGather : Kind::kGather;
  std::swap(part.dst, part.src);
  all_short ? run_short(team, part) : run_long(team, part);
}

bool Exchanger::is_short(const Team& team, const Step& step) const {
  return Bruck::message_bytes(step, team.size()) <= control_.traits().short_bytes;
}

// Shards take twice the messages, and spare a taker the whole tensor of every member.
bool Exchanger::needs_shards(const Team& team, const Step& step) const {
  if (!in_place(step.kind) || !reduces(step.kind)) return false;
  if (team.size() <= 2) return step.kind == Kind::kAllReduce && !is_short(team, step);
  size_t rounds = 32 - __builtin_clz(team.size() - 1);
  return !is_short(team, step) || step.longest * (team.size() - 2) > rounds * kBytesPerMessage;
}

// The reduce-scatter that gives each member its shard of the result.
Step Exchanger::scatter_shards(const Team& team, const Step& step) {
  Span whole = step.dst[team.self];
  size_t bytes = shard_bytes(whole.bytes, team.size());
  shards_.resize(team.size());
  for (int member = 0; member < team.size(); member++) {
    shards_[member] = whole.cut(member * bytes, bytes);
  }
  Span own = shards_[team.self];
  Step part = step;
  part.kind = Kind::kReduceScatter;
  part.longest = shards_[0].bytes;
  part.src = Parts(shards_.data());
  part.dst = {step.takes(team.self) ? own : room(own_shard_, own.bytes), 0};
  return part;
}

void Exchanger::share_factors(const Team& team, const Step& step) {
  factors_.assign(team.size(), step.factor);
  Step gather;
  gather.kind = Kind::kAllGather;
  gather.longest = sizeof(double);
  gather.dst = {{reinterpret_cast<std::byte*>(factors_.data()), sizeof(double)}, sizeof(double)};
  gather.src = {gather.dst[team.self], 0};
  run(team, gather, true);
}

void Exchanger::run_short(const Team& team, const Step& step) {
  bruck_.run(team, step);
  if (!step.takes(team.self)) return;
  srcs_.resize(team.size());
  for (int member = 0; member < team.size(); member++) {
    srcs_[member] = bruck_.part_from(team, member);
    if (reduces(step.kind) || !step.gives(member)) continue;
    Span dst = step.dst[member];
    if (dst.data != srcs_[member]) copy_bytes(dst.data, srcs_[member], dst.bytes);
  }
  if (reduces(step.kind)) reduce_parts(step, step.dst[team.self]);
}

void Exchanger::run_long(const Team& team, const Step& step) {
  if (step.kind == Kind::kBroadcast) return broadcast_down_tree(team, step);
  bool gives = step.gives(team.self);
  bool takes = step.takes(team.self);
  Span dst = takes ? step.dst[team.self] : Span();
  size_t others = team.size() - 1;
  size_t chunks = chunks_in(step.longest);
  // With more peers, fewer chunks of each fill the link.
  size_t depth = std::max<size_t>(kMostPending / std::max<size_t>(others, 1), 2);
  size_t slot_bytes = reduces(step.kind) ? std::min(dst.bytes, kChunkBytes) : 0;
  Span incoming = room(incoming_, std::min(depth, chunks) * others * slot_bytes);
  auto target = [&](size_t chunk, int distance) {
    if (!reduces(step.kind)) return chunk_of(step.dst[team.shifted(team.self, -distance)], chunk);
    size_t slot = chunk % depth * others + distance - 1;
    return incoming.cut(slot * slot_bytes, chunk_of(dst, chunk).bytes);
  };

  // Each starts with its own neighbour, so that not all send to one member at once.
  auto start = [&](size_t chunk) {
    for (int distance = 1; takes && distance < team.size(); distance++) {
      int from = team.shifted(team.self, -distance);
      if (step.gives(from)) bulk_.add_receive(team.members[from], target(chunk, distance));
    }
    for (int distance = 1; gives && distance < team.size(); distance++) {
      int to = team.shifted(team.self, distance);
      if (step.takes(to)) bulk_.add_send(team.members[to], chunk_of(step.src[to], chunk));
    }
  };
  auto finish = [&](size_t chunk) {
    if (!gives || !takes) return;
    Span result = chunk_of(dst, chunk);
    const std::byte* own = chunk_of(step.src[team.self], chunk).data;
    if (!reduces(step.kind)) {
      if (result.data != own) copy_bytes(result.data, own, result.bytes, step.stores);
      return;
    }
    srcs_.assign(team.size(), own);
    for (int distance = 1; distance < team.size(); distance++) {
      srcs_[team.shifted(team.self, -distance)] = target(chunk, distance).data;
    }
    reduce_parts(step, result);
  };
  bulk_.run(chunks, depth, start, finish, team.ctx);
}

// Each member passes a chunk on to its two children while it receives the next from its parent.
void Exchanger::broadcast_down_tree(const Team& team, const Step& step) {
  Span whole = step.dst[team.self];
  int node = team.shifted(team.self, -step.root);
  auto rank_of = [&](int other) { return team.members[team.shifted(step.root, other)]; };
  auto pass_on = [&](size_t chunk) {
    for (int child : {2 * node + 1, 2 * node + 2}) {
      if (child < team.size()) bulk_.add_send(rank_of(child), chunk_of(whole, chunk));
    }
  };
  auto start = [&](size_t chunk) {
    node == 0 ? pass_on(chunk) : bulk_.add_receive(rank_of((node - 1) / 2), chunk_of(whole, chunk));
  };
  auto finish = [&](size_t chunk) {
    if (node != 0) pass_on(chunk);
  };
  bulk_.run(chunks_in(whole.bytes), kMostPending, start, finish, team.ctx);
}

void Exchanger::reduce_parts(const Step& step, Span dst) {
  if (dst.bytes == 0) return;
  reduce({step.dtype, step.op, dst.bytes / size_of(step.dtype), srcs_.data(), srcs_.size(),
          &dst.data, 1, factors_.data()});
}

}  // namespace goc10d::remote
