// The kernels of each instruction set. Only tests need to choose one: reduce() takes the best.
#pragma once

#include <cstddef>

#include "kernels/copy.h"
#include "kernels/dtype.h"
#include "kernels/optimizer.h"
#include "kernels/quantize.h"
#include "kernels/reduce.h"

namespace goc10d::kernels {

// Reduces bytes [begin, end) of the arrays.
using Kernel = void (*)(const Reduction& reduction, size_t begin, size_t end);
// Converts as many elements as fill whole lines with 16-bit floats. To stream, dst is aligned.
using Converter = void (*)(std::byte* dst, const std::byte* src, size_t count, Stores stores);
// Copies whole lines to an aligned destination.
using Copier = void (*)(std::byte* dst, const std::byte* src, size_t bytes);
// Updates as many elements as fill whole lines.
using Updater = void (*)(const Update& update);
// Adds the squares of a multiple of kSquareSums elements to that many sums.
using SquareSummer = void (*)(const std::byte* data, size_t count, double* sums);

constexpr size_t kDTypeEnd = static_cast<size_t>(DType::kComplex128) + 1;
constexpr size_t kReduceOpEnd = static_cast<size_t>(ReduceOp::kPreMulSum) + 1;

// A kernel for each dtype and op, null where the op is not defined.
struct KernelTable {
  Kernel kernels[kDTypeEnd][kReduceOpEnd];
  Converter converters[kDTypeEnd][kDTypeEnd];  // by the dtypes of dst and src
  Copier copiers[2];                           // by Stores
  Updater updaters[kDTypeEnd];
  SquareSummer square_summers[kDTypeEnd];
  Quantizer quantizer;

  constexpr Kernel at(DType dtype, ReduceOp op) const {
    return kernels[static_cast<size_t>(dtype)][static_cast<size_t>(op)];
  }
};

// The kernels of an instruction set take whole lines of this size, at any address.
constexpr size_t kLineBytes = 64;

extern const KernelTable kPortableKernels;
extern const KernelTable kAvx2Kernels;    // x86-64 only
extern const KernelTable kAvx512Kernels;  // x86-64 only

// These reduce any whole number of elements, and serve for what is left beside the lines.
extern const KernelTable kEdgeKernels;

enum class InstructionSet { kPortable, kAvx2, kAvx512 };

// The kernels of an instruction set, or null if this machine lacks it.
const KernelTable* kernels_for(InstructionSet set);

// The kernels of the widest instruction set that this machine has.
const KernelTable& best_kernels();

// As update() and sum_of_squares(), with the given kernels.
void update_with(const KernelTable& lines, const Update& update);
double sum_of_squares_with(const KernelTable& lines, const std::byte* data, DType dtype,
                           size_t count);

// As reduce(), with the given kernels.
void reduce_with(const KernelTable& lines, const Reduction& reduction);

// As convert(), with the given kernels.
bool convert_with(const KernelTable& lines, const Conversion& conversion, Stores stores);

// As copy_long(), with the given kernels.
void copy_with(const KernelTable& lines, std::byte* dst, const std::byte* src, size_t bytes,
               Stores stores);

}  // namespace goc10d::kernels
