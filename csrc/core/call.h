// A collective as its caller describes it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/signature.h"
#include "core/tensor.h"
#include "core/watch.h"

namespace goc10d {

struct Tensors {
  const Tensor* data = nullptr;
  size_t size = 0;

  const Tensor* begin() const { return data; }
  const Tensor* end() const { return data + size; }
  const Tensor& operator[](size_t i) const { return data[i]; }
};

// In-place kinds use dst alone. Off the root, Gather's dst and Scatter's src are ignored.
struct Call {
  Kind kind = Kind::kBarrier;
  Form form = Form::kFlat;
  Tensors dst;
  Tensors src;
  ReduceOp op = ReduceOp::kSum;
  double factor = 1;
  int root = 0;
  size_t buffer_bytes = 0;  // for kCoalesced
  Interrupt interrupt;
};

// Throws kInvalid unless the call stays within its tensors and its group.
void check(const Call& call, int rank, int size);

// Throws unless a backend can reach the tensor.
void check(const Tensor& tensor);

}  // namespace goc10d
