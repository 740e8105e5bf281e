#include "kernels/optimizer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "kernels/instruction_set.h"

namespace goc10d {
namespace kernels {
namespace {

using Sums = std::array<double, kSquareSums>;

Sums sums_of_block(SquareSummer summer, const std::byte* data, size_t size, size_t count) {
  const size_t rest = count % kSquareSums, whole = count - rest;
  Sums sums{};
  summer(data, whole, sums.data());
  if (rest > 0) {
    std::array<std::byte, kSquareSums * sizeof(double)> padded{};
    std::memcpy(padded.data(), data + whole * size, rest * size);
    summer(padded.data(), kSquareSums, sums.data());
  }
  return sums;
}

// It goes depth first, so that no level is stored.
// NOLINTNEXTLINE(misc-no-recursion)
Sums sums_of_top_level(SquareSummer summer, const std::byte* data, size_t size, size_t count) {
  if (count <= kSquareBlock) return sums_of_block(summer, data, size, count);
  constexpr size_t kParts = kSquareBlock / kSquareSums;
  size_t part = kSquareBlock;
  while (part * kParts < count) part *= kParts;
  Sums sums{};
  for (size_t at = 0; at < count; at += part) {
    const Sums more = sums_of_top_level(summer, data + at * size, size, std::min(part, count - at));
    for (size_t i = 0; i < kSquareSums; i++) sums[i] += more[i];
  }
  return sums;
}

}  // namespace

// The elements after the last whole line pass through a line of their own.
void update_with(const KernelTable& lines, const Update& update) {
  const Updater updater = lines.updaters[static_cast<size_t>(update.dtype)];
  const size_t size = size_of(update.dtype), per_line = kLineBytes / size;
  Update part = update;
  part.count -= update.count % per_line;
  updater(part);
  const size_t at = part.count * size, rest = update.count * size - at;
  if (rest == 0) return;

  std::array<std::array<std::byte, kLineBytes>, 4> padded{};
  auto pad = [&](size_t index, const std::byte* array) -> std::byte* {
    if (array == nullptr) return nullptr;
    std::memcpy(padded[index].data(), array + at, rest);
    return padded[index].data();
  };
  part.count = per_line;
  part.value = pad(0, update.value);
  part.grad = pad(1, update.grad);
  part.first = pad(2, update.first);
  part.second = pad(3, update.second);
  updater(part);
  std::memcpy(update.value + at, part.value, rest);
  if (update.first != nullptr) std::memcpy(update.first + at, part.first, rest);
  if (update.second != nullptr) std::memcpy(update.second + at, part.second, rest);
}

double sum_of_squares_with(const KernelTable& lines, const std::byte* data, DType dtype,
                           size_t count) {
  const SquareSummer summer = lines.square_summers[static_cast<size_t>(dtype)];
  const Sums sums = sums_of_top_level(summer, data, size_of(dtype), count);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace kernels

void update(const Update& update) {
  static const kernels::KernelTable& best = kernels::best_kernels();
  kernels::update_with(best, update);
}

double sum_of_squares(const std::byte* data, DType dtype, size_t count) {
  static const kernels::KernelTable& best = kernels::best_kernels();
  return kernels::sum_of_squares_with(best, data, dtype, count);
}

}  // namespace goc10d
