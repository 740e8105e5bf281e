// The loops that carry an op over the arrays.
#pragma once

#include <utility>

#include "kernels/formats.h"
#include "kernels/instruction_set.h"

namespace goc10d::kernels {

// An op applied to every part of a format's values.
template <typename Format, typename Op>
struct Steps {
  using Loaded = typename Format::Loaded;
  using Scalar = typename Loaded::Scalar;

  static GOC10D_INLINE Scalar factor(const Reduction& reduction, size_t source) {
    return Op::kUsesFactors ? static_cast<Scalar>(reduction.factors[source]) : Scalar{1};
  }
  static GOC10D_INLINE Loaded enter(const std::byte* from, Scalar factor) {
    Loaded x = Format::load(from);
    x.parts[0] = Op::enter(x.parts[0], factor);
    if constexpr (Loaded::kParts == 2) x.parts[1] = Op::enter(x.parts[1], factor);
    return x;
  }
  static GOC10D_INLINE Loaded combine(Loaded a, Loaded b) {
    a.parts[0] = Op::combine(a.parts[0], b.parts[0]);
    if constexpr (Loaded::kParts == 2) a.parts[1] = Op::combine(a.parts[1], b.parts[1]);
    return a;
  }
  static GOC10D_INLINE auto finish(Loaded x, size_t source_count) {
    const auto count = static_cast<Scalar>(source_count);
    x.parts[0] = Op::finish(x.parts[0], count);
    if constexpr (Loaded::kParts == 2) x.parts[1] = Op::finish(x.parts[1], count);
    return Format::encode(x);
  }
};

// Calls loop.store(at, loop.load(at)) for each vector of the whole lines in [begin, end).
//
// One stream of reads does not keep enough of them in flight for lines that come from a distant
// core, so it takes turns among kStreams parts of the range. It loads from all before it stores,
// because a load waits for an earlier store that has the same offset in its page.
template <typename Isa, size_t kStreams, typename Loop>
GOC10D_INLINE void for_each_vector(size_t begin, size_t end, const Loop& loop) {
  constexpr size_t kPerLine = kLineBytes / Isa::kBytes;
  const size_t part = (end - begin) / kLineBytes / kStreams * kLineBytes;
  for (size_t at = begin; at < begin + part; at += kLineBytes) {
    decltype(loop.load(0)) values[kStreams * kPerLine];
#pragma GCC unroll 16
    for (size_t i = 0; i < kStreams * kPerLine; ++i) {
      values[i] = loop.load(at + i / kPerLine * part + i % kPerLine * Isa::kBytes);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kStreams * kPerLine; ++i) {
      loop.store(at + i / kPerLine * part + i % kPerLine * Isa::kBytes, values[i]);
    }
  }
  for (size_t at = begin + kStreams * part; at < end; at += Isa::kBytes)
    loop.store(at, loop.load(at));
}

// The Copiers.
template <typename Isa, Stores kStores>
struct CopyLoop {
  using Bytes = Vector<long long, Isa::kBytes>;

  static void run(std::byte* dst, const std::byte* src, size_t bytes) {
    if constexpr (kStores == Stores::kCached) {
      return for_each_vector<Isa, 4>(0, bytes, CopyLoop{dst, src});
    }
    // Streaming stores that share their offset in a page can hold up the loads tenfold. So the four
    // streams lie an odd number of quarter pages apart.
    constexpr size_t kPage = 4096;
    const size_t staggered = bytes < kPage ? 0 : ((bytes / kPage - 1) | 1) * kPage;
    for_each_vector<Isa, 4>(0, staggered, CopyLoop{dst, src});
    for_each_vector<Isa, 1>(staggered, bytes, CopyLoop{dst, src});
    Isa::fence();
  }

  GOC10D_INLINE Bytes load(size_t at) const { return load_unaligned<Bytes>(src + at); }
  GOC10D_INLINE void store(size_t at, Bytes bytes) const {
    kStores == Stores::kStreaming ? Isa::stream(dst + at, bytes) : store_unaligned(dst + at, bytes);
  }

  std::byte* dst;
  const std::byte* src;
};

// The kernel for whole lines.
template <typename Isa, typename Format, typename Op>
class LineLoop {
 public:
  static void run(const Reduction& reduction, size_t begin, size_t end) {
    if (reduction.src_len == 2 && reduction.dst_len <= 2) {
      // With more streams, three arrays would need more ways than a cache set has.
      for_each_vector<Isa, 2>(begin, end,
                              Pair{reduction.srcs[0], reduction.srcs[1], Step::factor(reduction, 0),
                                   Step::factor(reduction, 1), reduction.dsts[0],
                                   reduction.dsts[reduction.dst_len - 1]});
    } else {
      fold_blocks(reduction, begin, end);
    }
  }

