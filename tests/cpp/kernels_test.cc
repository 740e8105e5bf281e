#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "kernels/instruction_set.h"
#include "kernels/reduce.h"
#include "kernels_reference.h"

namespace goc10d {
namespace {

using kernels::InstructionSet;
using reference::Bytes;

template <typename T>
Bytes bytes_of(const std::vector<T>& values) {
  const auto* begin = reinterpret_cast<const std::byte*>(values.data());
  return {begin, begin + values.size() * sizeof(T)};
}

template <typename Fn>
void for_each_op(DType dtype, const Fn& fn) {
  for (size_t op = 0; op < kernels::kReduceOpEnd; ++op) {
    if (supports(dtype, static_cast<ReduceOp>(op))) fn(static_cast<ReduceOp>(op));
  }
}

struct Layout {
  size_t dsts_in_place = 1;  // the last sources, which a careless kernel overwrites too early
  size_t dsts_apart = 0;
  size_t offset = 0;  // bytes between each array and the start of its allocation
};

// Runs every instruction set of this machine. All destinations must match the reference bit for
// bit, and no other byte may change.
void expect_reference(DType dtype, ReduceOp op, const std::vector<Bytes>& inputs, Layout layout) {
  constexpr size_t kGuardBytes = 64;
  const size_t bytes = inputs[0].size();
  std::vector<Bytes> before(inputs.size() + layout.dsts_apart,
                            Bytes(layout.offset + bytes + kGuardBytes, std::byte{0xa5}));
  std::vector<Bytes> arrays = before;
  std::vector<std::byte*> pointers;
  std::vector<double> factors;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (i < inputs.size()) std::copy_n(inputs[i].data(), bytes, &before[i][layout.offset]);
    pointers.push_back(&arrays[i][layout.offset]);
    factors.push_back(0.7 - 0.3 * static_cast<double>(i));
  }
  const auto restore = [&] { std::copy(before.begin(), before.end(), arrays.begin()); };
  const size_t first_dst = inputs.size() - layout.dsts_in_place;
  const Reduction reduction{dtype,
                            op,
                            bytes / size_of(dtype),
                            pointers.data(),
                            inputs.size(),
                            &pointers[first_dst],
                            pointers.size() - first_dst,
                            factors.data()};

  restore();
  const Bytes result = reference::reduce(reduction);
  std::vector<Bytes> want = before;
  for (size_t i = first_dst; i < want.size(); ++i) {
    std::copy_n(result.data(), bytes, &want[i][layout.offset]);
  }

  for (const auto set :
       {InstructionSet::kPortable, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    const kernels::KernelTable* table = kernels::kernels_for(set);
    if (table == nullptr) continue;
    restore();
    kernels::reduce_with(*table, reduction);
    for (size_t i = 0; i < arrays.size(); ++i) {
      const auto wrong = std::mismatch(want[i].begin(), want[i].end(), arrays[i].begin()).first;
      ASSERT_TRUE(wrong == want[i].end())
          << name_of(op) << " of " << inputs.size() << " x " << reduction.count << ' '
          << name_of(dtype) << " at offset " << layout.offset << ", instruction set "
          << static_cast<int>(set) << ": array " << i << " differs at byte "
          << wrong - want[i].begin();
    }
  }
}

class KernelsOfDType : public testing::TestWithParam<DType> {
 protected:
  static size_t element_size() { return size_of(GetParam()); }

  // The size of an element, or of half a complex one.
  static size_t scalar_size() {
    return GetParam() >= DType::kComplex64 ? element_size() / 2 : element_size();
  }

  // Floats are close in size, so that every addition rounds and their order shows. Integers are
  // odd, or else a long product would be zero.
  uint64_t random_scalar() {
    const uint64_t bits = random_();
    if (GetParam() == DType::kBool) return bits % 3 == 0 ? 0 : bits;
    if (GetParam() < DType::kFloat16) return bits % 16 == 0 ? bits : bits | 1;
    const uint64_t sign = uint64_t{1} << (8 * scalar_size() - 1);
    const uint64_t one = sign / 2 - least_normal();
    return (bits & sign) | (one - least_normal() + bits % (2 * least_normal()));
  }

  static uint64_t least_normal() {
    if (scalar_size() == 2) return GetParam() == DType::kBFloat16 ? 1 << 7 : 1 << 10;
    return uint64_t{1} << (scalar_size() == 8 ? 52 : 23);
  }

  // Zeros, denormals, extremes, infinities and NaNs, quiet and signalling, with both signs. As
  // integers they include 0, 1, -1 and the limits.
  static std::vector<uint64_t> special_scalars() {
    const uint64_t sign = uint64_t{1} << (8 * scalar_size() - 1);
    const uint64_t normal = least_normal();
    const uint64_t infinity = sign - normal;
    std::vector<uint64_t> scalars;
    for (const uint64_t bits :
         {uint64_t{0}, uint64_t{1}, uint64_t{3}, normal - 1, normal, sign / 2 - normal,
          infinity - 1, infinity, infinity + 1, infinity + normal / 2, sign - 1}) {
      scalars.insert(scalars.end(), {bits, bits | sign});
    }
    return scalars;
  }

