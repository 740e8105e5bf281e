// Waiting for shared memory to change: spin, then yield, then sleep.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <utility>

#include "core/wait.h"
#include "platform/futex.h"

namespace goc10d::local {

// An event count that works across processes. Notifying it makes no system call unless someone
// sleeps.
class EventCount {
 public:
  // Call after the change that sleepers wait for.
  void notify_all() {
    // Pairs with the sleeper's fetch_or: either it sees the change, or we see its bit.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    uint32_t word = word_.load(std::memory_order_relaxed);
    if ((word & kSleepers) && word_.compare_exchange_strong(word, word + 1)) {
      platform::wake_all(word_);
    }
  }

  // Sleeps until the next notification or for `most`, unless ready() holds. It may return early.
  template <class Ready>
  void sleep_unless(Ready ready, std::chrono::nanoseconds most) {
    uint32_t word = word_.fetch_or(kSleepers) | kSleepers;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (!ready()) platform::sleep_while(word_, word, most);
  }

 private:
  static constexpr uint32_t kSleepers = 1;  // adding 1 clears it and counts a notification

  std::atomic<uint32_t> word_;
};

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

constexpr size_t kLine = 64;

// Fetches the lines of an object, up to `bytes`, but for the first, which the caller polls.
inline void prefetch_rest(const void* object, size_t bytes) {
  for (size_t at = kLine; at < bytes; at += kLine) {
    __builtin_prefetch(static_cast<const char*>(object) + at);
  }
}

inline void prefetch_for_writing(const void* start, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLine) {
    const char* line = static_cast<const char*>(start) + at;
#if defined(__x86_64__)
    asm volatile("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

// What the ranks of a host have too little of.
enum class Contention : uint8_t {
  kNone,
  kQuota,  // each has a core, but time spent on it is taken from the others
  kCores,  // the awaited rank may need this very core
};

// Polls for about as long as a sleep and a wake-up could cost. One thread at a time may use it.
class SpinWait {
 public:
  static constexpr std::chrono::microseconds kYieldFor{500};

  // Returns whether ready() held. It calls stalled() once spinning has not been enough, and
  // from then on count(duration) for the time that passes.
  template <class Ready, class Stalled, class Count>
  bool poll(Ready ready, Contention contention, Stalled stalled, Count count) {
    if (spin(ready, contention)) return true;
    stalled();
    return yield(ready, contention, count);
  }

  // The first part of poll.
  template <class Ready>
  static bool spin(Ready ready, Contention contention) {
    for (int spin = contention == Contention::kCores ? kSpins : 0; spin < kSpins; spin++) {
      if (ready()) return true;
      if (spin >= kEagerSpins) relax();
    }
    return ready();
  }

 private:
  template <class Ready, class Count>
  bool yield(Ready ready, Contention contention, Count count) {
    if (contention == Contention::kQuota) return false;
    if (yields_to_skip_ > 0) {
      yields_to_skip_--;
      return false;
    }
    Clock::time_point start = Clock::now();
    Clock::duration waited{};
    bool done = false;
    while (!done && waited < kYieldFor) {
      std::this_thread::yield();
      Clock::duration before = std::exchange(waited, Clock::now() - start);
      count(waited - before);
      done = ready();
    }
    // Other busy programs take a whole time slice for each yield, whereas a sleeper is woken at
    // once.
    slices_lost_ = waited > kTimeSlice ? slices_lost_ + 1 : slices_lost_ / 2;
    if (slices_lost_ >= kTolerated) {
      slices_lost_ = kTolerated;
      yields_to_skip_ = kSkipped;
    }
    return done;
  }

  static constexpr int kSpins = 640;       // some microseconds
  static constexpr int kEagerSpins = 128;  // a prompt peer is here sooner than a pause would end
  static constexpr std::chrono::milliseconds kTimeSlice{2};
  static constexpr int kTolerated = 3;
  static constexpr int kSkipped = 256;

  int slices_lost_ = 0;
  int yields_to_skip_ = 0;
};

}  // namespace goc10d::local
