#include "core/buckets.h"

#include <algorithm>

namespace goc10d {

std::vector<Bucket> assign_buckets(Tensors tensors, const std::vector<size_t>& limits_bytes) {
  constexpr size_t kReserved = 64;  // growing a bucket to that takes as long as a small call
  struct OpenBucket {
    DType dtype;
    Device device;
    size_t opened = 0;  // buckets so far
    size_t bucket = 0;  // the latest of them
    size_t room = 0;    // bytes until it closes
  };
  std::vector<OpenBucket> open_buckets;
  std::vector<Bucket> buckets;
  for (size_t i = 0; i < tensors.size; i++) {
    const Tensor& tensor = tensors[i];
    auto open = std::find_if(open_buckets.begin(), open_buckets.end(), [&](const OpenBucket& each) {
      return each.dtype == tensor.dtype && each.device == tensor.device;
    });
    if (open == open_buckets.end()) open = open_buckets.insert(open, {tensor.dtype, tensor.device});
    if (open->room == 0) {
      open->room = limits_bytes[std::min(open->opened++, limits_bytes.size() - 1)];
      open->bucket = buckets.size();
      buckets.emplace_back().reserve(std::min(tensors.size - i, kReserved));
    }
    buckets[open->bucket].push_back(i);
    open->room -= std::min(open->room, tensor.bytes());
  }
  return buckets;
}

}  // namespace goc10d
