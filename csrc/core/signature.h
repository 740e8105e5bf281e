// The kinds of collective, and the summary of a call that all ranks must agree on.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "core/errors.h"
#include "kernels/dtype.h"

namespace goc10d {

// The numbers of Kind and Form are part of the C ABI.
enum class Kind : uint8_t {
  kBarrier,
  kBroadcast,
  kAllReduce,
  kReduce,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
};

enum class Form : uint8_t {
  kFlat,       // one tensor on each side; a side with a part per rank holds equal parts
  kList,       // a side with a part per rank has a tensor per rank, of any length
  kCoalesced,  // the collective applies to each tensor of a list
  kMulti,      // each of a rank's tensors counts as a member of the group
};

constexpr bool reduces(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kReduceScatter;
}
constexpr bool in_place(Kind kind) {
  return kind == Kind::kBroadcast || kind == Kind::kAllReduce || kind == Kind::kReduce;
}
constexpr bool from_root(Kind kind) { return kind == Kind::kBroadcast || kind == Kind::kScatter; }
constexpr bool to_root(Kind kind) { return kind == Kind::kReduce || kind == Kind::kGather; }
constexpr bool rooted(Kind kind) { return from_root(kind) || to_root(kind); }
constexpr bool src_per_rank(Kind kind) {
  return kind == Kind::kScatter || kind == Kind::kReduceScatter || kind == Kind::kAllToAll;
}
constexpr bool dst_per_rank(Kind kind) {
  return kind == Kind::kAllGather || kind == Kind::kGather || kind == Kind::kAllToAll;
}

// Whether a rank's src is read, and whether its dst is written.
constexpr bool gives(Kind kind, int root, int rank) { return !from_root(kind) || rank == root; }
constexpr bool takes(Kind kind, int root, int rank) { return !to_root(kind) || rank == root; }

// Whether a rank needs nothing from its peers, and so may run ahead.
constexpr bool only_gives(Kind kind, int root, int rank) {
  return rooted(kind) && (rank == root) == from_root(kind);
}

// Small enough to share a cache line with a flag, and free of padding so that it compares as bytes.
// Fields that a kind does not use are zero.
struct Signature {
  uint64_t count = 0;  // elements per part, or tensors when coalesced
  uint32_t sequence = 0;
  uint32_t digest = 0;  // of a coalesced call's tensors and buckets, or the tensors per rank
  int32_t root = 0;
  Kind kind{};
  Form form{};
  DType dtype{};
  ReduceOp op{};

  bool operator!=(const Signature& other) const {
    return std::memcmp(this, &other, sizeof other) != 0;
  }
};
static_assert(sizeof(Signature) == 24);

// Adds a call to a digest of those before it. Ranks that run ahead compare their digests later.
inline uint64_t extend_history(uint64_t history, const Signature& signature) {
  std::array<uint64_t, 3> words{};
  std::memcpy(words.data(), &signature, sizeof signature);
  uint64_t sum = (history ^ words[0]) * 0x9e3779b97f4a7c15 + words[1] * 0xc2b2ae3d27d4eb4f +
                 words[2] * 0x165667b19e3779f9;
  return sum ^ (sum << 32 | sum >> 33);
}

// For example "call 3, AllReduce(1024 x float32, Sum)".
std::string describe(const Signature& signature);

// The error for rank `self` on finding that `peer` made another call.
Error mismatch(int self, const Signature& ours, int peer, const Signature& theirs);

struct LateRank {
  int rank;
  Signature last;  // the last call that it was seen in
};

// The error for giving up, for the reason `why`, on the ranks that have not made their call.
Error late_error(Code why, const std::vector<LateRank>& late);

}  // namespace goc10d
