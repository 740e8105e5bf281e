// The tensors of a collective, and the checks that come before its first step.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/signature.h"
#include "core/tensor.h"
#include "core/wait.h"

namespace goc10d {

struct Tensors {
  const Tensor* data = nullptr;
  size_t size = 0;

  const Tensor* begin() const { return data; }
  const Tensor* end() const { return data + size; }
  const Tensor& operator[](size_t i) const { return data[i]; }
};

// In-place kinds use dst alone. Off the root, Gather's dst and Scatter's src are ignored.
struct Operands {
  Tensors dst;
  Tensors src;
  size_t buffer_bytes = 0;  // for kCoalesced
  size_t root_index = 0;    // for kMulti, among the root's tensors
};

struct Step;

// Throws kInvalid unless the call stays within its tensors and its group, and kUnavailable for a
// device that is not there. Returns whether any tensor is on a device.
bool check(const Step& step, int rank, int size);

// Throws unless the tensor's memory is on its device.
void check(const Tensor& tensor);

// Waits for the work that the owners of a checked call's tensors have queued on their devices.
void wait_for_owners(const Step& step, int rank, const WaitContext& ctx);

}  // namespace goc10d
