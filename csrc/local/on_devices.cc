// The parts of a step that touch device memory, for ranks of one address space.
//
// Operands move to the device of the result and are reduced there, in rank order. Those that lie
// there already are used in place, so ranks that share a device need one kernel each and no copy.
#include <algorithm>
#include <utility>

#include "local/algorithms.h"

namespace goc10d::local {
namespace {

device::Place place(Span span) { return {span.data, span.device}; }

// Reduces workspace.spans on a device, into the first dst_len of workspace.dsts. If there are none,
// the first becomes scratch memory.
void reduce_there(Workspace& workspace, const Step& step, Device device, size_t bytes,
                  size_t dst_len) {
  size_t elsewhere = std::count_if(workspace.spans.begin(), workspace.spans.end(),
                                   [&](Span src) { return src.device != device; });
  std::byte* room = workspace.scratch.reserve((elsewhere + (dst_len == 0 ? 1 : 0)) * bytes, device);
  CopyEngine engine;
  for (size_t peer = 0; peer < workspace.spans.size(); peer++) {
    Span src = workspace.spans[peer];
    std::byte* operand = src.device == device ? src.data : std::exchange(room, room + bytes);
    engine.copy({operand, device}, place(src), bytes);
    workspace.srcs[peer] = operand;
  }
  if (dst_len == 0) workspace.dsts[dst_len++] = room;
  engine.reduce(device, workspace.reduction(step, bytes, dst_len));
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
    dsts[0] = dst.data;
    if (dst.bytes != 0) reduce_there(*this, step, dst.device, dst.bytes, 1);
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
  size_t dst_len = 0;
  for (int peer = 0; peer < barrier.size(); peer++) {
    if (step.takes(peer) && spans[peer].device == ours.device) dsts[dst_len++] = spans[peer].data;
  }
  reduce_there(*this, step, ours.device, ours.bytes, dst_len);
  CopyEngine engine;
  for (int peer = 0; peer < barrier.size(); peer++) {
    if (!step.takes(peer) || spans[peer].device == ours.device) continue;
    engine.copy(place(spans[peer]), {dsts[0], ours.device}, ours.bytes);
  }
  engine.finish();
}

}  // namespace goc10d::local
