// The queues in which sends and receives wait for each other. Only remove_if depends on their
// length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <unordered_map>
#include <utility>

namespace goc10d {

// A queue that links its items through their member `next`, and so allocates nothing.
template <class T>
class IntrusiveQueue {
 public:
  T* front() const { return first_; }

  void push(T& item) {
    item.next = nullptr;
    (first_ == nullptr ? first_ : last_->next) = &item;
    last_ = &item;
  }
  // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): callers have looked at front
  T& pop() { return *std::exchange(first_, first_->next); }

  // Moves the items that satisfy `holds` to `removed`, and returns how many they are.
  template <class Holds>
  size_t remove_if(Holds holds, IntrusiveQueue& removed) {
    size_t count = 0;
    for (IntrusiveQueue all = std::exchange(*this, {}); all.front() != nullptr;) {
      T& item = all.pop();
      bool goes = holds(item);
      (goes ? removed : *this).push(item);
      count += goes ? 1 : 0;
    }
    return count;
  }

 private:
  T* first_ = nullptr;
  T* last_ = nullptr;
};

// A queue for each peer and tag.
template <class T>
class MatchQueues {
 public:
  bool empty() const { return items_ == 0; }

  T* front(int peer, int64_t tag) {
    IntrusiveQueue<T>* queue = empty() ? nullptr : find({peer, tag});
    return queue == nullptr ? nullptr : queue->front();
  }

  void push(int peer, int64_t tag, T& item) {
    IntrusiveQueue<T>* queue = find({peer, tag});
    if (queue == nullptr) {
      // An empty queue stays for the next message with its tag, until there are many of them.
      if (queues_.size() > 2 * items_ + kSpareQueues) erase_empty_queues();
      queue = &queues_[{peer, tag}];
    }
    queue->push(item);
    items_++;
  }

  void pop(int peer, int64_t tag) {
    find({peer, tag})->pop();
    items_--;
  }

  template <class Holds>
  void remove_if(Holds holds, IntrusiveQueue<T>& removed) {
    for (auto& [key, queue] : queues_) items_ -= queue.remove_if(holds, removed);
  }

 private:
  static constexpr size_t kSpareQueues = 1024;

  using Key = std::pair<int, int64_t>;
  struct Hash {
    size_t operator()(const Key& key) const noexcept {
      return static_cast<uint64_t>(key.second) * 0x9e3779b97f4a7c15 + key.first;
    }
  };

  // One message looks its queue up several times in a row.
  IntrusiveQueue<T>* find(const Key& key) {
    if (last_ == nullptr || last_->first != key) {
      auto found = queues_.find(key);
      if (found == queues_.end()) return nullptr;
      last_ = &*found;
    }
    return &last_->second;
  }

  void erase_empty_queues() {
    last_ = nullptr;
    for (auto each = queues_.begin(); each != queues_.end();) {
      each = each->second.front() == nullptr ? queues_.erase(each) : std::next(each);
    }
  }

  std::unordered_map<Key, IntrusiveQueue<T>, Hash> queues_;
  std::pair<const Key, IntrusiveQueue<T>>* last_ = nullptr;
  size_t items_ = 0;
};

}  // namespace goc10d
