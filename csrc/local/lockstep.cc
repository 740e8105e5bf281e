#include "local/lockstep.h"

namespace goc10d::local {

namespace {

__attribute__((noinline, no_sanitize("thread"))) Signature racy_copy(const Signature& signature) {
  return signature;
}

}  // namespace

void Lockstep::meet(const Step& step, const Watch& watch) {
  roster_.throw_if_failed();
  Flag& ours = flag(rank_, ++turn_);
  if (step.op == ReduceOp::kPreMulSum) ours.factor = step.factor;
  ours.signature = step.signature;
  ours.turn.store(turn_, std::memory_order_release);

  int next = 0;
  auto ready = [&] { return all_arrived(step.signature, next); };
  if (!Poller::spin(ready, roster_.crowded())) {
    if (!roster_.crowded()) keep_apart();
    if (!poller_.yield(ready)) sleep_until_all_arrive(step.signature, next, watch);
  }
  // The last rank to arrive always gets here without sleeping, so one ring wakes everybody.
  segment_.header().turn_bell.ring();
  // All peers are done with our other flag, so its line can be on its way while the caller works.
  prefetch_for_writing(&flag(rank_, turn_ + 1));
}

// Linux tends to wake a sleeper on its waker's core, and takes milliseconds to part them again.
// Meanwhile the two spin in vain by turns, which is how this rank can tell, and move.
void Lockstep::keep_apart() const {
  int core = current_core();
  Seat& ours = segment_.seat(rank_);
  ours.stalled_core.store(core, std::memory_order_relaxed);
  ours.stalled_turn.store(turn_, std::memory_order_relaxed);
  for (int peer = 0; peer < rank_; peer++) {
    const Seat& theirs = segment_.seat(peer);
    if (theirs.stalled_turn.load(std::memory_order_relaxed) + 1 == turn_ &&
        theirs.stalled_core.load(std::memory_order_relaxed) == core) {
      return leave_core(core);
    }
  }
}

// Moves `next` past the ranks that have arrived.
bool Lockstep::all_arrived(const Signature& ours, int& next) const {
  for (; next < size_; next++) {
    if (next == rank_) continue;
    if (!arrived(next)) return false;
    const Signature& theirs = flag(next, turn_).signature;
    if (theirs != ours) throw mismatch(roster_.label(rank_), ours, roster_.label(next), theirs);
  }
  return true;
}

void Lockstep::sleep_until_all_arrive(const Signature& ours, int next, const Watch& watch) const {
  Clock::time_point since = Clock::now();
  Clock::time_point tick = since + Watch::kTick;
  while (true) {
    // A rank may fail right after its part in this turn, which is then no reason to fail here.
    bool failed = roster_.failed();
    if (all_arrived(ours, next)) return;
    watch.throw_if_aborted();
    if (failed) roster_.throw_if_failed();

    Clock::time_point now = Clock::now();
    check_peers(ours, next, now >= tick);
    if (now >= tick) {
      tick = now + Watch::kTick;
      Code why = watch.expired(since);
      if (why != Code::kOk && !all_arrived(ours, next)) throw lateness(why, late_ranks());
    }
    segment_.header().turn_bell.sleep_unless(
        [&] { return all_arrived(ours, next) || roster_.failed(); }, tick - now);
  }
}

// Looks past the first late rank for one that disagrees or will never come. Finding out that a
// process is dead takes a system call, which only `probe` allows.
void Lockstep::check_peers(const Signature& ours, int next, bool probe) const {
  for (int peer = next; peer < size_; peer++) {
    if (!arrived(peer) && (probe || segment_.seat(peer).closed.load())) {
      Presence presence = roster_.presence(peer);
      if (presence != Presence::kPresent && !arrived(peer)) {
        roster_.throw_if_failed();  // it may have left over another rank's fault
        throw lost(roster_.label(peer), presence);
      }
    }
    if (arrived(peer) && flag(peer, turn_).signature != ours) {
      throw mismatch(roster_.label(rank_), ours, roster_.label(peer), flag(peer, turn_).signature);
    }
  }
}

std::vector<LateRank> Lockstep::late_ranks() const {
  std::vector<LateRank> late;
  for (int peer = 0; peer < size_; peer++) {
    if (arrived(peer)) continue;
    // Its previous flag changes only after it has arrived, which would void the copy.
    Signature last = racy_copy(flag(peer, turn_ - 1).signature);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (!arrived(peer)) late.push_back({roster_.label(peer), last});
  }
  return late;
}

}  // namespace goc10d::local
