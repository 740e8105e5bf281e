// Element-wise reductions of several arrays, vectorised for the processor found at run time.
#pragma once

#include <cstddef>

#include "kernels/dtype.h"

namespace goc10d {

// Folds the sources from first to last and stores the result in every destination.
//
// The bits of an element depend on its inputs alone, never on the length, the alignment or the
// instruction set. 16-bit floats accumulate in float32 and round once.
struct Reduction {
  DType dtype;
  ReduceOp op;   // supports(dtype, op) must hold; kAvg divides by src_len
  size_t count;  // elements in each array
  const std::byte* const* srcs;
  size_t src_len;          // at least 1
  std::byte* const* dsts;  // each is one of the sources, or overlaps none of them
  size_t dst_len;          // at least 1
  const double* factors;   // for kPreMulSum, one per source
};

void reduce(const Reduction& reduction);

// A thread of a GPU reduces this many vectors at a time.
constexpr size_t kReducedVectors = 2;

// The arguments of convert, as a device takes them.
struct Conversion {
  std::byte* dst;
  DType to;
  const std::byte* src;
  DType from;
  size_t count;
};

// Converts between two float dtypes, rounding to nearest even. Returns false for any other pair.
bool convert(std::byte* dst, DType to, const std::byte* src, DType from, size_t count);

}  // namespace goc10d
