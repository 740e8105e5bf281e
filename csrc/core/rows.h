// Walks over the memory of a strided view.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "core/tensor.h"

namespace goc10d {

// Calls visit(row, step in bytes, elements before it, elements in it) for each stretch of the
// slice along the tensor's last dimension.
template <class Visit>
void for_each_row(const Slice& slice, Visit visit) {
  const Tensor& tensor = *slice.tensor;
  size_t size = size_of(tensor.dtype);
  if (slice.count == 0) return;
  if (tensor.contiguous()) return visit(slice.data(), size, 0, slice.count);

  int last = tensor.dims - 1;
  std::array<int64_t, Tensor::kMaxDims> index;  // zeroing it all takes as long as a small copy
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

// What a device moves with one copy: rows of contiguous bytes, a pitch apart.
struct Grid {
  std::byte* data;
  size_t bytes;
  size_t pitch;
  size_t rows;
};

// Calls visit(grid) for the slice's elements in order, joining the rows that step evenly.
template <class Visit>
void for_each_grid(const Slice& slice, Visit visit) {
  size_t size = size_of(slice.tensor->dtype);
  Grid open{};
  for_each_row(slice, [&](std::byte* row, size_t step, size_t /*done*/, size_t n) {
    if (step != size) return visit(Grid{row, size, step, n});
    if (open.rows == 1 && row >= open.data + open.bytes) open.pitch = row - open.data;
    if (open.rows > 0 && n * size == open.bytes && row == open.data + open.rows * open.pitch) {
      open.rows++;
      return;
    }
    if (open.rows > 0) visit(open);
    open = {row, n * size, n * size, 1};
  });
  if (open.rows > 0) visit(open);
}

}  // namespace goc10d
