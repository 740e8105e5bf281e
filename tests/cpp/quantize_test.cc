#include "kernels/quantize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "capi/goc10d.h"
#include "kernels/instruction_set.h"

namespace goc10d {
namespace {

using kernels::InstructionSet;

constexpr size_t kElements = QuantizedBlock::kElements;
constexpr float kBeyond = 12345;

// Returns the average of two arrays, which lie end to end, and the element that follows it.
std::vector<float> average(const kernels::Quantizer& kernels, const std::vector<float>& both) {
  const size_t count = both.size() / 2, blocks = (count + kElements - 1) / kElements;
  std::vector<QuantizedBlock> terms(2 * blocks), sum(blocks);
  kernels::quantize_with(kernels, terms.data(), both.data(), count);
  kernels::quantize_with(kernels, terms.data() + blocks, both.data() + count, count);
  kernels::sum_quantized_with(kernels, sum.data(), terms.data(), blocks, 2, 2);
  std::vector<float> result(count + 1, kBeyond);
  kernels::dequantize_with(kernels, result.data(), sum.data(), count);
  return result;
}

void expect_the_portable_bits(const std::vector<float>& both, const std::vector<float>& want) {
  for (auto set : {InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    const kernels::KernelTable* table = kernels::kernels_for(set);
    if (table == nullptr) continue;  // this processor lacks it
    const std::vector<float> got = average(table->quantizer, both);
    ASSERT_EQ(std::memcmp(got.data(), want.data(), want.size() * sizeof(float)), 0);
  }
}

TEST(QuantizeKernels, EveryInstructionSetRoundsAlikeAndByHalfAStep) {
  for (const size_t count : {0, 1, 63, 255, 256, 257, 1000}) {
    for (const float top : {0.0F, 1e-39F, 1e-20F, 1.0F, std::numeric_limits<float>::max()}) {
      std::mt19937 random(count);
      std::vector<float> both(2 * count);
      for (float& x : both) x = std::uniform_real_distribution<float>(-1, 1)(random) * top;
      const std::vector<float> got = average(kernels::kPortableKernels.quantizer, both);
      ASSERT_EQ(got[count], kBeyond);
      for (size_t i = 0; i < count; i++) {
        ASSERT_NEAR(got[i], (double{both[i]} + both[count + i]) / 2, 2.002 * top / 254);
      }
      expect_the_portable_bits(both, got);
    }
  }
}

TEST(QuantizeKernels, WhatIsNotFiniteKeepsItsPlace) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (size_t at = 0; at < kElements; at++) {
    for (const float special : {kInfinity, -kInfinity, std::nanf("")}) {
      std::vector<float> both(2 * kElements, -3);
      both[at] = special;
      std::vector<float> got = average(kernels::kPortableKernels.quantizer, both);
      expect_the_portable_bits(both, got);
      ASSERT_TRUE(std::isnan(special) ? std::isnan(got[at]) : got[at] == special) << at;
      ASSERT_EQ(static_cast<size_t>(std::count(got.begin(), got.end(), -3.0F)), kElements - 1);
    }
  }
}

TEST(QuantizeKernels, TheCInterfaceRefusesBadArguments) {
  goc10d_quantized_block block{}, sum{};
  float x = 0;
  for (goc10d_error* error : {goc10d_quantize(nullptr, &x, 1), goc10d_dequantize(&x, nullptr, 1),
                              goc10d_sum_quantized(&sum, &block, 1, 1, 0)}) {
    ASSERT_NE(error, nullptr);
    EXPECT_EQ(error->code, GOC10D_INVALID);
    goc10d_error_free(error);
  }
}

}  // namespace
}  // namespace goc10d
