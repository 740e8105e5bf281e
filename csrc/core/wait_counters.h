// How long a rank has waited for its peers, and for which one it waits now.
#pragma once

#include <chrono>
#include <cstdint>

#include "core/errors.h"

namespace goc10d {

// A view of words that belong to the caller, who can thus read them after each call at no cost.
// Their layout is in goc10d.h. One thread at a time adds to them. The default view counts nothing.
class WaitCounters {
 public:
  WaitCounters() = default;
  explicit WaitCounters(int64_t* words) : words_(words) {}

  void set_awaited(int peer) const {
    if (words_ != nullptr) store(kAwaited, peer + 1);
  }
  int awaited() const { return words_ != nullptr ? static_cast<int>(load(kAwaited)) - 1 : kNoRank; }

  void add(std::chrono::nanoseconds waited, int peer) const {
    if (words_ == nullptr) return;
    store(kTotal, load(kTotal) + waited.count());
    if (peer != kNoRank) store(kByPeer + peer, load(kByPeer + peer) + waited.count());
  }

  static constexpr int kTotal = 0;
  static constexpr int kAwaited = 1;
  static constexpr int kByPeer = 2;

 private:
  int64_t load(int word) const { return __atomic_load_n(&words_[word], __ATOMIC_RELAXED); }
  void store(int word, int64_t value) const {
    __atomic_store_n(&words_[word], value, __ATOMIC_RELEASE);
  }

  int64_t* words_ = nullptr;
};

}  // namespace goc10d
