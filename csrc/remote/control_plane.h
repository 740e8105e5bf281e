// The control messages between ranks of different hosts. They travel apart from the bulk data and
// on our own memory, so any wait for one can end. They compare calls (call_check.h), carry sends
// (control_channel.h), spread failures, and tell whom each rank waits for.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "remote/peer_states.h"
#include "remote/transport.h"

namespace goc10d::remote {

// Any thread may use it.
class ControlPlane final : public WaitGraph, Inbox {
 public:
  ControlPlane(std::unique_ptr<Transport> transport, int rank, int size);
  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;
  ~ControlPlane();

  Transport& transport() const { return *transport_; }
  int rank() const { return rank_; }
  const Members& everyone() const { return everyone_; }

  // Lets one thread at a time call the three functions below. A thread that also needs the states
  // takes this lock first.
  using SendLock = std::unique_lock<std::mutex>;
  SendLock lock_sending() { return SendLock(sending_mutex_); }

  void post(const SendLock& lock, int peer, ControlMessage::Type type, const void* body = nullptr,
            size_t bytes = 0);
  // To each of the members but this rank.
  void post(const SendLock& lock, const Members& members, ControlMessage::Type type,
            const void* body = nullptr, size_t bytes = 0);
  // Counts a frame of the peer as done with, and returns how many it has yet to be told of.
  uint64_t release_frame(const SendLock& /*lock*/, int peer) {
    return ++outboxes_[peer].released - outboxes_[peer].credited;
  }

  // Returns use(states), during which no control message is recorded.
  template <class Use>
  auto with_states(Use use) {
    std::lock_guard lock(mutex_);
    return use(states_);
  }

  // Waits until holds(states), for at most timeouts::kRootCause.
  template <class Holds>
  void await_root_cause(Holds holds) {
    uint64_t seen = 0;
    auto ready = [&](PeerStates& states) {
      seen = states.changes;
      return states.any_failed() || holds(states);
    };
    poll_for(
        timeouts::kRootCause, [&] { return with_states(ready); },
        [&](Clock::duration backoff) { pause(backoff, seen); });
  }

  // Fetches the control messages that have come, where the transport does not hand them in unasked.
  void progress();
  bool arrivals_pending();
  // The pause of a wait for the states to change, whose count of changes was `seen`.
  void pause(Clock::duration backoff, uint64_t seen);
  // Counts as a change of the states.
  void wake();

  // All ranks run the same steps, so their number tells which of two ranks is ahead.
  void count_step() { steps_++; }
  uint64_t steps() const { return steps_; }

  // Tells the peers why this rank gives up.
  void report(const Error& cause);

  WaitNode& own_node() override { return node_; }

 private:
  struct Outbox {
    uint64_t released = 0;  // the peer's frames that we are done with
    uint64_t credited = 0;  // as it was last told
    bool told_goodbye = false;
  };

  std::vector<int> probe() override;
  void deliver(const ControlMessage& message) override;
  void disconnect(int peer) override;
  void record(const ControlMessage& message);
  template <class Change>
  void change_states(Change change);

  std::unique_ptr<Transport> transport_;
  int rank_;
  Members everyone_;
  std::atomic<uint64_t> steps_{0};
  WaitNode node_{};

  std::mutex sending_mutex_;  // held while the transport is called
  std::vector<Outbox> outboxes_;

  std::mutex mutex_;
  std::condition_variable changed_;
  PeerStates states_;
};

}  // namespace goc10d::remote
