#include "core/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace goc10d {
namespace {

// A constant size turns each memcpy into one move.
template <size_t kSize>
void copy_each(std::byte* dst, size_t dst_step, const std::byte* src, size_t src_step, size_t n) {
  for (size_t i = 0; i < n; i++) std::memcpy(dst + i * dst_step, src + i * src_step, kSize);
}

// Copies n elements of `size` bytes, which lie a step apart on each side.
void copy_row(std::byte* dst, size_t dst_step, const std::byte* src, size_t src_step, size_t n,
              size_t size) {
  if (dst_step == size && src_step == size) {
    std::memcpy(dst, src, n * size);
    return;
  }
  switch (size) {
    case 1:
      return copy_each<1>(dst, dst_step, src, src_step, n);
    case 2:
      return copy_each<2>(dst, dst_step, src, src_step, n);
    case 4:
      return copy_each<4>(dst, dst_step, src, src_step, n);
    case 8:
      return copy_each<8>(dst, dst_step, src, src_step, n);
    default:
      return copy_each<16>(dst, dst_step, src, src_step, n);
  }
}

// Calls visit(row, step in bytes, elements before it, elements in it) for each stretch of the
// slice along the tensor's last dimension.
template <class Visit>
void for_each_row(const Slice& slice, Visit visit) {
  const Tensor& tensor = *slice.tensor;
  size_t size = size_of(tensor.dtype);
  if (slice.count == 0) return;
  if (tensor.contiguous()) return visit(slice.data(), size, 0, slice.count);

  int last = tensor.dims - 1;
  std::array<int64_t, Tensor::kMaxDims> index{};
  int64_t offset = 0;
  auto rest = static_cast<int64_t>(slice.first);
  for (int dim = last; dim >= 0; dim--) {
    index[dim] = rest % tensor.shape[dim];
    rest /= tensor.shape[dim];
    offset += index[dim] * tensor.strides[dim];
  }
  for (size_t done = 0; done < slice.count;) {
    size_t n = std::min<size_t>(tensor.shape[last] - index[last], slice.count - done);
    visit(tensor.data + offset * size, tensor.strides[last] * size, done, n);
    done += n;
    offset -= index[last] * tensor.strides[last];
    index[last] = 0;
    for (int dim = last - 1; dim >= 0; dim--) {
      offset += tensor.strides[dim];
      if (++index[dim] < tensor.shape[dim]) break;
      offset -= index[dim] * tensor.strides[dim];
      index[dim] = 0;
    }
  }
}

}  // namespace

void Slice::pack(std::byte* flat) const {
  size_t size = size_of(tensor->dtype);
  for_each_row(*this, [&](const std::byte* row, size_t step, size_t done, size_t n) {
    copy_row(flat + done * size, size, row, step, n, size);
  });
}

void Slice::unpack(const std::byte* flat) const {
  size_t size = size_of(tensor->dtype);
  for_each_row(*this, [&](std::byte* row, size_t step, size_t done, size_t n) {
    copy_row(row, step, flat + done * size, size, n, size);
  });
}

void copy(const Tensor& dst, const Tensor& src) {
  Slice to{&dst, 0, dst.count};
  Slice from{&src, 0, src.count};
  if (to.direct()) return from.pack(to.data());
  if (from.direct()) return to.unpack(from.data());

  std::array<std::byte, 16 << 10> relay;
  size_t chunk = relay.size() / size_of(src.dtype);
  for (size_t at = 0; at < src.count; at += chunk) {
    size_t n = std::min(chunk, src.count - at);
    Slice{&src, at, n}.pack(relay.data());
    Slice{&dst, at, n}.unpack(relay.data());
  }
}

}  // namespace goc10d
