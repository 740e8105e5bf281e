// What the kernels must compute, one element at a time and sharing no code with them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/reduce.h"

namespace goc10d::reference {

using Bytes = std::vector<std::byte>;

// A 16-bit float, converted by arithmetic where the kernels shift bits.
template <int kMantissaBits>
struct ShortFloat {
  static constexpr int kOne = 1 << kMantissaBits;
  static constexpr int kInfinity = 0x8000 - kOne;
  static constexpr int kMinExponent = 2 - (1 << (14 - kMantissaBits));

  static float decode(uint16_t bits) {
    const int magnitude = bits & 0x7fff;
    if (magnitude > kInfinity) return NAN;
    const int binade = std::max(magnitude / kOne - 1, 0);
    const float value = magnitude == kInfinity
                            ? INFINITY
                            : std::ldexp(static_cast<float>(magnitude - binade * kOne),
                                         binade + kMinExponent - kMantissaBits);
    return bits == magnitude ? value : -value;
  }

  static uint16_t encode(float value) {
    if (std::isnan(value)) return kInfinity + kOne / 2;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | kInfinity;
    const int exponent = value == 0 ? kMinExponent : std::max(std::ilogb(value), kMinExponent);
    const auto steps = std::lrint(std::ldexp(std::fabs(value), kMantissaBits - exponent));
    const int magnitude = (exponent - kMinExponent) * kOne + static_cast<int>(steps);
    return sign | std::min(magnitude, kInfinity);
  }
};
using Float16 = ShortFloat<10>;
using BFloat16 = ShortFloat<7>;

template <typename T>
struct NativeFloat {
  static T decode(T value) { return value; }
  static T encode(T value) {
    return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
  }
};

template <typename T>
T fold_floats(const Reduction& r, const std::vector<T>& inputs) {
  T result = 0;
  for (size_t s = 0; s < inputs.size(); ++s) {
    // Volatile, so that no compiler fuses the product with the sum.
    const volatile T scaled =
        r.op == ReduceOp::kPreMulSum ? inputs[s] * static_cast<T>(r.factors[s]) : inputs[s];
    const T x = scaled;
    if (s == 0 || std::isnan(x)) {
      result = x;
    } else if (r.op == ReduceOp::kMin) {
      if (x < result || (x == result && std::signbit(x))) result = x;
    } else if (r.op == ReduceOp::kMax) {
      if (x > result || (x == result && !std::signbit(x))) result = x;
    } else {
      result = r.op == ReduceOp::kProduct ? result * x : result + x;
    }
  }
  return r.op == ReduceOp::kAvg ? result / static_cast<T>(inputs.size()) : result;
}

template <typename T>
T combine_integers(ReduceOp op, T a, T b) {
  switch (op) {
    case ReduceOp::kSum:
      return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
    case ReduceOp::kProduct:
      return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
    case ReduceOp::kMin:
      return std::min(a, b);
    case ReduceOp::kMax:
      return std::max(a, b);
    case ReduceOp::kBitAnd:
      return a & b;
    case ReduceOp::kBitOr:
      return a | b;
    default:
      return a ^ b;
  }
}

// Calls fold with each position's values from all the sources.
template <typename Stored, typename Fold>
Bytes map_elements(const Reduction& r, Fold fold) {
  Bytes out(r.count * size_of(r.dtype));
  std::vector<Stored> column(r.src_len);
  for (size_t at = 0; at < out.size(); at += sizeof(Stored)) {
    for (size_t s = 0; s < r.src_len; ++s) std::memcpy(&column[s], r.srcs[s] + at, sizeof(Stored));
    const Stored result = fold(column);
    std::memcpy(&out[at], &result, sizeof result);
  }
  return out;
}

template <typename Stored, typename Codec = NativeFloat<Stored>>
Bytes reduce_floats(const Reduction& r) {
  std::vector<decltype(Codec::decode(0))> inputs(r.src_len);
  return map_elements<Stored>(r, [&](const std::vector<Stored>& column) {
    std::transform(column.begin(), column.end(), inputs.begin(), Codec::decode);
    return Codec::encode(fold_floats(r, inputs));
  });
}

// T is the integer itself, or bool for a byte that is read as one.
template <typename Stored, typename T = Stored>
Bytes reduce_integers(const Reduction& r) {
  return map_elements<Stored>(r, [&](const std::vector<Stored>& column) {
    T result = column[0];
    for (size_t s = 1; s < r.src_len; ++s) result = combine_integers<T>(r.op, result, column[s]);
    return result;
  });
}

// The bytes that belong in each destination.
inline Bytes reduce(const Reduction& r) {
  switch (r.dtype) {
    case DType::kBool:
      return reduce_integers<uint8_t, bool>(r);
    case DType::kInt8:
      return reduce_integers<int8_t>(r);
    case DType::kUint8:
      return reduce_integers<uint8_t>(r);
    case DType::kInt16:
      return reduce_integers<int16_t>(r);
    case DType::kUint16:
      return reduce_integers<uint16_t>(r);
    case DType::kInt32:
      return reduce_integers<int32_t>(r);
    case DType::kUint32:
      return reduce_integers<uint32_t>(r);
    case DType::kInt64:
      return reduce_integers<int64_t>(r);
    case DType::kUint64:
      return reduce_integers<uint64_t>(r);
    case DType::kFloat16:
      return reduce_floats<uint16_t, Float16>(r);
    case DType::kBFloat16:
      return reduce_floats<uint16_t, BFloat16>(r);
    case DType::kFloat32:
    case DType::kComplex64:
      return reduce_floats<float>(r);
    case DType::kFloat64:
    case DType::kComplex128:
      return reduce_floats<double>(r);
  }
  return {};
}

}  // namespace goc10d::reference