 private:
  using Step = Steps<Format, Op>;

  // Prefetchers follow only so many arrays at a time, and arrays at the same offset in their
  // pages compete for the ways of one cache set.
  static constexpr size_t kArraysPerPass = 8;
  // The partial results of a block stay in the first-level cache between passes.
  static constexpr size_t kBlockBytes = 4096;

  static GOC10D_INLINE size_t at_most(size_t limit, size_t n) { return n < limit ? n : limit; }

  // Two ranks: every pointer stays in a register, and Avg's division becomes a multiplication.
  struct Pair {
    const std::byte* a;
    const std::byte* b;
    typename Step::Scalar a_factor;
    typename Step::Scalar b_factor;
    std::byte* first;
    std::byte* last;

    GOC10D_INLINE auto load(size_t at) const {
      return Step::finish(
          Step::combine(Step::enter(a + at, a_factor), Step::enter(b + at, b_factor)), 2);
    }
    template <typename Result>
    GOC10D_INLINE void store(size_t at, Result result) const {
      store_unaligned(first + at, result);
      if (last != first) store_unaligned(last + at, result);
    }
  };

  // Takes the reduction by value: a store through std::byte* could change one held by reference.
  static __attribute__((noinline)) void fold_blocks(Reduction reduction, size_t begin, size_t end) {
    typename Step::Loaded partials[kBlockBytes / Isa::kBytes];
    const size_t direct_dsts = at_most(kArraysPerPass, reduction.dst_len);
    for (size_t block = begin; block < end; block += kBlockBytes) {
      const size_t block_end = at_most(end, block + kBlockBytes);
      for (size_t first = 0; first < reduction.src_len; first += kArraysPerPass) {
        const size_t stop = at_most(reduction.src_len, first + kArraysPerPass);
        auto* partial = partials;
        for (size_t at = block; at < block_end; at += Isa::kBytes, ++partial) {
          auto x = first == 0 ? source(reduction, 0, at) : *partial;
          for (size_t s = first == 0 ? 1 : first; s < stop; ++s) {
            x = Step::combine(x, source(reduction, s, at));
          }
          if (stop < reduction.src_len) {
            *partial = x;
            continue;
          }
          const auto result = Step::finish(x, reduction.src_len);
          for (size_t d = 0; d < direct_dsts; ++d) store_unaligned(reduction.dsts[d] + at, result);
        }
      }
      for (size_t d = direct_dsts; d < reduction.dst_len; ++d) {
        if (reduction.dsts[d] == reduction.dsts[0]) continue;
        copy_bytes(reduction.dsts[d] + block, reduction.dsts[0] + block, block_end - block);
      }
    }
  }

  static GOC10D_INLINE auto source(const Reduction& reduction, size_t index, size_t at) {
    return Step::enter(reduction.srcs[index] + at, Step::factor(reduction, index));
  }
};

// The kernel for any number of elements. Isa::load and Isa::store move up to a vector's bytes.
template <typename Isa, typename Format, typename Op>
class EdgeLoop {
 public:
  static void run(const Reduction& reduction, size_t begin, size_t end) {
    for (size_t at = begin; at < end; at += sizeof(Bytes)) {
      const size_t size = end - at < sizeof(Bytes) ? end - at : sizeof(Bytes);
      auto x = source(reduction, 0, at, size);
      for (size_t s = 1; s < reduction.src_len; ++s) {
        x = Step::combine(x, source(reduction, s, at, size));
      }
      const Bytes result = lanes_of<uint8_t>(Step::finish(x, reduction.src_len));
      for (size_t d = 0; d < reduction.dst_len; ++d) {
        Isa::store(reduction.dsts[d] + at, size, result);
      }
    }
  }

 private:
  using Step = Steps<Format, Op>;
  using Bytes = Vector<uint8_t, Isa::kBytes>;

  static GOC10D_INLINE auto source(const Reduction& reduction, size_t index, size_t at,
                                   size_t size) {
    const Bytes bytes = Isa::load(reduction.srcs[index] + at, size);
    return Step::enter(reinterpret_cast<const std::byte*>(&bytes), Step::factor(reduction, index));
  }
};

// The Converter that runs kConvert with either kind of stores. To stream, it converts as many
// elements at a time as fill a vector with 16-bit floats, and its offsets are those of such floats.
template <typename Isa, size_t kToBytes, size_t kFromBytes,
          void (*kConvert)(std::byte* dst, const std::byte* src, size_t count)>
class StoreLoop {
 public:
  static void run(std::byte* dst, const std::byte* src, size_t count, Stores stores) {
    if (stores == Stores::kCached) return kConvert(dst, src, count);
    for_each_vector<Isa, 2>(0, 2 * count, Streaming{dst, src});
    Isa::fence();
  }

