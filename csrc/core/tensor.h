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
  void* stream =
      nullptr;  // the caller's, on a device, or a StreamEvents::handle; null is the default
  bool foreign = false;  // see device::Driver::foreign_context

  bool contiguous() const { return dims == 0; }
  // Whether a kernel of its device can take it as one array.
  bool direct() const { return contiguous() && !foreign; }
  bool is_plain() const { return contiguous() && device.host(); }
  size_t bytes() const { return count * size_of(dtype); }
};

// Elements [first, first + count) of a tensor, in row-major order.
struct Slice {
  const Tensor* tensor;
  size_t first;
  size_t count;

  size_t bytes() const { return count * size_of(tensor->dtype); }

  // Whether a kernel of the tensor's device can take the elements at data().
  bool direct() const { return tensor->direct(); }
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

// Sets the elements of a tensor on a device to zero, after the work that is queued on its stream.
void zero(const Tensor& tensor);

// Whether the functions below can work on the tensor on its own device.
bool has_kernels(const Tensor& tensor);

// These take tensors of one count on one device, for which has_kernels holds, and come after the
// work that is queued on their streams. `update` gives the scalars; the pointers may be null.
void convert(const Tensor& dst, const Tensor& src);
void update(Update update, const Tensor& value, const Tensor& grad, const Tensor* master,
            const Tensor* first, const Tensor* second);
double sum_of_squares(const Tensor& tensor);
// Takes a tensor on a device, and writes the checksums of its blocks to host memory.
void checksums(uint32_t* dst, size_t dst_len, const Tensor& tensor);

}  // namespace goc10d
