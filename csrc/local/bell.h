// Waiting for shared memory to change: spin, then yield, then sleep.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "core/watch.h"

namespace goc10d::local {

// An event count that works across processes. Ringing it makes no system call unless someone
// sleeps.
class Bell {
 public:
  // Call after the change that sleepers wait for.
  void ring() {
    // Pairs with the sleeper's fetch_or: either it sees the change, or we see its bit.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    uint32_t word = word_.load(std::memory_order_relaxed);
    if ((word & kSleepers) && word_.compare_exchange_strong(word, word + 1)) wake_all();
  }

  // Sleeps until the next ring or for `most`, unless ready() holds. It may return early.
  template <class Ready>
  void sleep_unless(Ready ready, std::chrono::nanoseconds most) {
    uint32_t word = word_.fetch_or(kSleepers) | kSleepers;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (!ready()) sleep(word, most);
  }

 private:
  static constexpr uint32_t kSleepers = 1;  // adding 1 clears it and counts a ring

  void sleep(uint32_t word, std::chrono::nanoseconds most);
  void wake_all();

  std::atomic<uint32_t> word_;
};

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

inline void prefetch_for_writing(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

// Polls ready() for about as long as a sleep and a wake-up could cost; returns whether it held.
// When ranks outnumber cores the awaited rank may need this very core, so it only yields.
template <class Ready>
bool poll_briefly(Ready ready, bool crowded) {
  constexpr int kSpins = 512;  // some microseconds
  constexpr std::chrono::microseconds kYieldFor{500};
  for (int spin = crowded ? kSpins : 0; spin < kSpins; spin++) {
    if (ready()) return true;
    relax();
  }
  if (ready()) return true;
  for (auto until = Clock::now() + kYieldFor; Clock::now() < until;) {
    std::this_thread::yield();
    if (ready()) return true;
  }
  return false;
}

}  // namespace goc10d::local
