#include "core/tensor.h"

#include <cstring>

#include "core/copy_engine.h"
#include "core/rows.h"
#include "kernels/copy.h"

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
  if (dst_step == size && src_step == size) return copy_bytes(dst, src, n * size);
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

void copy_with_host(const Slice& slice, std::byte* flat, bool packing) {
  Tensor host{flat, slice.count, slice.tensor->dtype, {}};
  Slice all{&host, 0, slice.count};
  CopyEngine().copy_staged(packing ? all : slice, packing ? slice : all);
}

}  // namespace

void Slice::pack_view(std::byte* flat) const {
  if (!tensor->device.host()) return copy_with_host(*this, flat, true);
  size_t size = size_of(tensor->dtype);
  for_each_row(*this, [&](const std::byte* row, size_t step, size_t done, size_t n) {
    copy_row(flat + done * size, size, row, step, n, size);
  });
}

void Slice::unpack_view(const std::byte* flat) const {
  if (!tensor->device.host()) return copy_with_host(*this, const_cast<std::byte*>(flat), false);
  size_t size = size_of(tensor->dtype);
  for_each_row(*this, [&](std::byte* row, size_t step, size_t done, size_t n) {
    copy_row(row, step, flat + done * size, size, n, size);
  });
}

void copy(const Tensor& dst, const Tensor& src) {
  CopyEngine engine;
  engine.wait_stream(dst);
  engine.wait_stream(src);
  engine.copy_staged({&dst, 0, dst.count}, {&src, 0, src.count});
}

}  // namespace goc10d
