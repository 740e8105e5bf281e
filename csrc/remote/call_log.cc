#include "remote/call_log.h"

#include <algorithm>
#include <cstring>

namespace goc10d::remote {

Message CallLog::new_round(int distance, Round::Type type, size_t payload_bytes) {
  uint16_t& told = told_.at(__builtin_ctz(distance));
  Round start{};
  start.signature = calls_.back();
  start.position = calls_.size() - 1;
  start.earlier = start.position - std::min(told, start.position);
  start.type = type;
  told = calls_.size();

  size_t earlier_bytes = start.earlier * sizeof(Signature);
  Message round(type == Round::kNotice ? Header::kNotice : Header::kRound,
                sizeof start + payload_bytes + earlier_bytes);
  std::memcpy(round.body(), &start, sizeof start);
  std::memcpy(round.body() + sizeof start + payload_bytes, &calls_[start.position - start.earlier],
              earlier_bytes);
  return round;
}

void CallLog::compare(const Message& round) const {
  auto start = round.read<Round>();
  Span payload = payload_of(round);
  size_t first = start.position - start.earlier;
  for (size_t at = first; at <= start.position && at < calls_.size(); at++) {
    Signature theirs = start.signature;
    if (at < start.position) {
      std::memcpy(&theirs, payload.data + payload.bytes + (at - first) * sizeof theirs,
                  sizeof theirs);
    }
    if (theirs != calls_[at]) throw mismatch(rank_, calls_[at], round->from, theirs);
  }
}

}  // namespace goc10d::remote
