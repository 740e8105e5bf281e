#include "remote/meeting.h"

namespace goc10d::remote {

void Meeting::meet(const Members& members, const Signature& signature, const Watch& watch) {
  mesh_.pump();
  {
    Mesh::Turn turn(mesh_);
    watch.throw_if_aborted();
    mesh_.with_news([](const News& news) { news.throw_if_failed(); });
    turn.post(members, Letter::kArrival, &signature, sizeof signature);
  }
  Clock::time_point since = Clock::now();
  for (Clock::time_point tick = since + Watch::kTick;;) {
    // Nobody may pump after this call, so the peers would never learn that we came.
    bool pending = mesh_.arrivals_pending();
    std::vector<LateRank> late;
    uint64_t seen = 0;
    bool met = mesh_.with_news([&](News& news) {
      late = find_late(news, members, signature);
      seen = news.changes;
      return late.empty() && (!pending || news.any_failed());
    });
    if (met) break;
    watch.throw_if_aborted();
    if (Clock::now() >= tick) {
      tick = Clock::now() + Watch::kTick;
      if (Code why = watch.expired(since); why != Code::kOk) throw lateness(why, late);
    }
    mesh_.pause(since, seen);
  }
  mesh_.with_news([&](News& news) {
    for (int peer : members) {
      if (peer == mesh_.rank()) continue;
      last_[peer] = signature;
      news[peer].arrivals.pop_front();
    }
  });
}

// Throws if there is no point in waiting for them.
std::vector<LateRank> Meeting::find_late(News& news, const Members& members,
                                         const Signature& ours) const {
  std::vector<LateRank> late;
  for (int peer : members) {
    if (peer == mesh_.rank()) continue;
    const std::deque<Signature>& arrivals = news[peer].arrivals;
    if (arrivals.empty()) {
      late.push_back({peer, last_[peer]});
    } else if (arrivals.front() != ours) {
      throw mismatch(mesh_.rank(), ours, peer, arrivals.front());
    }
  }
  if (!late.empty()) news.throw_if_step_failed(mesh_.steps());
  for (const LateRank& each : late) news.throw_if_gone(each.rank);
  return late;
}

// Each member sends either its commit or its failure first, to all, and promptly, since all have
// arrived. So all decide alike, and no deadline is needed, or allowed.
void Meeting::commit(const Members& members, const Watch& watch) {
  {
    Mesh::Turn turn(mesh_);
    watch.throw_if_aborted();
    turn.post(members, Letter::kCommit);
  }
  uint64_t seen = 0;
  auto committed = [&](News& news) {
    seen = news.changes;
    return take_commits(news, members);
  };
  for (Clock::time_point since = Clock::now(); !mesh_.with_news(committed);)
    mesh_.pause(since, seen);
}

// Takes one from each other member, or none. Throws if one will never come.
bool Meeting::take_commits(News& news, const Members& members) const {
  bool all = true;
  for (int peer : members) {
    const News::Peer& other = news[peer];
    if (peer == mesh_.rank() || other.commits > 0) continue;
    all = false;
    if (other.failed) news.throw_if_failed();
    if (other.presence != Presence::kPresent) throw lost(peer, other.presence);
  }
  if (!all) return false;
  for (int peer : members) news[peer].commits -= peer != mesh_.rank() ? 1 : 0;
  return true;
}

}  // namespace goc10d::remote
