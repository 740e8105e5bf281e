#include "core/buckets.h"

#include <algorithm>

namespace goc10d {

std::vector<Bucket> assign_buckets(Tensors tensors, const std::vector<size_t>& limits_bytes) {
  struct Lane {
    DType dtype;
    Device device;
    size_t opened = 0;  // buckets so far
    size_t bucket = 0;  // the latest of them
    size_t room = 0;    // bytes until it closes
  };
  std::vector<Lane> lanes;
  std::vector<Bucket> buckets;
  for (size_t i = 0; i < tensors.size; i++) {
    const Tensor& tensor = tensors[i];
    auto lane = std::find_if(lanes.begin(), lanes.end(), [&](const Lane& each) {
      return each.dtype == tensor.dtype && each.device == tensor.device;
    });
    if (lane == lanes.end()) lane = lanes.insert(lane, {tensor.dtype, tensor.device});
    if (lane->room == 0) {
      lane->room = limits_bytes[std::min(lane->opened++, limits_bytes.size() - 1)];
      lane->bucket = buckets.size();
      buckets.emplace_back();
    }
    buckets[lane->bucket].push_back(i);
    lane->room -= std::min(lane->room, tensor.bytes());
  }
  return buckets;
}

}  // namespace goc10d
