// The parts of a step that touch device memory, for ranks of one address space.
//
// Operands move to the device of the result and are reduced there, in rank order. Those that lie
// there already are used in place, and no source is written.
#include "local/algorithms.h"

namespace goc10d::local {
namespace {

device::Place place(Span span) { return {span.data, span.device}; }

// Reduces bench.spans on the device of dst: into dst, or into scratch memory if dst has no data.
Span reduce_there(Workbench& bench, const Step& step, Span dst) {
  size_t size = bench.spans.size();
  std::byte* scratch = bench.scratch.reserve((size + 1) * dst.bytes, dst.device);
  if (dst.data == nullptr) dst.data = scratch + size * dst.bytes;
  Mover mover;
  for (size_t peer = 0; peer < size; peer++) {
    Span src = bench.spans[peer];
    std::byte* operand = src.device == dst.device ? src.data : scratch + peer * dst.bytes;
    mover.copy({operand, dst.device}, place(src), dst.bytes);
    bench.srcs[peer] = operand;
  }
  bench.dsts[0] = dst.data;
  mover.reduce(dst.device, bench.reduction(step, dst.bytes, 1));
  return dst;
}

}  // namespace

void Workbench::copy_from_device(std::byte* dst, Span src) {
  Tensor to{dst, src.bytes, DType::kUint8, {}};
  Tensor from{src.data, src.bytes, DType::kUint8, src.device};
  Mover().relay({&to, 0, src.bytes}, {&from, 0, src.bytes});
}

void Workbench::take_spans(const Step& step, size_t at, size_t most) {
  if (reduces(step.kind)) {
    Span dst = step.dst[lockstep.rank()].cut(at, most);
    if (dst.bytes != 0) reduce_there(*this, step, dst);
    return;
  }
  Mover mover;
  for (int peer = 0; peer < lockstep.size(); peer++) {
    if (!step.gives(peer)) continue;
    Span dst = step.dst[peer].cut(at, most);
    mover.copy(place(dst), place(spans[peer]), dst.bytes);
  }
  mover.finish();
}

void Workbench::reduce_spans_in_place(const Step& step) {
  Span ours = spans[lockstep.rank()];
  if (ours.bytes == 0) return;
  if (!step.takes(lockstep.rank())) ours.data = nullptr;
  Span result = reduce_there(*this, step, ours);
  Mover mover;
  for (int peer = 0; peer < lockstep.size(); peer++) {
    if (step.takes(peer)) mover.copy(place(spans[peer]), place(result), result.bytes);
  }
  mover.finish();
}

}  // namespace goc10d::local
