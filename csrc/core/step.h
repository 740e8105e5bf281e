// The bounded piece of a collective that a backend runs.
#pragma once

#include <algorithm>
#include <cstddef>

#include "core/call.h"
#include "core/signature.h"
#include "core/tensor.h"
#include "kernels/copy.h"

namespace goc10d {

struct Span {
  std::byte* data = nullptr;
  size_t bytes = 0;
  Device device{};

  // The bytes from `at` on, cut to at most `most`.
  Span cut(size_t at, size_t most) const {
    return at < bytes ? Span{data + at, std::min(most, bytes - at), device} : Span{};
  }
};

// The bytes that each rank reduces when P ranks share `bytes`: whole cache lines, and thus whole
// elements.
inline size_t shard_bytes(size_t bytes, int size) {
  constexpr size_t kLine = 64;
  return (bytes + size * kLine - 1) / (size * kLine) * kLine;
}

// One side of a step, indexed by peer: what goes to that rank, or what comes from it.
class Parts {
 public:
  Parts() = default;
  // Equal parts `stride` bytes apart. With a stride of 0, one span serves every peer.
  Parts(Span first, size_t stride) : first_(first), stride_(stride) {}
  explicit Parts(const Span* list) : list_(list) {}

  // Equal parts of host memory. Assigning a Parts that was just written would stall.
  void assign(std::byte* data, size_t bytes, size_t stride) {
    first_.data = data;
    first_.bytes = bytes;
    first_.device = {};
    stride_ = stride;
    list_ = nullptr;
  }

  bool listed() const { return list_ != nullptr; }
  size_t stride() const { return stride_; }

  Span operator[](int peer) const {
    return list_ ? list_[peer] : Span{first_.data + peer * stride_, first_.bytes, first_.device};
  }

 private:
  Span first_;
  size_t stride_ = 0;
  const Span* list_ = nullptr;
};

// One collective on bounded memory. src[rank] may be dst[rank]; nothing else overlaps.
struct Step {
  Signature signature;  // of the call that this step is part of, whose kind may differ
  Kind kind = Kind::kBarrier;
  DType dtype = DType::kUint8;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  double factor = 1;                // this rank's, for kPreMulSum
  size_t longest = 0;               // bytes in the longest part of any rank
  Stores stores = Stores::kCached;  // for dst, by its length in the whole call
  // That of the first span that is not on the host, if any. Nothing is pending on device memory
  // when a step starts, and nothing may be when it ends.
  Device device;
  Parts dst;
  Parts src;
  Operands operands;  // of the whole call, for validate and choose

  bool gives(int rank) const { return goc10d::gives(kind, root, rank); }
  bool takes(int rank) const { return goc10d::takes(kind, root, rank); }
};

// No backend has a smaller step_bytes.
constexpr size_t kAlwaysOneStep = 256 << 10;

// No backend has a larger alone_bytes.
constexpr size_t kMostAloneBytes = 4 << 20;

}  // namespace goc10d
