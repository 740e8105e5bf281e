#include "core/signature.h"

#include <array>

#include "core/text.h"

namespace goc10d {

std::string describe(const Signature& signature) {
  static constexpr std::array kKinds = {"Barrier", "Broadcast",     "AllReduce",
                                        "Reduce",  "AllGather",     "Gather",
                                        "Scatter", "ReduceScatter", "AllToAll"};
  Kind kind = signature.kind;
  if (signature.sequence == 0) return "joining the group";
  if (kind == Kind::kBarrier && signature.dtype != DType{}) {
    return text("call ", signature.sequence, ", Alloc(", signature.count, " bytes)");
  }
  std::string call = text("call ", signature.sequence, ", ", kKinds.at(static_cast<size_t>(kind)));
  if (kind == Kind::kBarrier) return call;
  switch (signature.form) {
    case Form::kFlat:
      call += text("(", signature.count, " x ", name_of(signature.dtype),
                   in_place(kind) ? "" : " per rank");
      break;
    case Form::kList:
      call += text("List(", name_of(signature.dtype));
      break;
    case Form::kCoalesced:
      call += text("Coalesced(", signature.count, " tensors whose lengths, dtypes and buckets ",
                   "hash to ", signature.digest);
      break;
    case Form::kMulti:
      call += text("Multi(", signature.digest, " tensors of ", signature.count, " x ",
                   name_of(signature.dtype));
      break;
  }
  if (reduces(kind)) call += text(", ", name_of(signature.op));
  if (rooted(kind)) call += text(", root ", signature.root);
  return call + ")";
}

Error mismatch(int self, const Signature& ours, int peer, const Signature& theirs) {
  std::string us = text("rank ", self, " is in ", describe(ours));
  std::string them = text("rank ", peer, " is in ", describe(theirs));
  return {Code::kMismatch, self < peer ? text(us, ", but ", them) : text(them, ", but ", us), peer};
}

Error late_error(Code why, const std::vector<LateRank>& late) {
  constexpr size_t kNamed = 4;
  if (late.empty()) return {why, "just as the last rank arrived"};
  std::string message = "waiting for";
  for (size_t i = 0; i < late.size() && i < kNamed; i++) {
    message += text(i == 0 ? " rank " : ", rank ", late[i].rank,
                    " (last seen: ", describe(late[i].last), ")");
  }
  if (late.size() > kNamed) message += text(" and ", late.size() - kNamed, " more");
  return {why, message, late[0].rank};
}

}  // namespace goc10d
