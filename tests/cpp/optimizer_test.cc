#include "kernels/optimizer.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "kernels/instruction_set.h"

namespace goc10d {
namespace {

using kernels::InstructionSet;

template <typename T>
using Arrays = std::array<std::vector<T>, 4>;  // value, grad, first and second

// The arrays have an element more at each end, so that a store beside the range shows.
template <typename T>
Arrays<T> random_arrays(size_t count) {
  std::mt19937 random(count);
  Arrays<T> arrays;
  for (auto& array : arrays) {
    for (size_t i = 0; i < count + 2; i++)
      array.push_back(std::uniform_real_distribution<T>(0.5, 2)(random));
  }
  return arrays;
}

template <typename T>
Update on(Arrays<T>& arrays, size_t moments, size_t from, size_t count) {
  auto at = [&](size_t i) { return reinterpret_cast<std::byte*>(&arrays[i][from]); };
  Update u{};
  u.dtype = sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  u.count = count, u.value = at(0), u.grad = at(1);
  u.first = moments > 0 ? at(2) : nullptr, u.second = moments > 1 ? at(3) : nullptr;
  u.grad_scale = 0.5, u.grad_decay = 0.1, u.value_scale = 0.99, u.step_size = -0.01;
  u.momentum = 0.9, u.gain = 0.8, u.nesterov = count % 2 == 1;
  u.beta1 = 0.9, u.beta2 = 0.99, u.eps = 1e-3, u.second_correction = 0.3;
  return u;
}

// PyTorch's numbers are checked from Go. This shows that neither the width nor the cut matters.
template <typename T>
void expect_the_bits_of_one_element_at_a_time(const kernels::KernelTable& table) {
  for (size_t count = 0; count < 70; count++) {
    for (size_t moments = 0; moments <= 2; moments++) {
      Arrays<T> got = random_arrays<T>(count), want = got;
      const Update whole = on(got, moments, 1, count);
      kernels::update_with(table, whole);
      for (size_t i = 1; i <= count; i++) {
        Update one = on(want, moments, i, 1);
        one.nesterov = whole.nesterov;
        kernels::update_with(kernels::kPortableKernels, one);
      }
      ASSERT_EQ(got, want) << count << " elements, " << moments << " moments";
      if (count > 0) {
        ASSERT_NE(got[0], random_arrays<T>(count)[0]);
      }

      double plain = 0;
      for (size_t i = 1; i <= count; i++) plain += double{got[1][i]} * got[1][i];
      const double sum = kernels::sum_of_squares_with(table, whole.grad, whole.dtype, count);
      ASSERT_NEAR(sum, plain, 1e-12);
      ASSERT_EQ(sum, kernels::sum_of_squares_with(kernels::kPortableKernels, whole.grad,
                                                  whole.dtype, count));
    }
  }
}

TEST(OptimizerKernels, EveryInstructionSetGivesTheSameBits) {
  for (auto set : {InstructionSet::kPortable, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    const kernels::KernelTable* table = kernels::kernels_for(set);
    if (table == nullptr) continue;  // this processor lacks it
    expect_the_bits_of_one_element_at_a_time<float>(*table);
    expect_the_bits_of_one_element_at_a_time<double>(*table);
  }
}

// The masters are random, so most are replaced in the first step, and kept in the second.
void expect_the_same_bits_with_a_master(const kernels::KernelTable& table, DType dtype) {
  for (size_t count : {1, 31, 32, 33, 128, 129, 300}) {
    auto train = [&](const kernels::KernelTable& lines, size_t part) {
      Arrays<float> x = random_arrays<float>(count);
      std::vector<uint16_t> value(count + 2), grad(count + 2);
      auto bytes = [](auto& element) { return reinterpret_cast<std::byte*>(&element); };
      convert(bytes(value[0]), dtype, bytes(x[2][0]), DType::kFloat32, count + 2);
      convert(bytes(grad[0]), dtype, bytes(x[1][0]), DType::kFloat32, count + 2);
      for (size_t i = 0; i < 2 * count; i += part) {
        const size_t at = 1 + i % count;
        Update u = on(x, 2, at, part);
        u.dtype = dtype, u.master = u.value, u.value = bytes(value[at]), u.grad = bytes(grad[at]);
        kernels::update_with(lines, u);
      }
      return std::pair(x, value);
    };
    ASSERT_EQ(train(table, count), train(kernels::kPortableKernels, 1)) << count << " elements";
  }
}

TEST(OptimizerKernels, EveryInstructionSetGivesTheSameMasters) {
  for (auto set : {InstructionSet::kPortable, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    const kernels::KernelTable* table = kernels::kernels_for(set);
    if (table == nullptr) continue;  // this processor lacks it
    expect_the_same_bits_with_a_master(*table, DType::kFloat16);
    expect_the_same_bits_with_a_master(*table, DType::kBFloat16);
  }
}

TEST(OptimizerKernels, AdamFollowsItsFormula) {
  Arrays<double> x = random_arrays<double>(1);
  const double grad = 0.5 * x[1][1] + 0.1 * x[0][1];
  const double first = 0.9 * x[2][1] + 0.1 * grad, second = 0.99 * x[3][1] + 0.01 * grad * grad;
  const double want = 0.99 * x[0][1] - 0.01 * first / (std::sqrt(second) / 0.3 + 1e-3);
  update(on(x, 2, 1, 1));
  EXPECT_NEAR(x[0][1], want, 1e-14);
}

}  // namespace
}  // namespace goc10d