  static void append(Bytes& array, uint64_t scalar) {
    for (size_t i = 0; i < scalar_size(); ++i) array.push_back(std::byte(scalar >> (8 * i)));
  }

  void expect_random(size_t sources, size_t count, Layout layout) {
    std::vector<Bytes> inputs(sources);
    for (Bytes& input : inputs) {
      while (input.size() < count * element_size()) append(input, random_scalar());
    }
    expect_all_ops(inputs, layout);
  }

  static void expect_all_ops(const std::vector<Bytes>& inputs, Layout layout) {
    for_each_op(GetParam(), [&](ReduceOp op) {
      if (!HasFailure()) expect_reference(GetParam(), op, inputs, layout);
    });
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
};

TEST_P(KernelsOfDType, EveryShortLength) {
  for (size_t count = 0; count * element_size() <= 200; ++count) {
    expect_random(2, count, {1 + count % 2, 0, count % 7});
    expect_random(3, count, {0, 1, count % 5});
  }
}

TEST_P(KernelsOfDType, LongArraysAtAnyAlignment) {
  for (const size_t offset : {0, 1, 2, 4, 8, 16, 32, 48, 63}) {
    expect_random(2, 4200 / element_size(), {2, 0, offset});
  }
}

TEST_P(KernelsOfDType, AnyNumberOfSourcesAndDestinations) {
  const size_t over_two_blocks = 8400 / element_size();
  for (const size_t sources : {1, 2, 3, 8, 9, 17}) {
    expect_random(sources, over_two_blocks, {sources, 1, 0});
    expect_random(sources, over_two_blocks, {0, 1, 3});
  }
  expect_random(1024, 80 / element_size(), {1024, 0, 0});
}

TEST_P(KernelsOfDType, EveryPairOfSpecialValues) {
  const std::vector<uint64_t> scalars = special_scalars();
  std::vector<Bytes> inputs(2);
  for (const uint64_t a : scalars) {
    Bytes left, right;
    for (const uint64_t b : scalars) {
      append(left, a);
      append(right, b);
    }
    expect_all_ops({left, right}, {});  // short, so that the edge kernels see them too
    inputs[0].insert(inputs[0].end(), left.begin(), left.end());
    inputs[1].insert(inputs[1].end(), right.begin(), right.end());
  }
  expect_all_ops(inputs, {});
  expect_all_ops({inputs[0], inputs[1], inputs[0]}, {});
}

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (size_t i = 1; i < kernels::kDTypeEnd; ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

INSTANTIATE_TEST_SUITE_P(All, KernelsOfDType, testing::ValuesIn(all_dtypes()),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST(Kernels, Every16BitFloat) {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  const Bytes all = bytes_of(patterns);
  // The mean of two neighbours is a tie for the rounding.
  std::rotate(patterns.begin(), patterns.begin() + 1, patterns.end());
  const Bytes neighbours = bytes_of(patterns);
  std::shuffle(patterns.begin(), patterns.end(), std::mt19937(16));
  const Bytes shuffled = bytes_of(patterns);

  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for_each_op(dtype, [&](ReduceOp op) {
      expect_reference(dtype, op, {all}, {});
      expect_reference(dtype, op, {all, neighbours}, {});
      expect_reference(dtype, op, {all, shuffled}, {});
    });
  }
}

// Reduces one element from each source through the public entry.
template <typename T>
T reduce_scalars(DType dtype, ReduceOp op, const std::vector<T>& values) {
  std::vector<const std::byte*> srcs(values.size());
  for (size_t i = 0; i < srcs.size(); ++i) srcs[i] = reinterpret_cast<const std::byte*>(&values[i]);
  T result{};
  auto* dst = reinterpret_cast<std::byte*>(&result);
  reduce({dtype, op, 1, srcs.data(), srcs.size(), &dst, 1, nullptr});
  return result;
}

TEST(Kernels, FoldsFromFirstToLast) {
  EXPECT_EQ(reduce_scalars<float>(DType::kFloat32, ReduceOp::kSum, {1e8, -1e8, 1}), 1);
  EXPECT_EQ(reduce_scalars<float>(DType::kFloat32, ReduceOp::kSum, {1, 1e8, -1e8}), 0);
}

TEST(Kernels, ShortFloatsRoundOnce) {
  // 2048 + 1 + 1 and 256 + 1 + 1: rounding at each step would lose both ones.
  EXPECT_EQ(reduce_scalars<uint16_t>(DType::kFloat16, ReduceOp::kSum, {0x6800, 0x3c00, 0x3c00}),
            0x6801);
  EXPECT_EQ(reduce_scalars<uint16_t>(DType::kBFloat16, ReduceOp::kSum, {0x4380, 0x3f80, 0x3f80}),
            0x4381);
  // The sum behind an average may pass the largest float16.
  EXPECT_EQ(reduce_scalars<uint16_t>(DType::kFloat16, ReduceOp::kAvg, {0x7bff, 0x7bff}), 0x7bff);
}

TEST(Kernels, MinAndMaxKeepNanAndOrderZeros) {
  const auto fold = [](ReduceOp op, const std::vector<uint32_t>& bits) {
    return reduce_scalars(DType::kFloat32, op, bits);
  };
  EXPECT_EQ(fold(ReduceOp::kMin, {1, 0xff800001, 2}), 0x7fc00000U);
  EXPECT_EQ(fold(ReduceOp::kMax, {1, 0xff800001, 2}), 0x7fc00000U);
  EXPECT_EQ(fold(ReduceOp::kMin, {0, 0x80000000, 0}), 0x80000000U);
  EXPECT_EQ(fold(ReduceOp::kMax, {0x80000000, 0, 0x80000000}), 0U);
}

TEST(Kernels, IntegersWrapAndBoolsStayZeroOrOne) {
  EXPECT_EQ(reduce_scalars<int32_t>(DType::kInt32, ReduceOp::kSum, {INT32_MAX, 1}), INT32_MIN);
  EXPECT_EQ(reduce_scalars<uint8_t>(DType::kBool, ReduceOp::kSum, {1, 1, 255}), 1);
  EXPECT_EQ(reduce_scalars<uint8_t>(DType::kBool, ReduceOp::kBitAnd, {1, 2}), 1);
  EXPECT_EQ(reduce_scalars<uint8_t>(DType::kBool, ReduceOp::kBitXor, {1, 2}), 0);
}

// The Go tests check the values of single elements, so these serve as the reference here.
void expect_conversion(DType to, DType from, const Bytes& src, size_t count, size_t offset) {
  Bytes want(offset + count * size_of(to) + 64, std::byte{0xa5});
  const Bytes before = want;
  for (size_t i = 0; i < count; ++i) {
    ASSERT_TRUE(convert(&want[offset + i * size_of(to)], to, &src[i * size_of(from)], from, 1));
  }
  for (const auto set :
       {InstructionSet::kPortable, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    const kernels::KernelTable* table = kernels::kernels_for(set);
    if (table == nullptr) continue;
    for (const Stores stores : {Stores::kCached, Stores::kStreaming}) {
      Bytes got = before;
      ASSERT_TRUE(
          kernels::convert_with(*table, {&got[offset], to, src.data(), from, count}, stores));
      ASSERT_TRUE(got == want) << count << " x " << name_of(from) << " to " << name_of(to) << " at "
                               << offset << ", set " << static_cast<int>(set);
    }
  }
}

TEST(Kernels, ConversionsHaveTheSameBitsAtAnyAddressAndWithEitherStores) {
  constexpr size_t kLongest = 2203;
  std::mt19937 random(1);
  Bytes src(kLongest * sizeof(double));
  // No element is a NaN, whose payload a widening may keep.
  for (std::byte& byte : src) byte = static_cast<std::byte>(random() & 0xbf);
  const auto floats = {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64};
  for (const DType to : floats) {
    for (const DType from : floats) {
      if (to == from) continue;
      for (const size_t offset : {0, 1, 8, 16, 32, 48}) {
        for (const size_t count : {size_t{0}, size_t{31}, size_t{96}, kLongest}) {
          expect_conversion(to, from, src, count, offset);
        }
      }
    }
  }
}

TEST(Kernels, SupportedOps) {
  for (const DType dtype : all_dtypes()) {
    std::string ops;
    for_each_op(dtype, [&](ReduceOp op) { ops.append(name_of(op)).append(" "); });
    EXPECT_EQ(ops, dtype >= DType::kComplex64 ? "Sum Avg PreMulSum "
                   : dtype >= DType::kFloat16 ? "Sum Avg Product Min Max PreMulSum "
                                              : "Sum Product Min Max BitAnd BitOr BitXor ")
        << name_of(dtype);
  }
}

TEST(Kernels, UnknownNumbersAreRefused) {
  for (const int number : {0, 16, 255}) {
    EXPECT_FALSE(supports(static_cast<DType>(number), ReduceOp::kSum));
    EXPECT_STREQ(name_of(static_cast<DType>(number)), "invalid");
  }
  EXPECT_FALSE(supports(DType::kFloat32, static_cast<ReduceOp>(9)));
  EXPECT_STREQ(name_of(static_cast<ReduceOp>(9)), "invalid");
}

}  // namespace
}  // namespace goc10d
