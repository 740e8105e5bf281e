// The reasons for which a waiting call gives up.
#pragma once

#include <chrono>
#include <cstdint>

#include "core/errors.h"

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
  // How long a waiting call sleeps between two looks at its WaitContext and its peers.
  static constexpr std::chrono::milliseconds kTick{20};

  WaitContext(const FirstError& failure, Clock::duration timeout, Interrupt interrupt)
      : failure_(failure), timeout_(timeout), interrupt_(interrupt) {}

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

 private:
  const FirstError& failure_;
  Clock::duration timeout_;
  Interrupt interrupt_;
};

}  // namespace goc10d
