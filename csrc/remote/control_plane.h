// The control messages between ranks of different hosts. They travel apart from the bulk data and
// on our own memory, so any wait for one can end. They compare calls and carry short ones
// (dissemination.h), carry sends (control_channel.h), spread failures, and tell whom each rank
// waits for.
//
// Two ranks are linked once they have exchanged a message, and each then learns when the other
// leaves. On a lazy transport a rank is sure to be linked only to its neighbours, the ranks a power
// of two away. So there each rank passes on to them the first failure and the first death that it
// hears of.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/published_word.h"
#include "remote/peer_states.h"
#include "remote/poller.h"
#include "remote/transport.h"

namespace goc10d::remote {

// Spaces out the messages that only show progress.
class RateLimit {
 public:
  // Returns true at most once in each timeouts::kProgress.
  bool is_due() {
    Clock::time_point now = Clock::now();
    if (now - last_ < timeouts::kProgress) return false;
    last_ = now;
    return true;
  }

 private:
  Clock::time_point last_;
};

// Any thread may use it.
class ControlPlane final : public WaitGraph, public PublishedWord, Inbox {
 public:
  ControlPlane(std::unique_ptr<Transport> transport, int rank, int size);
  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;
  ~ControlPlane();

  Transport& transport() const { return *transport_; }
  const Transport::Traits& traits() const { return transport_->traits(); }
  int rank() const { return rank_; }
  const Members& everyone() const { return everyone_; }

  void post(int peer, Message message);
  void link(int peer) {
    if (!outboxes_[peer].linked) post(peer, Message(Header::kHello));
  }
  // Whether a message that can be left out may be posted. Nothing waits until such messages are
  // flushed, so this keeps them from piling up.
  bool has_room_for(int peer, Header::Type type) { return transport_->flushed(peer, type); }
  // Counts a frame of the peer as done with, and returns how many it has yet to be told of.
  uint64_t release_frame(int peer);

  // Returns use(states), during which no control message is recorded. It must not post.
  template <class Use>
  auto with_states(Use use) {
    std::lock_guard lock(mutex_);
    return use(states_);
  }

  // Waits until holds(states), for at most `most`, and returns whether it does.
  template <class Holds>
  bool await(Clock::duration most, Holds holds) {
    Poller poller;
    uint64_t seen = 0;
    auto ready = [&](PeerStates& states) {
      seen = states.changes;
      return holds(states);
    };
    return poll_for(
        most, [&] { return with_states(ready); },
        [&](Clock::duration backoff) { pause(poller, backoff, seen); });
  }

  // The pause of a wait for the states to change, whose count of changes was `seen`.
  void pause(Poller& poller, Clock::duration backoff, uint64_t seen);
  // Counts as a change of the states.
  void wake() override;

  void enter(const Signature& call) {
    with_states([&](PeerStates& states) { states[rank_].entered = call; });
  }
  // All ranks run the same steps, so their number tells which of two ranks is ahead.
  void count_step() { steps_++; }
  uint64_t steps() const { return steps_; }

  // Tells the peers why this rank gives up. Only the first cause counts.
  void report(const Error& cause);
  // Between the two, a report is kept back. The first throws if the group has been aborted.
  void hold_report(const WaitContext& ctx);
  void release_report();

  // A rank that leaves in order first stops answering goodbyes as one that goes on. It can then
  // look at what it has been sent, and after say_goodbye at what its peers have left behind. That
  // returns the peers that should have answered and did not. A rank that has given data says how
  // long a silent peer gets for its delivery.
  void begin_closing() { closing_ = true; }
  Members say_goodbye(std::optional<Clock::duration> delivery = std::nullopt) noexcept;

  // See ProcessGroup::disconnect.
  void disconnect(int peer, const std::string& reason);

  // Throws the reason for which a bulk transfer with the peer broke.
  [[noreturn]] void explain_broken(int peer);

  WaitNode& own_node() override { return node_; }

  void publish(uint64_t word) override { published_.store(word, std::memory_order_relaxed); }
  uint64_t fetch(int peer) override;
  bool is_passive() const override { return traits().progress_thread; }

 private:
  struct Outbox {
    std::atomic<bool> linked{false};
    std::atomic<bool> ignored{false};  // it was disconnected for its silence
    uint64_t released = 0;             // the peer's frames that we are done with
    uint64_t credited = 0;             // as it was last told
    bool told_goodbye = false;
    std::atomic<size_t> unanswered_bytes{0};  // that have come since our last message
    RateLimit acknowledged;                   // only deliver uses it
  };

  std::vector<int> probe(int first) override;
  Error restate(const Error& deadline) override;
  void deliver(Message message) override;
  void disconnect(int peer) override;
  void record_disconnect(int peer, const std::string& silence);
  void acknowledge(const Header& arrived);
  void post_goodbye(int peer);
  void tell_linked(const Message& message);
  void pass_on(const Message& message, std::atomic<bool>& passed_on);
  void send_report(int peer);
  template <class Change>
  void change_states(Change change);

  std::unique_ptr<Transport> transport_;
  int rank_;
  Members everyone_;
  std::atomic<uint64_t> steps_{0};
  WaitNode node_{};
  std::atomic<uint64_t> published_{0};
  std::atomic<bool> closing_{false};
  bool said_goodbye_ = false;
  std::atomic<bool> failure_passed_on_{false};
  std::atomic<bool> death_passed_on_{false};

  // A thread that needs several of the three locks takes them in this order.
  std::mutex report_mutex_;
  Message report_;
  bool report_held_ = false;

  std::mutex sending_mutex_;
  std::vector<Outbox> outboxes_;

  std::mutex mutex_;
  std::condition_variable changed_;
  PeerStates states_;
};

}  // namespace goc10d::remote
