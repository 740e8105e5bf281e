#include "local/flag_barrier.h"

#include <utility>

#include "core/text.h"

namespace goc10d::local {

namespace {

__attribute__((noinline, no_sanitize("thread"))) Signature racy_copy(const Signature& signature) {
  return signature;
}

}  // namespace

void FlagBarrier::arrive_and_wait(const Step& step, const WaitContext& ctx) {
  peers_.throw_if_failed();
  arrive(step);
  wait({epoch_, 0, size_}, ctx);
  confirmed_ = epoch_;
  leave();
}

void FlagBarrier::arrive_one_way(const Step& step, const WaitContext& ctx) {
  bool is_root = rank_ == step.root;
  if (only_gives(step.kind, step.root, rank_)) {
    // Only a giver asks. What it gave before it failed is good, and a slower taker still gets it.
    peers_.throw_if_failed();
    arrive(step);
    segment_.rank_state(rank_).last_given.store(epoch_, std::memory_order_release);
  } else {
    arrive(step);
    wait({epoch_, is_root ? 0 : step.root, is_root ? size_ : step.root + 1}, ctx);
    if (is_root || size_ == 2) confirmed_ = epoch_;
  }
  // The flag of the next epoch must be free, because inline data is written before arriving.
  // Waiting for half of the ring lets the two ends work in bursts, on different cache lines.
  if (epoch_ + 1 - confirmed_ >= kFlags) {
    segment_.header().barrier_event.notify_all();
    confirm(epoch_ - kFlags / 2, ctx);
  }
  leave();
}

void FlagBarrier::confirm(uint64_t epoch, const WaitContext& ctx) {
  wait({epoch, 0, size_}, ctx);
  confirmed_ = epoch;
}

inline void FlagBarrier::arrive(const Step& step) {
  Flag& ours = flag(rank_, ++epoch_);
  history_ = extend_history(history_, step.signature);
  if (step.op == ReduceOp::kPreMulSum) ours.factor = step.factor;
  flag_bytes_ = offsetof(Flag, inline_data) + std::exchange(inline_bytes_, 0);
  ours.signature = signature_ = step.signature;
  ours.stamp.store(Stamp(epoch_, history_), std::memory_order_release);
}

// The last rank to arrive always gets here without sleeping, so one notification wakes everybody.
inline void FlagBarrier::leave() const {
  segment_.header().barrier_event.notify_all();
  // All peers are done with our next flag, so its line can be on its way while the caller works.
  prefetch_for_writing(&flag(rank_, epoch_ + 1), flag_bytes_);
}

inline void FlagBarrier::wait(Awaited awaited, const WaitContext& ctx) {
  auto count = [&](Clock::duration waited) { ctx.count_wait(waited, peers_.label(awaited.next)); };
  if (!peers_.poll(
          spin_wait_, [&] { return all_arrived(awaited); }, count)) {
    sleep_for_each_epoch(awaited, ctx);
  }
}

// Throws if the peer has arrived by way of other calls than this rank's.
inline bool FlagBarrier::arrived_alike(int peer, uint64_t epoch) const {
  const Flag& theirs = flag(peer, epoch);
  Stamp stamp = theirs.stamp.load(std::memory_order_acquire);
  // A peer reuses a flag only after it has compared the two histories itself.
  if (stamp.since(epoch) != 0) return stamp.since(epoch) > 0;
  bool alike = epoch == epoch_
                   ? stamp == Stamp(epoch_, history_) && !(theirs.signature != signature_)
                   : stamp == flag(rank_, epoch).stamp.load(std::memory_order_relaxed);
  if (!alike) throw first_mismatch(peer, epoch);
  return true;
}

// Moves `next` past the ranks that have arrived.
inline bool FlagBarrier::all_arrived(Awaited& awaited) const {
  for (; awaited.next < awaited.end; awaited.next++) {
    if (awaited.next == rank_) continue;
    prefetch_rest(&flag(awaited.next, awaited.epoch), flag_bytes_);
    if (!arrived_alike(awaited.next, awaited.epoch)) return false;
  }
  return true;
}

// Neither rank can have reused the flag of the first epoch in which the two differ.
Error FlagBarrier::first_mismatch(int peer, uint64_t last) const {
  auto differs = [&](uint64_t epoch) {
    Stamp theirs = flag(peer, epoch).stamp.load();
    return theirs.since(epoch) == 0 && !(theirs == flag(rank_, epoch).stamp.load());
  };
  uint64_t epoch = confirmed_ + 1;
  while (epoch < last && !differs(epoch)) epoch++;
  return mismatch(peers_.label(rank_), flag(rank_, epoch).signature, peers_.label(peer),
                  flag(peer, epoch).signature);
}

// A peer may have many calls to catch up on, and each of them gets the whole timeout.
void FlagBarrier::sleep_for_each_epoch(const Awaited& awaited, const WaitContext& ctx) const {
  for (uint64_t epoch = confirmed_ + 1; epoch < awaited.epoch; epoch++) {
    Awaited earlier{epoch, awaited.next, awaited.end};
    if (!all_arrived(earlier)) sleep_until_all_arrive(earlier, ctx);
  }
  sleep_until_all_arrive(awaited, ctx);
}

void FlagBarrier::sleep_until_all_arrive(Awaited awaited, const WaitContext& ctx) const {
  // A rank that has run ahead may be asleep until this one arrives.
  segment_.header().barrier_event.notify_all();
  auto ready = [&] {
    // A rank may fail right after its part in this epoch, which is then no reason to fail here.
    bool failed = peers_.failed();
    if (all_arrived(awaited)) return true;
    ctx.throw_if_aborted();
    if (failed) peers_.throw_if_failed();
    check_peers(awaited, /*probe=*/false);
    ctx.set_awaited(peers_.label(awaited.next));
    return false;
  };
  auto on_tick = [&](Code why) {
    check_peers(awaited, /*probe=*/true);
    if (why != Code::kOk && !all_arrived(awaited)) throw late_error(why, late_ranks(awaited));
  };
  wait_until(ctx, ready, on_tick, [&](Clock::duration /*backoff*/) {
    segment_.header().barrier_event.sleep_unless(
        [&] { return all_arrived(awaited) || peers_.failed(); }, timeouts::kTick);
  });
}

// Looks past the first late rank for one that disagrees or will never come, also among those that
// this rank does not need. Finding out that a process is dead takes a system call, which only
// `probe` allows.
void FlagBarrier::check_peers(const Awaited& awaited, bool probe) const {
  for (int peer = probe ? 0 : awaited.next; peer < (probe ? size_ : awaited.end); peer++) {
    if (peer == rank_ || arrived_alike(peer, awaited.epoch)) continue;
    if (!probe && !segment_.rank_state(peer).closed.load()) continue;
    Presence presence = peers_.presence(peer);
    if (presence != Presence::kPresent && !arrived_alike(peer, awaited.epoch)) {
      peers_.throw_if_failed();  // it may have left over another rank's fault
      throw lost(peers_.label(peer), presence);
    }
  }
}

std::vector<LateRank> FlagBarrier::late_ranks(const Awaited& awaited) const {
  std::vector<LateRank> late;
  for (int peer = awaited.next; peer < awaited.end; peer++) {
    uint64_t last = awaited.epoch;
    while (last > confirmed_ && !arrived(peer, last)) last--;
    // That flag changes only after the peer has arrived, which would void the copy.
    Signature seen = racy_copy(flag(peer, last).signature);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (!arrived(peer, awaited.epoch)) late.push_back({peers_.label(peer), seen});
  }
  return late;
}

// Of a giver and a taker that close at the same time, at least one sees what the other has done.
void FlagBarrier::check_unconfirmed() const {
  auto not_made = [&](Code code, int giver, uint64_t epoch, int absent, const char* how) {
    return Error(
        code,
        text("rank ", peers_.label(absent), how, " before ", describe(flag(giver, epoch).signature),
             ", in which rank ", peers_.label(giver), " gave data"),
        peers_.label(giver == rank_ ? absent : giver));
  };
  uint64_t given = segment_.rank_state(rank_).last_given.load();
  for (int peer = 0; peer < size_; peer++) {
    if (peer == rank_) continue;
    Presence presence = is_ahead() ? peers_.presence(peer) : Presence::kPresent;
    uint64_t reached = epoch_;
    while (reached > confirmed_ && !arrived_alike(peer, reached)) reached--;
    if (presence != Presence::kPresent && reached < given) {
      throw not_made(Code::kPeerLost, rank_, given, peer,
                     presence == Presence::kDead ? " died" : " closed the group");
    }
    if (uint64_t theirs = segment_.rank_state(peer).last_given.load(); theirs > epoch_) {
      throw not_made(Code::kMismatch, peer, theirs, rank_, " closed the group");
    }
  }
}

}  // namespace goc10d::local
