#include "kernels/dtype.h"

#include "kernels/instruction_set.h"

namespace goc10d {

using kernels::kDTypeEnd;
using kernels::kReduceOpEnd;

const char* name_of(DType dtype) {
  static constexpr const char* kNames[kDTypeEnd] = {
      "invalid", "bool",   "int8",    "uint8",    "int16",   "int32",   "int64",     "uint16",
      "uint32",  "uint64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};
  const auto index = static_cast<size_t>(dtype);
  return index < kDTypeEnd ? kNames[index] : "invalid";
}

const char* name_of(ReduceOp op) {
  static constexpr const char* kNames[kReduceOpEnd] = {
      "Sum", "Avg", "Product", "Min", "Max", "BitAnd", "BitOr", "BitXor", "PreMulSum"};
  const auto index = static_cast<size_t>(op);
  return index < kReduceOpEnd ? kNames[index] : "invalid";
}

bool supports(DType dtype, ReduceOp op) {
  return static_cast<size_t>(dtype) < kDTypeEnd && static_cast<size_t>(op) < kReduceOpEnd &&
         kernels::kEdgeKernels.at(dtype, op) != nullptr;
}

}  // namespace goc10d
