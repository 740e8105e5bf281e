#include "kernels/copy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "kernels/instruction_set.h"
#include "local/buffer_writer.h"

namespace goc10d {
namespace {

using kernels::InstructionSet;

// Compares the whole destination, so that a store beside the range shows.
template <typename Copy>
void expect_copies(const Copy& copy) {
  constexpr size_t kMost = 20'000;
  std::mt19937 random;
  std::vector<std::byte> src(kMost + 64);
  std::generate(src.begin(), src.end(), [&] { return static_cast<std::byte>(random() % 255 + 1); });
  for (size_t trial = 0; trial < 512; trial++) {
    size_t to = trial % 64;
    size_t from = random() % 64;
    size_t bytes = kLongCopyBytes + (trial % 3 == 0 ? trial : random() % (kMost - kLongCopyBytes));
    std::vector<std::byte> got(kMost + 128);
    std::vector<std::byte> want = got;
    std::copy_n(&src[from], bytes, &want[to]);
    copy(&got[to], &src[from], bytes);
    ASSERT_TRUE(got == want) << bytes << " bytes from offset " << from << " to " << to;
  }
}

TEST(Copy, EveryInstructionSetAtAnyAlignment) {
  for (auto set : {InstructionSet::kPortable, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    const kernels::KernelTable* table = kernels::kernels_for(set);
    if (table == nullptr) continue;  // this processor lacks it
    for (Stores stores : {Stores::kCached, Stores::kStreaming}) {
      expect_copies([&](std::byte* dst, const std::byte* src, size_t bytes) {
        kernels::copy_with(*table, dst, src, bytes, stores);
      });
    }
  }
}

TEST(Copy, ABufferWriterCopiesAlsoWhileItTimes) {
  local::BufferWriter writer;
  expect_copies([&](std::byte* dst, const std::byte* src, size_t n) { writer.copy(dst, src, n); });
}

}  // namespace
}  // namespace goc10d
