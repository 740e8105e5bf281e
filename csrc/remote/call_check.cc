#include "remote/call_check.h"

namespace goc10d::remote {

void CallCheck::arrive_and_wait(const Members& members, const Signature& signature,
                                const WaitContext& ctx) {
  control_.progress();
  {
    ControlPlane::SendLock sending = control_.lock_sending();
    ctx.throw_if_aborted();
    control_.with_states([](const PeerStates& states) { states.throw_if_failed(); });
    control_.post(sending, members, ControlMessage::kArrival, &signature, sizeof signature);
  }
  std::vector<LateRank> late;
  uint64_t seen = 0;
  auto all_arrived = [&] {
    // Nobody may call progress after this call, so the peers would never learn that we came.
    bool pending = control_.arrivals_pending();
    return control_.with_states([&](PeerStates& states) {
      late = find_late(states, members, signature);
      seen = states.changes;
      if (!late.empty()) ctx.set_awaited(late[0].rank);
      return late.empty() && (!pending || states.any_failed());
    });
  };
  auto on_tick = [&](Code why) {
    if (why != Code::kOk) throw late_error(why, late);
  };
  wait_until(ctx, all_arrived, on_tick,
             [&](Clock::duration backoff) { control_.pause(backoff, seen); });
  control_.with_states([&](PeerStates& states) {
    for (int peer : members) {
      if (peer == control_.rank()) continue;
      last_[peer] = signature;
      states[peer].arrivals.pop_front();
    }
  });
}

// Throws if there is no point in waiting for them.
std::vector<LateRank> CallCheck::find_late(PeerStates& states, const Members& members,
                                           const Signature& ours) const {
  std::vector<LateRank> late;
  for (int peer : members) {
    if (peer == control_.rank()) continue;
    const std::deque<Signature>& arrivals = states[peer].arrivals;
    if (arrivals.empty()) {
      late.push_back({peer, last_[peer]});
    } else if (arrivals.front() != ours) {
      throw mismatch(control_.rank(), ours, peer, arrivals.front());
    }
  }
  if (!late.empty()) states.throw_if_step_failed(control_.steps());
  for (const LateRank& each : late) states.throw_if_gone(each.rank);
  return late;
}

// Each member sends either its commit or its failure first, to all, and promptly, since all have
// arrived. So all decide alike, and no deadline is needed, or allowed.
void CallCheck::commit(const Members& members, const WaitContext& ctx) {
  {
    ControlPlane::SendLock sending = control_.lock_sending();
    ctx.throw_if_aborted();
    control_.post(sending, members, ControlMessage::kCommit);
  }
  uint64_t seen = 0;
  auto committed = [&](PeerStates& states) {
    seen = states.changes;
    return take_commits(states, members);
  };
  poll_for(
      Clock::duration::max(), [&] { return control_.with_states(committed); },
      [&](Clock::duration backoff) { control_.pause(backoff, seen); });
}

// Takes one from each other member, or none. Throws if one will never come.
bool CallCheck::take_commits(PeerStates& states, const Members& members) const {
  bool all = true;
  for (int peer : members) {
    const PeerStates::Peer& other = states[peer];
    if (peer == control_.rank() || other.commits > 0) continue;
    all = false;
    if (other.failed) states.throw_if_failed();
    if (other.presence != Presence::kPresent) throw lost(peer, other.presence);
  }
  if (!all) return false;
  for (int peer : members) states[peer].commits -= peer != control_.rank() ? 1 : 0;
  return true;
}

}  // namespace goc10d::remote
