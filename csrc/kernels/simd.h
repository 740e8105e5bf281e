// Vectors of any width, in the extension that GCC and Clang share.
//
// This header and those built on it are compiled once for each instruction set, under that set's
// target pragma. The linker must never pick one set's copy of a function for another, so each
// function is either always inlined or a template over a type that is private to the set's file.
#pragma once

#include <cstddef>
#include <cstdint>

// A fused multiply-add rounds once where the other instruction sets round twice. cgo refuses
// -ffp-contract=off, hence the pragmas.
#if defined(__clang__)
#pragma clang fp contract(off)
#else
#pragma GCC optimize("fp-contract=off")
#endif

#define GOC10D_INLINE inline __attribute__((always_inline))

namespace goc10d::kernels {

template <typename T, size_t kBytes>
using Vector __attribute__((vector_size(kBytes))) = T;

// The same bits, as lanes of T.
template <typename T, typename V>
GOC10D_INLINE Vector<T, sizeof(V)> lanes_of(V vector) {
  return reinterpret_cast<Vector<T, sizeof(V)>>(vector);
}

// The given 32-bit lanes of a followed by b. GCC moves lanes one by one unless it is told so.
template <size_t... kLane, typename V>
GOC10D_INLINE V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kLane...);
#else
  return __builtin_shuffle(a, b, Vector<uint32_t, sizeof(V)>{kLane...});
#endif
}

template <typename T>
GOC10D_INLINE T load_unaligned(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
GOC10D_INLINE void store_unaligned(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

}  // namespace goc10d::kernels
