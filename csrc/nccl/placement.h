// Where the tensors of a call are, which decides whether NCCL can run it.
#pragma once

#include <optional>

#include "core/call.h"
#include "nccl/collectives.h"

namespace goc10d::nccl {

struct Placement {
  enum Spread : uint8_t { kNoGpu, kOneGpu, kScattered };

  Spread spread = kNoGpu;
  Device device;                   // for kOneGpu
  std::optional<DType> unreduced;  // a dtype on a GPU for which NCCL lacks the call's op
};

inline Placement locate(const Call& call, int rank) {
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
      if (reduces(call.kind) && !can_reduce(tensor.dtype, call.op)) {
        placement.unreduced = tensor.dtype;
      }
    }
  };

  Kind kind = call.kind;
  if (call.form == Form::kMulti) {
    // The tensors are folded into the first before any step.
    visit({(dst_per_rank(kind) ? call.src : call.dst).data, 1});
  } else {
    if (!dst_per_rank(kind) || takes(kind, call.root, rank)) visit(call.dst);
    if (!in_place(kind) && gives(kind, call.root, rank)) visit(call.src);
  }
  if (any_gpu) {
    placement.spread = scattered ? Placement::kScattered : Placement::kOneGpu;
    placement.device = *first;
  }
  return placement;
}

}  // namespace goc10d::nccl
