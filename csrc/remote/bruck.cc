#include "remote/bruck.h"

#include <cstring>
#include <utility>

#include "kernels/copy.h"

namespace goc10d::remote {

void Bruck::run(const Team& team, const Step& step) {
  int size = team.size();
  bool same_for_all = !src_per_rank(step.kind) && !to_root(step.kind);
  received_.clear();
  slots_.assign(size, {});
  for (int slot = 0; step.gives(team.self) && slot < (same_for_all ? 1 : size); slot++) {
    slots_[slot] = step.src[team.shifted(team.self, slot)];
  }

  // Lists the slots that `sender` passes on in the round of `distance`, for give or take.
  auto list_moving = [&](int sender, int distance) {
    moving_.clear();
    for (int slot = 0; slot < (same_for_all ? std::min(distance, size - distance) : size); slot++) {
      int giver = team.shifted(sender, -(slot & (distance - 1)));
      bool due = same_for_all || ((slot & distance) != 0 && step.takes(team.shifted(giver, slot)));
      if (due && step.gives(giver)) moving_.push_back(slot);
    }
    return !moving_.empty();
  };
  auto give = [&](int distance) {
    Message round = dissemination_.new_round(distance, moving_.size() * step.longest);
    std::byte* next = payload_of(round).data;
    for (int slot : moving_) {
      Span part = slots_[slot];
      copy_bytes(next, part.data, part.bytes);
      std::memset(next + part.bytes, 0, step.longest - part.bytes);
      next += step.longest;
    }
    return round;
  };
  auto take = [&](int distance, Message round) {
    Span payload = payload_of(round);
    if (payload.bytes != moving_.size() * step.longest) {
      throw Error(Code::kInternal, "a peer sent a message that does not fit its call", round->from);
    }
    for (size_t i = 0; i < moving_.size(); i++) {
      slots_[moving_[i] + (same_for_all ? distance : 0)] = {payload.data + i * step.longest,
                                                            step.longest};
    }
    received_.push_back(std::move(round));
  };
  bool one_way = team.runs_ahead && rooted(step.kind);
  dissemination_.run(team, one_way ? message_bytes(step, size) : 0, list_moving, give, take);
}

}  // namespace goc10d::remote
