// The loops of the optimisers.
#pragma once

#include "kernels/instruction_set.h"
#include "kernels/loops.h"
#include "kernels/simd.h"

namespace goc10d::kernels {

// The Updater for float or double. The order of the operations is PyTorch's.
template <typename Isa, typename T>
struct UpdateLoop {
  using V = Vector<T, Isa::kBytes>;

  static void run(const Update& update) {
    if (update.second != nullptr) return adam(update);
    sgd(update);
  }

  static void sgd(const Update& update) {
    const Update u = update;  // a copy, which the stores cannot be thought to change
    const auto momentum = static_cast<T>(u.momentum), gain = static_cast<T>(u.gain);
    const auto step_size = static_cast<T>(u.step_size);
    for (size_t at = 0; at < u.count * sizeof(T); at += sizeof(V)) {
      const V value = load(u.value + at);
      V direction = gradient(u, value, at);
      if (u.first != nullptr) {
        const V buffer = momentum * load(u.first + at) + gain * direction;
        store(u.first + at, buffer);
        direction = u.nesterov ? direction + momentum * buffer : buffer;
      }
      store(u.value + at, value + step_size * direction);
    }
  }

  static void adam(const Update& update) {
    const Update u = update;
    const auto gain1 = static_cast<T>(1 - u.beta1), gain2 = static_cast<T>(1 - u.beta2);
    const auto beta2 = static_cast<T>(u.beta2), eps = static_cast<T>(u.eps);
    const auto value_scale = static_cast<T>(u.value_scale), step_size = static_cast<T>(u.step_size);
    const auto correction = static_cast<T>(u.second_correction);
    for (size_t at = 0; at < u.count * sizeof(T); at += sizeof(V)) {
      const V value = load(u.value + at), grad = gradient(u, value, at);
      const V old = load(u.first + at), first = old + gain1 * (grad - old);
      const V second = beta2 * load(u.second + at) + gain2 * grad * grad;
      store(u.first + at, first);
      store(u.second + at, second);
      const V denominator = Isa::sqrt(second) / correction + eps;
      store(u.value + at, value * value_scale + step_size * first / denominator);
    }
  }

  static GOC10D_INLINE V gradient(const Update& u, V value, size_t at) {
    const V scaled = load(u.grad + at) * static_cast<T>(u.grad_scale);
    return u.grad_decay == 0 ? scaled : scaled + static_cast<T>(u.grad_decay) * value;
  }

  static GOC10D_INLINE V load(const std::byte* from) {
    V x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
  }
  static GOC10D_INLINE void store(std::byte* to, V x) { __builtin_memcpy(to, &x, sizeof x); }
};

// The Updater for a 16-bit Format. It goes by tiles that stay in the first cache, or on a GPU in
// registers, so that memory is passed over once.
template <typename Isa, typename Format, size_t kTile = 128>
struct MasterLoop {
  using Convert = ConvertLoop<Isa, Format, float>;
  using Floats = Vector<float, Isa::kBytes>;
  using Words = Vector<uint64_t, Isa::kBytes>;

  static void run(const Update& update) {
    Update tile = update;
    Floats grad[kTile * sizeof(float) / sizeof(Floats)], spare[sizeof grad / sizeof(Floats)]{};
    tile.grad = bytes(grad);
    for (size_t i = 0; i < update.count; i += kTile) {
      auto state = [i](std::byte* array) { return array ? array + i * sizeof(float) : nullptr; };
      std::byte* value = update.value + 2 * i;
      tile.count = update.count - i < kTile ? update.count - i : kTile;
      tile.first = state(update.first);
      tile.second = state(update.second);
      if (update.master != nullptr) {
        tile.value = state(update.master);
        adopt_changes(tile.value, value, tile.count);
      } else {
        tile.value = bytes(spare);
        Convert::widen(tile.value, value, tile.count);
      }
      Convert::widen(bytes(grad), update.grad + 2 * i, tile.count);
      UpdateLoop<Isa, float>::run(tile);
      Convert::narrow(value, tile.value, tile.count);
    }
  }

  static GOC10D_INLINE void adopt_changes(std::byte* master, const std::byte* value, size_t count) {
    for (size_t at = 0; at < 2 * count; at += sizeof(Words)) {
      constexpr size_t kCount = sizeof(Words) / 2;
      Words rounded;
      Convert::narrow(bytes(&rounded), master + 2 * at, kCount);
      const Words changes = rounded ^ load_unaligned<Words>(value + at);
      uint64_t any = 0;
      for (size_t lane = 0; lane < sizeof(Words) / sizeof any; ++lane) any |= changes[lane];
      if (any == 0) continue;

      Floats expected[2], found[2];
      Convert::widen(bytes(expected), bytes(&rounded), kCount);
      Convert::widen(bytes(found), value + at, kCount);
      for (size_t part = 0; part < 2; ++part) {
        std::byte* floats = master + 2 * at + part * sizeof(Floats);
        const auto is_kept = lanes_of<int32_t>(expected[part]) == lanes_of<int32_t>(found[part]);
        store_unaligned(floats, is_kept ? load_unaligned<Floats>(floats) : found[part]);
      }
    }
  }

  static GOC10D_INLINE std::byte* bytes(void* vectors) { return static_cast<std::byte*>(vectors); }
};

// A SquareSummer. Element i goes to sum i % kSquareSums, however wide the vectors are.
template <typename Isa, typename T>
struct SquareLoop {
  static constexpr size_t kLanes = Isa::kBytes / sizeof(double);
  static constexpr size_t kVectors = kSquareSums / kLanes;
  using Doubles = Vector<decltype(T{} + 0.0), Isa::kBytes>;

  static void run(const std::byte* data, size_t count, double* sums) {
    Doubles totals[kVectors];
    __builtin_memcpy(totals, sums, sizeof totals);
    for (size_t i = 0; i < count; i += kSquareSums) {
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v) {
        Vector<T, kLanes * sizeof(T)> x;
        __builtin_memcpy(&x, data + (i + v * kLanes) * sizeof(T), sizeof x);
        const Doubles wide = __builtin_convertvector(x, Doubles);
        totals[v] += wide * wide;
      }
    }
    __builtin_memcpy(sums, totals, sizeof totals);
  }
};

}  // namespace goc10d::kernels
