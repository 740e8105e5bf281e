// The arithmetic of the optimisers, vectorised for the processor found at run time.
//
// As with reductions, the bits of an element depend on its inputs alone. So a parameter gets the
// same update whether it is whole or cut into shards.
#pragma once

#include <cstddef>

#include "kernels/dtype.h"

namespace goc10d {

// One step of SGD or Adam, in one pass. The caller works out the scalars from the step count.
//
// The step of a 16-bit value is made on its master, which is then rounded into the value. An
// element that is not the rounding of its master has been set by someone else, and replaces that.
struct Update {
  DType dtype;  // of the value and the gradient; the other arrays have state_dtype(dtype)
  size_t count;
  std::byte* value;
  const std::byte* grad;
  std::byte* master;  // only for a 16-bit value, which without one loses what rounding drops
  std::byte* first;   // SGD's momentum buffer or Adam's first moment; null for plain SGD
  std::byte* second;  // Adam's second moment; null for SGD

  double grad_scale;  // the gradient that counts is grad_scale * grad + grad_decay * value
  double grad_decay;
  double value_scale;  // AdamW's weight decay
  double step_size;    // what the direction is multiplied by, so negative

  double momentum, gain;  // SGD: first = momentum * first + gain * gradient
  bool nesterov;
  double beta1, beta2, eps;
  double second_correction;  // Adam: the root of the second moment is divided by it
};

constexpr DType state_dtype(DType dtype) { return size_of(dtype) == 2 ? DType::kFloat32 : dtype; }

void update(const Update& update);

// A sum of squares is added in one order on the host and on a GPU, so that replicas on both clip
// alike. Each block of kSquareBlock elements gives kSquareSums sums, and its element i goes to sum
// i % kSquareSums. The sums of all blocks are the elements of the next level, which is added in the
// same way. The sums of the level with one block are added from first to last.
constexpr size_t kSquareSums = 16;
constexpr size_t kSquareBlock = 2048;

// One such level, as a GPU takes it. The arrays are aligned to their elements.
struct BlockSums {
  double* dst;
  const std::byte* src;
  DType dtype;  // of src
  size_t count;
  bool squares;  // as the first level does

  constexpr size_t dst_count() const {
    return (count + kSquareBlock - 1) / kSquareBlock * kSquareSums;
  }
};

// Takes any float, and adds in float64.
double sum_of_squares(const std::byte* data, DType dtype, size_t count);

}  // namespace goc10d
