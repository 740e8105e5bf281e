// The loop in which every call waits, and the reasons for which it gives up.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>
#include <utility>

#include "core/errors.h"
#include "core/timeouts.h"
#include "core/wait_counters.h"
#include "core/wait_graph.h"

namespace goc10d {

using Clock = std::chrono::steady_clock;

// Asks the caller whether to stop: it answers kOk, kDeadline or kCancelled. Polling it only from
// a call that is already slow keeps cancellation free for a call whose peers arrive promptly.
struct Interrupt {
  int32_t (*poll)(uintptr_t user) = nullptr;
  uintptr_t user = 0;
};

class WaitContext {
 public:
  // `edge` tells a wait in a collective from one in a transfer. Without a graph, nothing is
  // published.
  WaitContext(const FirstError& failure, Clock::duration timeout, Interrupt interrupt,
              WaitGraph* graph = nullptr, WaitNode::Edge WaitNode::*edge = &WaitNode::collective,
              WaitCounters counters = {})
      : failure_(failure),
        timeout_(timeout),
        interrupt_(interrupt),
        graph_(graph),
        edge_(edge),
        counters_(counters) {}

  // A copy whose waits also call `check` on each tick, which ends them by throwing. `check` looks
  // for failures that the waiting backend cannot see, and must outlive the copy.
  WaitContext with_check(const std::function<void()>& check) const {
    WaitContext copy = *this;
    copy.check_ = &check;
    return copy;
  }
  void check() const {
    if (check_) (*check_)();
  }

  // A copy for waits that are not for a peer, but for a device or for data that is on its way.
  WaitContext uncounted() const {
    WaitContext copy = *this;
    copy.counted_ = false;
    return copy;
  }
  // Counts time that was spent waiting for a peer, which by default is that of set_awaited.
  void count_wait(Clock::duration waited, int peer) const {
    if (counted_) counters_.add(waited, peer);
  }
  void count_wait(Clock::duration waited) const { count_wait(waited, counters_.awaited()); }

  // Throws once the group has been aborted from another thread.
  void throw_if_aborted() const { failure_.throw_if_set(); }

  Code interrupted() const {
    return interrupt_.poll ? static_cast<Code>(interrupt_.poll(interrupt_.user)) : Code::kOk;
  }

  // Why a wait that began at `since` must end now, or kOk.
  Code expired(Clock::time_point since) const {
    return timed_out(since) ? Code::kDeadline : interrupted();
  }

  bool timed_out(Clock::time_point since) const { return Clock::now() - since >= timeout_; }
  Clock::duration timeout() const { return timeout_; }

  // These three use the group's WaitGraph.
  void set_awaited(int peer) const {
    counters_.set_awaited(peer);
    if (graph_) (graph_->own_node().*edge_).store(peer + 1, std::memory_order_relaxed);
  }
  void heartbeat() const {
    if (graph_) graph_->own_node().heartbeat++;
  }
  Error explain(const Error& error) const { return graph_ ? graph_->explain(error) : error; }

 private:
  const FirstError& failure_;
  Clock::duration timeout_;
  Interrupt interrupt_;
  WaitGraph* graph_;
  WaitNode::Edge WaitNode::*edge_;
  WaitCounters counters_;
  bool counted_ = true;
  const std::function<void()>* check_ = nullptr;
};

// How long to sleep between two looks, after waiting for so long. It is zero at first and then a
// small fraction of the wait, which bounds both the delay and the cost of polling.
inline Clock::duration backoff_after(Clock::duration waited) {
  constexpr std::chrono::microseconds kYieldFor{500};
  if (waited < kYieldFor) return Clock::duration::zero();
  return std::min<Clock::duration>(waited / 64, timeouts::kTick / 2);
}

// The pause of a wait that no event can end.
inline void nap(Clock::duration backoff) {
  backoff == Clock::duration::zero() ? std::this_thread::yield()
                                     : std::this_thread::sleep_for(backoff);
}

// Returns whether ready() held within `most`. Between two looks it calls pause(backoff). A pause
// that an event can end may sleep for a tick instead.
template <class Ready, class Pause = decltype(&nap)>
bool poll_for(Clock::duration most, Ready ready, Pause pause = nap) {
  for (Clock::time_point since = Clock::now(); !ready();) {
    Clock::duration waited = Clock::now() - since;
    if (waited >= most) return false;
    pause(backoff_after(waited));
  }
  return true;
}

// Waits until ready() holds or the group is aborted. On each tick it calls on_tick(why), which
// checks the peers, and says what was awaited by throwing if `why` is not kOk. The time counts as
// waiting for a peer.
template <class Ready, class OnTick, class Pause = decltype(&nap)>
void wait_until(const WaitContext& ctx, Ready ready, OnTick on_tick, Pause pause = nap) {
  Clock::time_point since = Clock::now();
  Clock::time_point tick = since + timeouts::kTick;
  for (Clock::time_point now = since; !ready();) {
    ctx.throw_if_aborted();
    if (now >= tick) {
      tick = now + timeouts::kTick;
      ctx.heartbeat();
      try {
        ctx.check();
      } catch (const Error&) {
        if (ready()) break;  // a peer may have finished the call and left since the last look
        throw;
      }
      on_tick(ctx.expired(since));
    }
    pause(backoff_after(now - since));
    Clock::time_point before = std::exchange(now, Clock::now());
    ctx.count_wait(now - before);
  }
  ctx.set_awaited(kNoRank);
}

// A wait_until that is not for a peer. If it gives up, message() is the text of its error.
template <class Ready, class Message>
void wait_or_throw(const WaitContext& ctx, Ready ready, Message message) {
  wait_until(ctx.uncounted(), ready, [&](Code why) {
    if (why != Code::kOk) throw Error(why, message());
  });
}

}  // namespace goc10d
