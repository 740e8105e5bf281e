// Where the tensors of a call are, which decides whether NCCL can run it.
#pragma once

#include <optional>

#include "core/process_group.h"
#include "nccl/collectives.h"

namespace goc10d::nccl {

struct Placement {
  enum Spread : uint8_t { kNoGpu, kOneGpu, kScattered };

  Spread spread = kNoGpu;
  Device device;                   // for kOneGpu
  std::optional<DType> unreduced;  // a dtype on a GPU for which NCCL lacks the call's op
};

inline Placement locate(const Step& step, int rank) {
  Placement placement;
  std::optional<Device> first;
  bool any_gpu = false;
  bool scattered = false;
  auto visit = [&](Tensors tensors) {
    for (const Tensor& tensor : tensors) {
      if (!first) first = tensor.device;
      scattered |= tensor.device != *first;
      if (tensor.device.type != Device::kCuda) continue;
      any_gpu = true;
      if (reduces(step.kind) && !can_reduce(tensor.dtype, step.op)) {
        placement.unreduced = tensor.dtype;
      }
    }
  };

  Kind kind = step.kind;
  if (step.signature.form == Form::kMulti) {
    // The tensors are folded into the first before any step.
    visit({(dst_per_rank(kind) ? step.operands.src : step.operands.dst).data, 1});
  } else {
    if (!dst_per_rank(kind) || takes(kind, step.root, rank)) visit(step.operands.dst);
    if (!in_place(kind) && gives(kind, step.root, rank)) visit(step.operands.src);
  }
  if (any_gpu) {
    placement.spread = scattered ? Placement::kScattered : Placement::kOneGpu;
    placement.device = *first;
  }
  return placement;
}

}  // namespace goc10d::nccl
