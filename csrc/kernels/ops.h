// The reduce ops on vectors. Each computes finish(combine(... combine(enter(a), enter(b)) ...)).
#pragma once

#include "kernels/simd.h"

namespace goc10d::kernels {

// The defaults, which leave values as they are.
struct Op {
  static constexpr bool kUsesFactors = false;

  template <typename V, typename T>
  static GOC10D_INLINE V enter(V x, T /*factor*/) {
    return x;
  }
  template <typename V, typename T>
  static GOC10D_INLINE V finish(V x, T /*source_count*/) {
    return x;
  }
};

struct Sum : Op {
  template <typename V>
  static GOC10D_INLINE V combine(V a, V b) {
    return a + b;
  }
};

struct Avg : Sum {
  template <typename V, typename T>
  static GOC10D_INLINE V finish(V x, T source_count) {
    return x / source_count;
  }
};

struct PreMulSum : Sum {
  static constexpr bool kUsesFactors = true;

  template <typename V, typename T>
  static GOC10D_INLINE V enter(V x, T factor) {
    return x * factor;
  }
};

struct Product : Op {
  template <typename V>
  static GOC10D_INLINE V combine(V a, V b) {
    return a * b;
  }
};

struct Min : Op {
  template <typename V>
  static GOC10D_INLINE V combine(V a, V b) {
    return a < b ? a : b;
  }
};

struct Max : Op {
  template <typename V>
  static GOC10D_INLINE V combine(V a, V b) {
    return a > b ? a : b;
  }
};

// IEEE 754's minimum: NaN wins, and -0 is below +0. Those are the cases in which the two orders
// of comparison pick different operands, and the union of their bits is then a NaN or -0.
struct FloatMin : Op {
  template <typename V>
  static GOC10D_INLINE V combine(V a, V b) {
    return reinterpret_cast<V>(lanes_of<uint32_t>(Min::combine(a, b)) |
                               lanes_of<uint32_t>(Min::combine(b, a)));
  }
};

// max(a, b) = -min(-a, -b).
struct FloatMax : FloatMin {
  template <typename V, typename T>
  static GOC10D_INLINE V enter(V x, T /*factor*/) {
    return -x;
  }
  template <typename V, typename T>
  static GOC10D_INLINE V finish(V x, T /*source_count*/) {
    return -x;
  }
};

struct BitAnd : Op {
  template <typename V>
  static GOC10D_INLINE V combine(V a, V b) {
    return a & b;
  }
};

struct BitOr : Op {
  template <typename V>
  static GOC10D_INLINE V combine(V a, V b) {
    return a | b;
  }
};

struct BitXor : Op {
  template <typename V>
  static GOC10D_INLINE V combine(V a, V b) {
    return a ^ b;
  }
};

}  // namespace goc10d::kernels
