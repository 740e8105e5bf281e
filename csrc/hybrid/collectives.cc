// Hierarchical collectives, in which only one leader for each host uses the network.
//
//                    on each host        among the leaders   on each host
//   barrier          barrier             barrier             barrier
//   broadcast        from the root       broadcast           broadcast
//   all-gather       gather              all-gather          broadcast
//   all-reduce       reduce              all-reduce          broadcast
//   reduce           reduce              reduce              to the root
//   reduce-scatter   reduce              reduce-scatter      scatter
//
// In a gather, a scatter or an all-to-all each byte has one source and one destination, so leaders
// would save nothing. Those go from rank to rank.
#include <algorithm>

#include "hybrid/hybrid_group.h"
#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "remote/exchanger.h"

namespace goc10d::hybrid {
namespace {

constexpr int kLeader = 0;  // as a local rank

// 16-bit floats round only once, so their partial results are float32. Min and Max never round.
bool widens(const Step& step) {
  return (step.dtype == DType::kFloat16 || step.dtype == DType::kBFloat16) && reduces(step.kind) &&
         step.op != ReduceOp::kMin && step.op != ReduceOp::kMax;
}

DType partial_dtype(const Step& step) { return widens(step) ? DType::kFloat32 : step.dtype; }

// The bytes of a partial result for each byte of the tensor.
size_t partial_scale(const Step& step) { return widens(step) ? 2 : 1; }

void load_partial(const Step& step, Span partial, Span src) {
  if (!widens(step)) return copy_bytes(partial.data, src.data, src.bytes);
  convert(partial.data, DType::kFloat32, src.data, step.dtype, src.bytes / size_of(step.dtype));
}

// Turns what all `size` ranks have accumulated into the result. Unless the step widens, the two
// spans are the same.
void finish(const Step& step, Span result, Span partial, int size) {
  if (step.op == ReduceOp::kAvg) remote::divide(partial, partial_dtype(step), size);
  if (!widens(step)) return;
  convert(result.data, step.dtype, partial.data, DType::kFloat32, partial.bytes / sizeof(float));
}

// A phase of the step that has no data yet.
Step phase(const Step& step, Kind kind, int root = kLeader) {
  Step phase;
  phase.signature = step.signature;
  phase.kind = kind;
  phase.dtype = step.dtype;
  phase.root = root;
  if (!reduces(kind)) return phase;
  phase.dtype = partial_dtype(step);
  // Factors apply once, in reduce_on_host, and the division once, in finish.
  bool sums = step.op == ReduceOp::kAvg || step.op == ReduceOp::kPreMulSum;
  phase.op = sums ? ReduceOp::kSum : step.op;
  return phase;
}

Step in_place_phase(const Step& step, Kind kind, Span span, int root = kLeader) {
  Step result = phase(step, kind, root);
  result.dst = result.src = Parts(span, 0);
  result.longest = span.bytes;
  return result;
}

// A phase with a part for each member on one side, and with `own` on the other.
Step listed_phase(const Step& step, Kind kind, const std::vector<Span>& parts, Span own) {
  Step result = phase(step, kind);
  result.dst = result.src = Parts(own, 0);
  (dst_per_rank(kind) ? result.dst : result.src) = Parts(parts.data());
  for (Span part : parts) result.longest = std::max(result.longest, part.bytes);
  return result;
}

// A broadcast straight into the caller's tensor.
Step tensor_broadcast(const Step& step, int root = kLeader) {
  Step result = in_place_phase(step, Kind::kBroadcast, step.dst[0], root);
  result.stores = step.stores;
  return result;
}

}  // namespace

void HybridGroup::run_collective(const Step& step, const WaitContext& ctx) {
  if (step.longest == 0) return barrier(step, ctx);
  auto in_windows = [&](auto reduction) {
    widening_cutter_.for_each(step, size_, step_bytes() / partial_scale(step),
                              [&](const Step& window) { (this->*reduction)(window, ctx); });
  };
  switch (step.kind) {
    case Kind::kBarrier:
      return barrier(step, ctx);
    case Kind::kBroadcast:
      return broadcast(step, ctx);
    case Kind::kAllGather:
      return all_gather(step, ctx);
    case Kind::kAllReduce:
      return widens(step) ? in_windows(&HybridGroup::all_reduce_widened) : all_reduce(step, ctx);
    case Kind::kReduce:
      return in_windows(&HybridGroup::reduce);
    case Kind::kReduceScatter:
      return in_windows(&HybridGroup::reduce_scatter);
    case Kind::kGather:
    case Kind::kScatter:
    case Kind::kAllToAll:
      if (uncompared_) barrier(step, ctx);
      return remote_->run_among(everyone_, step, ctx);
  }
}

void HybridGroup::barrier(const Step& step, const WaitContext& ctx) {
  Step barrier = phase(step, Kind::kBarrier);
  run_on_host(barrier, ctx);
  run_among_leaders(barrier, ctx);
  run_on_host(barrier, ctx);
}

void HybridGroup::broadcast(const Step& step, const WaitContext& ctx) {
  int root_host = host_of(hosts_, step.root);
  int local_root = position(hosts_[host_], step.root);
  // A root that is a follower must get the data to its leader first, and thereby to all its host.
  bool from_follower = local_root > kLeader;
  Step barrier = phase(step, Kind::kBarrier);
  run_on_host(barrier, ctx);  // in a broadcast the leader would hear only from the root
  if (from_follower) run_locally(tensor_broadcast(step, local_root), ctx);
  run_among_leaders(tensor_broadcast(step, root_host), ctx);
  run_on_host(from_follower ? barrier : tensor_broadcast(step), ctx);
}

void HybridGroup::all_gather(const Step& step, const WaitContext& ctx) {
  results_.lay_out(hosts_, host_, step.dst, 1);
  run_on_host(listed_phase(step, Kind::kGather, results_.by_local_rank, step.src[rank_]), ctx);
  run_among_leaders(listed_phase(step, Kind::kAllGather, results_.by_host, results_.by_host[host_]),
                    ctx);
  run_on_host(in_place_phase(step, Kind::kBroadcast, results_.whole), ctx);
  for (int rank = 0; rank < size_; rank++) {
    Span dst = step.dst[rank];
    copy_bytes(dst.data, results_.by_rank[rank].data, dst.bytes, step.stores);
  }
}

void HybridGroup::all_reduce(const Step& step, const WaitContext& ctx) {
  Span tensor = step.dst[rank_];
  reduce_on_host(step, tensor, ctx);
  run_among_leaders(in_place_phase(step, Kind::kAllReduce, tensor), ctx);
  if (leads()) finish(step, tensor, tensor, size_);
  run_on_host(tensor_broadcast(step), ctx);
}

// Each leader finishes one shard, so that the results cross the network in 16 bits.
void HybridGroup::all_reduce_widened(const Step& step, const WaitContext& ctx) {
  size_t bytes = shard_bytes(step.longest, static_cast<int>(hosts_.size()));
  by_rank_.assign(size_, {});
  by_host_.resize(hosts_.size());
  for (size_t host = 0; host < hosts_.size(); host++) {
    by_rank_[leaders_[host]] = by_host_[host] = step.dst[rank_].cut(host * bytes, bytes);
  }
  reduce_scatter_to_leaders(step, Parts(by_rank_.data()), ctx);
  if (leads()) finish(step, by_host_[host_], partials_.by_host[host_], size_);
  run_among_leaders(listed_phase(step, Kind::kAllGather, by_host_, by_host_[host_]), ctx);
  run_on_host(tensor_broadcast(step), ctx);
}

void HybridGroup::reduce(const Step& step, const WaitContext& ctx) {
  Span tensor = step.dst[rank_];
  by_rank_.assign(size_, {});
  by_rank_[step.root] = tensor;
  Parts parts(by_rank_.data());
  partials_.lay_out(hosts_, host_, parts, partial_scale(step));
  // A leader accumulates in a copy, because only the root's tensor may change.
  bool copies = leads() || widens(step);
  if (copies) load_partial(step, partials_.whole, tensor);
  reduce_on_host(step, copies ? partials_.whole : tensor, ctx);
  int root_host = host_of(hosts_, step.root);
  run_among_leaders(in_place_phase(step, Kind::kReduce, partials_.whole, root_host), ctx);
  scatter_results(step, parts, parts[rank_], ctx);
}

void HybridGroup::reduce_scatter(const Step& step, const WaitContext& ctx) {
  reduce_scatter_to_leaders(step, step.src, ctx);
  scatter_results(step, step.src, step.dst[rank_], ctx);
}

// Changes only the leader's `partial`.
void HybridGroup::reduce_on_host(const Step& step, Span partial, const WaitContext& ctx) {
  Step reduction = in_place_phase(step, Kind::kReduce, partial);
  if (step.op == ReduceOp::kPreMulSum) reduction.op = step.op;
  reduction.factor = step.factor;
  run_on_host(reduction, ctx);
}

// Leaves each leader with the parts of its host's ranks in partials_, accumulated over all ranks.
void HybridGroup::reduce_scatter_to_leaders(const Step& step, const Parts& src,
                                            const WaitContext& ctx) {
  partials_.lay_out(hosts_, host_, src, partial_scale(step));
  for (int rank = 0; rank < size_; rank++) load_partial(step, partials_.by_rank[rank], src[rank]);
  reduce_on_host(step, partials_.whole, ctx);
  run_among_leaders(
      listed_phase(step, Kind::kReduceScatter, partials_.by_host, partials_.by_host[host_]), ctx);
}

// Each leader finishes its host's parts of partials_, which was laid out for `parts`, and hands
// them to their ranks.
void HybridGroup::scatter_results(const Step& step, const Parts& parts, Span dst,
                                  const WaitContext& ctx) {
  if (widens(step)) results_.lay_out(hosts_, host_, parts, 1);
  const PackedParts& results = widens(step) ? results_ : partials_;
  if (leads()) finish(step, results.by_host[host_], partials_.by_host[host_], size_);
  Step scatter = listed_phase(step, Kind::kScatter, results.by_local_rank, dst);
  scatter.stores = step.stores;
  run_on_host(scatter, ctx);
}

}  // namespace goc10d::hybrid
