#include "kernels/reduce.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "kernels/instruction_set.h"

namespace goc10d {
namespace kernels {
namespace {

// From this size on, stores that stay within a cache line repay the extra call that aligns them.
constexpr size_t kAlignFromBytes = 4096;

#if defined(__x86_64__)
// Clang's __builtin_cpu_supports does not know F16C.
bool has_f16c() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}
#endif

// The bytes before the first destination reaches a line boundary, if whole elements get it there.
size_t bytes_to_align(const Reduction& reduction) {
  const size_t gap = -reinterpret_cast<uintptr_t>(reduction.dsts[0]) % kLineBytes;
  return (gap & (size_of(reduction.dtype) - 1)) == 0 ? gap : 0;
}

// The elements that a Converter takes at a time.
constexpr size_t kPerLine = kLineBytes / 2;

Conversion part_of(const Conversion& c, size_t first, size_t count) {
  return {c.dst + first * size_of(c.to), c.to, c.src + first * size_of(c.from), c.from, count};
}

// Converts fewer elements than a Converter takes.
void convert_edge(Converter converter, const Conversion& c) {
  if (c.count == 0) return;
  std::array<std::byte, kPerLine * sizeof(double)> in{}, out{};
  std::memcpy(in.data(), c.src, c.count * size_of(c.from));
  converter(out.data(), in.data(), kPerLine, Stores::kCached);
  std::memcpy(c.dst, out.data(), c.count * size_of(c.to));
}

void convert_by(Converter converter, const Conversion& c, Stores stores) {
  const size_t size = size_of(c.to), gap = -reinterpret_cast<uintptr_t>(c.dst) % kLineBytes;
  const bool aligns = gap == 0 || (gap % size == 0 && c.count * size >= kAlignFromBytes);
  const size_t begin = aligns ? gap / size : 0, end = c.count - (c.count - begin) % kPerLine;
  const Conversion lines = part_of(c, begin, end - begin);
  convert_edge(converter, part_of(c, 0, begin));
  converter(lines.dst, lines.src, lines.count, aligns ? stores : Stores::kCached);
  convert_edge(converter, part_of(c, end, c.count - end));
}

}  // namespace

const KernelTable* kernels_for(InstructionSet set) {
#if defined(__x86_64__)
  __builtin_cpu_init();  // A static constructor may get here before the runtime's own has run.
  if (set == InstructionSet::kAvx512 && __builtin_cpu_supports("avx512f") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return &kAvx512Kernels;
  }
  if (set == InstructionSet::kAvx2 && __builtin_cpu_supports("avx2") && has_f16c()) {
    return &kAvx2Kernels;
  }
#endif
  return set == InstructionSet::kPortable ? &kPortableKernels : nullptr;
}

const KernelTable& best_kernels() {
  for (const InstructionSet set : {InstructionSet::kAvx512, InstructionSet::kAvx2}) {
    if (const KernelTable* table = kernels_for(set)) return *table;
  }
  return kPortableKernels;
}

void reduce_with(const KernelTable& lines, const Reduction& reduction) {
  const size_t bytes = reduction.count * size_of(reduction.dtype);
  const size_t begin = bytes < kAlignFromBytes ? 0 : bytes_to_align(reduction);
  const size_t end = bytes - (bytes - begin) % kLineBytes;
  const Kernel edge = kEdgeKernels.at(reduction.dtype, reduction.op);
  if (begin > 0) edge(reduction, 0, begin);
  if (begin < end) lines.at(reduction.dtype, reduction.op)(reduction, begin, end);
  if (end < bytes) edge(reduction, end, bytes);
}

bool convert_with(const KernelTable& lines, const Conversion& c, Stores stores) {
  const auto between = [&](DType to, DType from) {
    return lines.converters[static_cast<size_t>(to)][static_cast<size_t>(from)];
  };
  if (const Converter converter = between(c.to, c.from)) {
    convert_by(converter, c, stores);
    return true;
  }
  // One 16-bit format reaches the other through float32, which holds both exactly.
  const Converter widen = between(DType::kFloat32, c.from), narrow = between(c.to, DType::kFloat32);
  if (widen == nullptr || narrow == nullptr) return false;
  constexpr size_t kBatch = 1024;
  alignas(kLineBytes) std::array<std::byte, kBatch * sizeof(float)> floats{};
  for (size_t at = 0; at < c.count; at += kBatch) {
    const Conversion batch = part_of(c, at, std::min(kBatch, c.count - at));
    convert_by(widen, {floats.data(), DType::kFloat32, batch.src, c.from, batch.count},
               Stores::kCached);
    convert_by(narrow, {batch.dst, c.to, floats.data(), DType::kFloat32, batch.count},
               Stores::kCached);
  }
  return true;
}

// The first and the last line are copied apart, since dst may hold only a part of each.
void copy_with(const KernelTable& lines, std::byte* dst, const std::byte* src, size_t bytes,
               Stores stores) {
  const size_t begin = -reinterpret_cast<uintptr_t>(dst) % kLineBytes;
  const size_t end = bytes - (bytes - begin) % kLineBytes;
  if (begin > 0) std::memcpy(dst, src, begin);
  lines.copiers[static_cast<size_t>(stores)](dst + begin, src + begin, end - begin);
  if (end < bytes) std::memcpy(dst + end, src + end, bytes - end);
}

}  // namespace kernels

void copy_long(std::byte* dst, const std::byte* src, size_t bytes, Stores stores) {
  static const kernels::KernelTable& best = kernels::best_kernels();
  kernels::copy_with(best, dst, src, bytes, stores);
}

void reduce(const Reduction& reduction) {
  static const kernels::KernelTable& best = kernels::best_kernels();
  kernels::reduce_with(best, reduction);
}

bool convert(std::byte* dst, DType to, const std::byte* src, DType from, size_t count) {
  static const kernels::KernelTable& best = kernels::best_kernels();
  // While both arrays fit the last cache, streaming takes up to half as long again.
  constexpr size_t kStreamFromBytes = size_t{40} << 20;
  const bool streams = count * (size_of(to) + size_of(from)) >= kStreamFromBytes;
  return kernels::convert_with(best, {dst, to, src, from, count},
                               streams ? Stores::kStreaming : Stores::kCached);
}

}  // namespace goc10d
