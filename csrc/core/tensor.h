// A view of the caller's memory, and copies between it and flat buffers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/device.h"
#include "kernels/copy.h"
#include "kernels/dtype.h"

namespace goc10d {

struct Tensor {
  static constexpr int kMaxDims = 32;

  std::byte* data = nullptr;
  size_t count = 0;
  DType dtype{};
  Device device;
  int dims = 0;  // 0 for contiguous elements, which need no shape or strides
  const int64_t* shape = nullptr;
  const int64_t* strides = nullptr;  // in elements
  void* stream = nullptr;            // the caller's, on a device; null is the default stream

  bool contiguous() const { return dims == 0; }
  bool is_plain() const { return contiguous() && device.host(); }
  size_t bytes() const { return count * size_of(dtype); }
};

// Elements [first, first + count) of a tensor, in row-major order.
struct Slice {
  const Tensor* tensor;
  size_t first;
  size_t count;

  size_t bytes() const { return count * size_of(tensor->dtype); }

  // Whether the elements are contiguous, at data() on the tensor's device.
  bool direct() const { return tensor->contiguous(); }
  std::byte* data() const { return tensor->data + first * size_of(tensor->dtype); }

  // These copy to and from host memory, wherever the tensor is. They do not wait for its stream.
  void pack(std::byte* flat) const {
    tensor->is_plain() ? copy_bytes(flat, data(), bytes()) : pack_view(flat);
  }
  void unpack(const std::byte* flat) const {
    tensor->is_plain() ? copy_bytes(data(), flat, bytes(), stores_for(tensor->bytes()))
                       : unpack_view(flat);
  }

 private:
  void pack_view(std::byte* flat) const;
  void unpack_view(const std::byte* flat) const;
};

// Copies between tensors of equal dtype and count that do not overlap, on any devices, after the
// work that is queued on their streams.
void copy(const Tensor& dst, const Tensor& src);

}  // namespace goc10d
