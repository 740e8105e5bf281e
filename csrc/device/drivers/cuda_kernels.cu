// The GPU's kernels. The GPU is one more instruction set for the loops of kernels/, so an element
// gets the same bits as on the host.
//
// `go generate` compiles this file to cuda_kernels_ptx.h. The doubles of the driver compile it for
// the host, and define GOC10D_KERNEL, thread_index and thread_count themselves.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__CUDA__)
#pragma clang force_cuda_host_device begin
#define GOC10D_KERNEL extern "C" __attribute__((global))

static size_t thread_index() {
  return size_t{1} * __nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() +
         __nvvm_read_ptx_sreg_tid_x();
}
static size_t thread_count() {
  return size_t{1} * __nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ntid_x();
}
#endif

#include "kernels/baseline.h"
#include "kernels/checksum.h"
#include "kernels/table.h"

namespace goc10d::kernels {

// A GPU faults on an access that is not aligned to its width, and a view may start anywhere.
struct Gpu : Baseline {
  using Bytes = Vector<uint8_t, kBytes>;
  using Word __attribute__((may_alias)) = int32_t;
  using AlignedWords __attribute__((may_alias)) = Words;

  static __attribute__((noinline)) Words load_words(const std::byte* from, size_t size) {
    if (is_whole(from, size, kBytes)) return *reinterpret_cast<const AlignedWords*>(from);
    const auto* word = reinterpret_cast<const Word*>(from);
    if (is_whole(from, size, sizeof(Word))) return Words{word[0], word[1], word[2], word[3]};
    Bytes bytes{};
#pragma GCC unroll 16
    for (size_t i = 0; i < kBytes; ++i) bytes[i] = i < size ? static_cast<uint8_t>(from[i]) : 0;
    return lanes_of<int32_t>(bytes);
  }

  static __attribute__((noinline)) void store_words(std::byte* to, size_t size, Words words) {
    if (is_whole(to, size, kBytes)) {
      *reinterpret_cast<AlignedWords*>(to) = words;
    } else if (is_whole(to, size, sizeof(Word))) {
      for (size_t i = 0; i < kBytes / sizeof(Word); ++i) reinterpret_cast<Word*>(to)[i] = words[i];
    } else {
#pragma GCC unroll 16
      for (size_t i = 0; i < kBytes; ++i) {
        if (i < size) to[i] = std::byte{lanes_of<uint8_t>(words)[i]};
      }
    }
  }

  static GOC10D_INLINE bool is_whole(const std::byte* data, size_t size, size_t alignment) {
    return size >= kBytes && reinterpret_cast<uintptr_t>(data) % alignment == 0;
  }
};

// A thread's elements of one array, in registers. Those past the array's end are zeros.
template <size_t kVectors>
struct Registers {
  GOC10D_INLINE std::byte* data() { return reinterpret_cast<std::byte*>(vectors); }

  GOC10D_INLINE std::byte* load(const std::byte* array, size_t at, size_t end) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i, at += Gpu::kBytes) {
      vectors[i] = Gpu::load_words(array + at, at < end ? end - at : 0);
    }
    return data();
  }
  GOC10D_INLINE void store(std::byte* array, size_t at, size_t end) const {
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i, at += Gpu::kBytes) {
      Gpu::store_words(array + at, at < end ? end - at : 0, vectors[i]);
    }
  }

  Gpu::Words vectors[kVectors];
};

// A thread's vectors of one array in a reduction. They lie `stride` bytes apart, so that
// neighbouring threads have neighbouring vectors. Those past the array's end are zeros.
struct Tile {
  // Memory is slow to answer, so all loads start before any is waited for.
  static __attribute__((noinline)) Tile load(const std::byte* from, size_t stride, size_t size) {
    Tile tile;
    const bool whole = size >= (kReducedVectors - 1) * stride + Gpu::kBytes;
    if (whole && Gpu::is_whole(from, size, Gpu::kBytes)) {
      for (size_t i = 0; i < kReducedVectors; ++i) {
        tile.vectors[i] = *reinterpret_cast<const Gpu::AlignedWords*>(from + i * stride);
      }
    } else if (whole && Gpu::is_whole(from, size, sizeof(Gpu::Word))) {
      for (size_t i = 0; i < kReducedVectors; ++i) {
        const auto* word = reinterpret_cast<const Gpu::Word*>(from + i * stride);
        tile.vectors[i] = Gpu::Words{word[0], word[1], word[2], word[3]};
      }
    } else {
      for (size_t i = 0; i < kReducedVectors; ++i) {
        tile.vectors[i] = Gpu::load_words(from + i * stride, left(size, i * stride));
      }
    }
    return tile;
  }

  GOC10D_INLINE void store(std::byte* to, size_t stride, size_t size) const {
    for (size_t i = 0; i < kReducedVectors; ++i) {
      if (i * stride < size) Gpu::store_words(to + i * stride, size - i * stride, vectors[i]);
    }
  }

