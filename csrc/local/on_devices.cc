// The parts of a step that touch device memory, for ranks of one address space.
//
// Operands move to the device of the result and are reduced there, in rank order. Those that lie
// there already are used in place, and no source is written.
#include "local/algorithms.h"

namespace goc10d::local {
namespace {

device::Place place(Span span) { return {span.data, span.device}; }

// Reduces workspace.spans on the device of dst: into dst, or into scratch memory if dst has no
// data.
Span reduce_there(Workspace& workspace, const Step& step, Span dst) {
  size_t size = workspace.spans.size();
  std::byte* scratch = workspace.scratch.reserve((size + 1) * dst.bytes, dst.device);
  if (dst.data == nullptr) dst.data = scratch + size * dst.bytes;
  CopyEngine engine;
  for (size_t peer = 0; peer < size; peer++) {
    Span src = workspace.spans[peer];
    std::byte* operand = src.device == dst.device ? src.data : scratch + peer * dst.bytes;
    engine.copy({operand, dst.device}, place(src), dst.bytes);
    workspace.srcs[peer] = operand;
  }
  workspace.dsts[0] = dst.data;
  engine.reduce(dst.device, workspace.reduction(step, dst.bytes, 1));
  return dst;
}

}  // namespace

void Workspace::copy_from_device(std::byte* dst, Span src) {
  Tensor to{dst, src.bytes, DType::kUint8, {}};
  Tensor from{src.data, src.bytes, DType::kUint8, src.device};
  CopyEngine().copy_staged({&to, 0, src.bytes}, {&from, 0, src.bytes});
}

void Workspace::take_spans(const Step& step, size_t at, size_t most) {
  if (reduces(step.kind)) {
    Span dst = step.dst[barrier.rank()].cut(at, most);
    if (dst.bytes != 0) reduce_there(*this, step, dst);
    return;
  }
  CopyEngine engine;
  for (int peer = 0; peer < barrier.size(); peer++) {
    if (!step.gives(peer)) continue;
    Span dst = step.dst[peer].cut(at, most);
    engine.copy(place(dst), place(spans[peer]), dst.bytes);
  }
  engine.finish();
}

void Workspace::reduce_spans_in_place(const Step& step) {
  Span ours = spans[barrier.rank()];
  if (ours.bytes == 0) return;
  if (!step.takes(barrier.rank())) ours.data = nullptr;
  Span result = reduce_there(*this, step, ours);
  CopyEngine engine;
  for (int peer = 0; peer < barrier.size(); peer++) {
    if (step.takes(peer)) engine.copy(place(spans[peer]), place(result), result.bytes);
  }
  engine.finish();
}

}  // namespace goc10d::local