 private:
  struct Streaming {
    using Group = Values<long long, Isa::kBytes, kToBytes / 2>;

    GOC10D_INLINE Group load(size_t at) const {
      Group group;
      kConvert(reinterpret_cast<std::byte*>(&group), src + at * (kFromBytes / 2), Isa::kBytes / 2);
      return group;
    }
    GOC10D_INLINE void store(size_t at, const Group& group) const {
#pragma GCC unroll 4
      for (size_t i = 0; i < Group::kParts; ++i) {
        Isa::stream(dst + at * Group::kParts + i * Isa::kBytes, group.parts[i]);
      }
    }

    std::byte* dst;
    const std::byte* src;
  };
};

// The conversions between a 16-bit format and Wide, which is float or double.
template <typename Isa, typename Format, typename Wide,
          typename Lanes = std::make_index_sequence<Isa::kBytes / sizeof(float)>>
struct ConvertLoop;

template <typename Isa, typename Format, typename Wide, size_t... kLane>
struct ConvertLoop<Isa, Format, Wide, std::index_sequence<kLane...>> {
  static constexpr size_t kLanes = sizeof...(kLane);
  using Floats = Vector<float, Isa::kBytes>;
  using Wides = Vector<Wide, kLanes * sizeof(Wide)>;

  static GOC10D_INLINE void widen(std::byte* dst, const std::byte* src, size_t count) {
    for (size_t i = 0; i < count; i += 2 * kLanes) {
      auto x = Format::load(src + 2 * i);
      if constexpr (Format::kInterleaved) {
        x = {{shuffle<(kLane % 2 * kLanes + kLane / 2)...>(x.parts[0], x.parts[1]),
              shuffle<(kLane % 2 * kLanes + (kLanes + kLane) / 2)...>(x.parts[0], x.parts[1])}};
      }
      const Wides low = __builtin_convertvector(x.parts[0], Wides);
      const Wides high = __builtin_convertvector(x.parts[1], Wides);
      __builtin_memcpy(dst + i * sizeof(Wide), &low, sizeof low);
      __builtin_memcpy(dst + (i + kLanes) * sizeof(Wide), &high, sizeof high);
    }
  }

  static GOC10D_INLINE void narrow(std::byte* dst, const std::byte* src, size_t count) {
    for (size_t i = 0; i < count; i += 2 * kLanes) {
      typename Format::Loaded x{
          {load(src + i * sizeof(Wide)), load(src + (i + kLanes) * sizeof(Wide))}};
      if constexpr (Format::kInterleaved) {
        x = {{shuffle<(2 * kLane)...>(x.parts[0], x.parts[1]),
              shuffle<(2 * kLane + 1)...>(x.parts[0], x.parts[1])}};
      }
      store_unaligned(dst + 2 * i, Format::encode(x));
    }
  }

  // BFloat16 recognises only the NaNs that arithmetic returns, and encode makes all NaNs such.
  static GOC10D_INLINE Floats load(const std::byte* from) {
    Wides wides;
    __builtin_memcpy(&wides, from, sizeof wides);
    if constexpr (sizeof(Wide) == sizeof(uint64_t)) {
      // Rounding to float32 could make a tie of what is none. Rounding to odd at 13 bits cannot,
      // since that is exact in float32 and two bits finer than either format.
      constexpr uint64_t kDropped = (uint64_t{1} << 40) - 1;
      Vector<uint64_t, kLanes * sizeof(Wide)> bits;
      static_assert(sizeof bits == sizeof wides);
      __builtin_memcpy(&bits, &wides, sizeof bits);
      bits = (bits | ((bits & kDropped) + kDropped)) & ~kDropped;
      __builtin_memcpy(&wides, &bits, sizeof wides);
    }
    return Float<Isa, float>::encode({{__builtin_convertvector(wides, Floats)}});
  }
};

// The conversion between float and double.
template <typename Isa, typename To, typename From>
struct CastLoop {
  static constexpr size_t kLanes = Isa::kBytes / sizeof(double);

  static GOC10D_INLINE void run(std::byte* dst, const std::byte* src, size_t count) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += kLanes) {
      Vector<From, kLanes * sizeof(From)> from;
      __builtin_memcpy(&from, src + i * sizeof(From), sizeof from);
      const auto to = __builtin_convertvector(from, Vector<To, kLanes * sizeof(To)>);
      __builtin_memcpy(dst + i * sizeof(To), &to, sizeof to);
    }
  }
};

}  // namespace goc10d::kernels
