// The calls that a rank has made since all ranks last compared theirs, and the round messages that
// carry them.
//
// A pass is one run of a Dissemination, and adds its call to the log. A message carries the call of
// its own pass, and those of the earlier ones that its addressee has not been told of. So whoever
// reads it finds the first call in which the two ranks differ, even if neither waited in that one.
#pragma once

#include <array>
#include <vector>

#include "remote/transport.h"

namespace goc10d::remote {

// The start of a kRound's or kNotice's body. The payload follows, and then the earlier signatures.
struct Round {
  enum Type : uint8_t {
    kFull,    // of a pass in which every member hears from all
    kOneWay,  // of a pass in which only data travels
    kNotice,  // nothing but signatures, from a member that has waited for a while
  };

  Signature signature;
  uint16_t position;  // of that signature in the sender's log
  uint16_t earlier;   // signatures, which end just before it
  Type type;
  std::array<uint8_t, 3> unused;
};
static_assert(sizeof(Round) % alignof(Header) == 0, "the payload is aligned");

inline Span payload_of(const Message& round) {
  size_t earlier_bytes = round.read<Round>().earlier * sizeof(Signature);
  return {round.body() + sizeof(Round), round.body_bytes() - sizeof(Round) - earlier_bytes};
}

class CallLog {
 public:
  static constexpr size_t kMostCalls = 128;

  explicit CallLog(int rank) : rank_(rank) {}

  size_t size() const { return calls_.size(); }
  const Signature& first() const { return calls_.front(); }
  void add(const Signature& call) { calls_.push_back(call); }
  void clear() {
    calls_.clear();
    told_ = {};
  }

  // These concern the neighbour that is `distance` places on. The payload is left to be filled.
  bool has_told(int distance) const { return told_.at(__builtin_ctz(distance)) == calls_.size(); }
  Message new_round(int distance, Round::Type type, size_t payload_bytes);

  // Throws if one of the message's calls differs from this rank's in the same position.
  void compare(const Message& round) const;

 private:
  static_assert(sizeof(Header) + sizeof(Round) + kMostCalls * sizeof(Signature) <= kMaxPrefixBytes);

  int rank_;
  std::vector<Signature> calls_;
  std::array<uint16_t, 32> told_{};  // calls, by the logarithm of the distance
};

}  // namespace goc10d::remote
