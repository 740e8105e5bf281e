#include "core/tensor.h"

#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <vector>

namespace goc10d {
namespace {

std::byte* bytes_of(std::vector<uint8_t>& values) {
  return reinterpret_cast<std::byte*>(values.data());
}

// The view has two blocks of three rows, with gaps after each row and each block.
void expect_copies(int64_t length, int64_t step, size_t first, size_t count) {
  SCOPED_TRACE(::testing::Message() << "rows of " << length << ", " << step << " apart, from "
                                    << first << " for " << count);
  std::array<int64_t, 3> shape{2, 3, length};
  int64_t pitch = length * step + 5;
  std::array<int64_t, 3> strides{3 * pitch + 7, pitch, step};
  std::vector<uint8_t> memory(2 * strides[0], 0);
  std::vector<uint8_t> flat(count);
  std::iota(flat.begin(), flat.end(), 1);
  std::vector<uint8_t> want = memory;
  for (size_t i = first; i < first + count; i++) {
    size_t row = i / length;
    want[row / 3 * strides[0] + row % 3 * pitch + i % length * step] = flat[i - first];
  }

  Tensor view{bytes_of(memory), static_cast<size_t>(6 * length), DType::kUint8, {}, 3, shape.data(),
              strides.data()};
  Slice slice{&view, first, count};
  slice.unpack(bytes_of(flat));
  EXPECT_EQ(memory, want);
  std::vector<uint8_t> packed(count);
  slice.pack(bytes_of(packed));
  EXPECT_EQ(packed, flat);
}

TEST(Slice, PacksAndUnpacksRowsOfAnyLength) {
  for (int64_t length = 1; length < 300; length++) {
    for (int64_t step : {1, 2}) expect_copies(length, step, 0, 6 * length);
  }
}

TEST(Slice, MayStartAndEndWithinARow) {
  constexpr size_t kLength = 5;
  for (size_t first = 0; first < 6 * kLength; first++) {
    for (size_t count = 0; first + count <= 6 * kLength; count++)
      expect_copies(kLength, 1, first, count);
  }
}

}  // namespace
}  // namespace goc10d