  static GOC10D_INLINE size_t left(size_t size, size_t at) { return at < size ? size - at : 0; }

  Gpu::Words vectors[kReducedVectors];
};

// The Kernel for one thread's share of a reduction. It reads each source once.
template <typename Isa, typename Format, typename Op>
class TileLoop {
 public:
  static __attribute__((noinline)) void run(const Reduction& reduction, size_t begin, size_t end) {
    const Reduction r = reduction;  // a copy, which the stores cannot be thought to change
    const size_t stride = thread_count() * Isa::kBytes;
    for (size_t at = begin + thread_index() * Isa::kBytes; at < end;
         at += kReducedVectors * stride) {
      typename Step::Loaded x[kReducedVectors];
      Tile tile = Tile::load(r.srcs[0] + at, stride, end - at);
#pragma GCC unroll 2
      for (size_t i = 0; i < kReducedVectors; ++i) x[i] = enter(r, 0, tile.vectors[i]);
      for (size_t s = 1; s < r.src_len; ++s) {
        tile = Tile::load(r.srcs[s] + at, stride, end - at);
#pragma GCC unroll 2
        for (size_t i = 0; i < kReducedVectors; ++i) {
          x[i] = Step::combine(x[i], enter(r, s, tile.vectors[i]));
        }
      }
#pragma GCC unroll 2
      for (size_t i = 0; i < kReducedVectors; ++i) {
        tile.vectors[i] = lanes_of<int32_t>(Step::finish(x[i], r.src_len));
      }
      for (size_t d = 0; d < r.dst_len; ++d) tile.store(r.dsts[d] + at, stride, end - at);
    }
  }

 private:
  using Step = Steps<Format, Op>;

  static GOC10D_INLINE auto enter(const Reduction& reduction, size_t source, Gpu::Words words) {
    return Step::enter(reinterpret_cast<const std::byte*>(&words), Step::factor(reduction, source));
  }
};

using GpuTable = TableBuilder<Gpu, TileLoop>;
constexpr KernelTable kGpuReductions = GpuTable::build_reductions();

template <bool kOfBytes, size_t kEntry>
GOC10D_INLINE void reduce_if(const Reduction& r, size_t entry) {
  constexpr auto kDType = static_cast<DType>(kEntry / kReduceOpEnd);
  constexpr Kernel kKernel = kGpuReductions.kernels[kEntry / kReduceOpEnd][kEntry % kReduceOpEnd];
  if constexpr (kKernel != nullptr && (size_of(kDType) == 1) == kOfBytes) {
    if (entry == kEntry) kKernel(r, 0, r.count * size_of(kDType));
  }
}

// The table is read at compile time. With one call through a pointer, every function of the kernel
// would save its registers in memory, which moves several times as many bytes as the operands have.
template <bool kOfBytes, size_t... kEntry>
GOC10D_INLINE void reduce_by_table(const Reduction& r, std::index_sequence<kEntry...> /*all*/) {
  const size_t entry = static_cast<size_t>(r.dtype) * kReduceOpEnd + static_cast<size_t>(r.op);
  (reduce_if<kOfBytes, kEntry>(r, entry), ...);
}
using Entries = std::make_index_sequence<kDTypeEnd * kReduceOpEnd>;

// As many elements as fill a vector with 16-bit floats.
constexpr size_t kConverted = Gpu::kBytes / 2;

template <DType kTo, DType kFrom>
GOC10D_INLINE void convert_registers(std::byte* dst, const std::byte* src) {
  if constexpr (size_of(kTo) == size_of(kFrom)) {
    Registers<2> floats;
    convert_registers<DType::kFloat32, kFrom>(floats.data(), src);
    convert_registers<kTo, DType::kFloat32>(dst, floats.data());
  } else {
    constexpr Converter kConverter =
        GpuTable::build().converters[static_cast<size_t>(kTo)][static_cast<size_t>(kFrom)];
    kConverter(dst, src, kConverted, Stores::kCached);
  }
}

template <DType kTo, DType kFrom>
GOC10D_INLINE void convert_if_between(const Conversion& c) {
  if constexpr (kTo != kFrom) {
    if (c.to != kTo || c.from != kFrom) return;
    for (size_t i = thread_index() * kConverted; i < c.count; i += thread_count() * kConverted) {
      Registers<size_of(kFrom) / 2> in;
      Registers<size_of(kTo) / 2> out;
      in.load(c.src, i * size_of(kFrom), c.count * size_of(kFrom));
      convert_registers<kTo, kFrom>(out.data(), in.data());
      out.store(c.dst, i * size_of(kTo), c.count * size_of(kTo));
    }
  }
}

template <DType... kFloats>
struct Conversions {
  template <DType kTo>
  static GOC10D_INLINE void to(const Conversion& c) {
    (convert_if_between<kTo, kFloats>(c), ...);
  }
  static GOC10D_INLINE void run(const Conversion& c) { (to<kFloats>(c), ...); }
};

