// Element types and reduce ops. Their numbers are part of the C ABI.
#pragma once

#include <cstddef>
#include <cstdint>

namespace goc10d {

enum class DType : uint8_t {
  kBool = 1,
  kInt8,
  kUint8,
  kInt16,
  kInt32,
  kInt64,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

// Numbered as in PyTorch.
enum class ReduceOp : uint8_t {
  kSum,
  kAvg,
  kProduct,
  kMin,
  kMax,
  kBitAnd,
  kBitOr,
  kBitXor,
  kPreMulSum,
};

// Bytes per element, or 0 for a number that names no type.
constexpr size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kInt8:
    case DType::kUint8:
      return 1;
    case DType::kInt16:
    case DType::kUint16:
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    case DType::kInt32:
    case DType::kUint32:
    case DType::kFloat32:
      return 4;
    case DType::kInt64:
    case DType::kUint64:
    case DType::kFloat64:
    case DType::kComplex64:
      return 8;
    case DType::kComplex128:
      return 16;
  }
  return 0;
}

// As Go spells them: "float32", "bfloat16", "Sum", "PreMulSum".
const char* name_of(DType dtype);
const char* name_of(ReduceOp op);

// Whether op is defined on dtype.
bool supports(DType dtype, ReduceOp op);

}  // namespace goc10d
