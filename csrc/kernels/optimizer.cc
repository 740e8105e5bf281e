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

Sums sums_of_block(const KernelTable& lines, const std::byte* data, DType dtype, size_t count) {
  std::array<std::byte, kSquareBlock * sizeof(float)> widened;
  if (dtype != state_dtype(dtype)) {
    convert(widened.data(), state_dtype(dtype), data, dtype, count);
    data = widened.data();
    dtype = state_dtype(dtype);
  }
  const SquareSummer summer = lines.square_summers[static_cast<size_t>(dtype)];
  const size_t size = size_of(dtype), rest = count % kSquareSums, whole = count - rest;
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
Sums sums_of_top_level(const KernelTable& lines, const std::byte* data, DType dtype, size_t count) {
  if (count <= kSquareBlock) return sums_of_block(lines, data, dtype, count);
  constexpr size_t kParts = kSquareBlock / kSquareSums;
  size_t part = kSquareBlock;
  while (part * kParts < count) part *= kParts;
  Sums sums{};
  for (size_t at = 0; at < count; at += part) {
    const Sums more =
        sums_of_top_level(lines, data + at * size_of(dtype), dtype, std::min(part, count - at));
    for (size_t i = 0; i < kSquareSums; i++) sums[i] += more[i];
  }
  return sums;
}

}  // namespace

// The elements after the last whole line pass through a line of their own.
void update_with(const KernelTable& lines, const Update& update) {
  const Updater updater = lines.updaters[static_cast<size_t>(update.dtype)];
  const size_t size = size_of(update.dtype), state_size = size_of(state_dtype(update.dtype));
  const size_t rest = update.count % (kLineBytes / size), whole = update.count - rest;
  Update part = update;
  part.count = whole;
  updater(part);
  if (rest == 0) return;

  std::array<std::array<std::byte, 2 * kLineBytes>, 5> padded{};
  auto pad = [&](size_t index, const std::byte* array, size_t element) -> std::byte* {
    if (array == nullptr) return nullptr;
    std::memcpy(padded[index].data(), array + whole * element, rest * element);
    return padded[index].data();
  };
  part.count = kLineBytes / size;
  part.value = pad(0, update.value, size);
  part.grad = pad(1, update.grad, size);
  part.master = pad(2, update.master, state_size);
  part.first = pad(3, update.first, state_size);
  part.second = pad(4, update.second, state_size);
  updater(part);
  std::memcpy(update.value + whole * size, part.value, rest * size);
  for (auto state : {&Update::master, &Update::first, &Update::second}) {
    if (update.*state == nullptr) continue;
    std::memcpy(update.*state + whole * state_size, part.*state, rest * state_size);
  }
}

double sum_of_squares_with(const KernelTable& lines, const std::byte* data, DType dtype,
                           size_t count) {
  const Sums sums = sums_of_top_level(lines, data, dtype, count);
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