// The number of moments is a constant, so that their arrays can stay in registers.
template <DType kDType, typename Loop, int kMoments>
GOC10D_INLINE void update_with_moments(const Update& u) {
  constexpr size_t kWider = size_of(state_dtype(kDType)) / size_of(kDType);
  const size_t end = u.count * size_of(kDType), state_end = end * kWider;
  for (size_t at = thread_index() * Gpu::kBytes; at < end; at += thread_count() * Gpu::kBytes) {
    const size_t state_at = at * kWider;
    Registers<1> value, grad;
    Registers<kWider> master{}, first, second;  // a master of zeros adopts the value
    const bool has_master = kWider > 1 && u.master != nullptr;
    Update part = u;
    part.count = Gpu::kBytes / size_of(kDType);
    part.value = value.load(u.value, at, end);
    part.grad = grad.load(u.grad, at, end);
    if (has_master) master.load(u.master, state_at, state_end);
    part.master = master.data();
    part.first = kMoments > 0 ? first.load(u.first, state_at, state_end) : nullptr;
    part.second = kMoments > 1 ? second.load(u.second, state_at, state_end) : nullptr;
    Loop::run(part);
    value.store(u.value, at, end);
    if (has_master) master.store(u.master, state_at, state_end);
    if (kMoments > 0) first.store(u.first, state_at, state_end);
    if (kMoments > 1) second.store(u.second, state_at, state_end);
  }
}

template <DType kDType, typename Loop>
GOC10D_INLINE void update_if(const Update& u) {
  if (u.dtype != kDType) return;
  if (u.second != nullptr) return update_with_moments<kDType, Loop, 2>(u);
  if (u.first != nullptr) return update_with_moments<kDType, Loop, 1>(u);
  update_with_moments<kDType, Loop, 0>(u);
}

// A 16-bit float in memory.
template <typename Format>
struct Half {
  GOC10D_INLINE explicit operator double() const {
    const Gpu::Words words{bits};
    return Format::load(reinterpret_cast<const std::byte*>(&words)).parts[0][0];
  }
  uint16_t bits;
};

// Each thread adds one sum of a block, so neighbouring threads read neighbouring elements.
template <typename T, bool kSquares>
GOC10D_INLINE void sum_blocks(const BlockSums& level) {
  const auto* src = reinterpret_cast<const T*>(level.src);
  constexpr size_t kLoads = 8;  // that start before any is waited for
  static_assert(kSquareBlock % (kLoads * kSquareSums) == 0);
  for (size_t out = thread_index(); out < level.dst_count(); out += thread_count()) {
    const size_t first = out / kSquareSums * kSquareBlock + out % kSquareSums;
    double sum = 0;
    for (size_t at = first; at < first + kSquareBlock && at < level.count;) {
      T terms[kLoads];
#pragma GCC unroll 8
      for (T& term : terms) {
        term = at < level.count ? src[at] : T{};
        at += kSquareSums;
      }
#pragma GCC unroll 8
      for (T term : terms) {
        const auto wide = static_cast<double>(term);
        sum += kSquares ? wide * wide : wide;
      }
    }
    level.dst[out] = sum;
  }
}

#if defined(__CUDA__)
#pragma clang force_cuda_host_device end
#endif

// The reduction and its lists are in the GPU's memory.
GOC10D_KERNEL void goc10d_reduce_kernel(const Reduction* reduction) {
  reduce_by_table<false>(*reduction, Entries());
}

// Elements of one byte take the most registers. In one kernel with them, fewer threads would run at
// a time for all dtypes.
GOC10D_KERNEL void goc10d_reduce_bytes_kernel(const Reduction* reduction) {
  reduce_by_table<true>(*reduction, Entries());
}

GOC10D_KERNEL void goc10d_convert_kernel(Conversion conversion) {
  Conversions<DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64>::run(conversion);
}

GOC10D_KERNEL void goc10d_update_kernel(Update update) {
  update_if<DType::kFloat32, UpdateLoop<Gpu, float>>(update);
  update_if<DType::kFloat64, UpdateLoop<Gpu, double>>(update);
  update_if<DType::kFloat16, MasterLoop<Gpu, Float16<Gpu>, kConverted>>(update);
  update_if<DType::kBFloat16, MasterLoop<Gpu, BFloat16<Gpu>, kConverted>>(update);
}

GOC10D_KERNEL void goc10d_sum_kernel(BlockSums level) {
  if (!level.squares) return sum_blocks<double, false>(level);
  if (level.dtype == DType::kFloat16) return sum_blocks<Half<Float16<Gpu>>, true>(level);
  if (level.dtype == DType::kBFloat16) return sum_blocks<Half<BFloat16<Gpu>>, true>(level);
  level.dtype == DType::kFloat32 ? sum_blocks<float, true>(level) : sum_blocks<double, true>(level);
}

GOC10D_KERNEL void goc10d_checksum_kernel(Checksums checksums) {
  for (size_t block = thread_index(); block < checksums.blocks(); block += thread_count()) {
    checksums.compute(block);
  }
}

}  // namespace goc10d::kernels
