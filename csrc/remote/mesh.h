// The letters between ranks of different hosts. They travel apart from the bulk data and on our own
// memory, so any wait for one can end. meeting.h, inquest.h and mesh_wire.h are their three uses.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "remote/news.h"
#include "remote/transport.h"

namespace goc10d::remote {

// Any thread may use it.
class Mesh final : Inbox {
 public:
  // The right to send, which one thread has at a time. Take it before the news.
  class Turn {
   public:
    explicit Turn(Mesh& mesh) : mesh_(mesh), sending_(mesh.sending_mutex_) {}

    void post(int peer, Letter::Type type, const void* body = nullptr, size_t bytes = 0) const {
      mesh_.post(peer, type, body, bytes);
    }
    // To each of the members but this rank.
    void post(const Members& members, Letter::Type type, const void* body = nullptr,
              size_t bytes = 0) const;
    // Counts a frame of the peer as done with, and returns how many it has yet to be told of.
    uint64_t release_frame(int peer) const;

   private:
    Mesh& mesh_;
    std::lock_guard<std::mutex> sending_;
  };

  Mesh(std::unique_ptr<Transport> transport, int rank, int size);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh();

  Transport& transport() const { return *transport_; }
  int rank() const { return rank_; }
  const Members& everyone() const { return everyone_; }

  // Returns use(news), during which no letter is filed.
  template <class Use>
  auto with_news(Use use) {
    std::lock_guard lock(mutex_);
    return use(news_);
  }

  // Waits until holds(news), for at most `most`. It does not pump.
  template <class Holds>
  void await(Clock::duration most, Holds holds) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, most, [&] { return holds(news_); });
  }

  // Fetches the letters that have come, where the transport does not hand them in unasked.
  void pump();
  bool arrivals_pending();
  // Waits a little for the news' changes to pass `seen`, in a wait that began at `since`.
  void pause(Clock::time_point since, uint64_t seen);
  // Counts as a change of the news.
  void wake();

  // All ranks run the same steps, so their number tells which of two ranks is ahead.
  void count_step() { steps_++; }
  uint64_t steps() const { return steps_; }

  // Tells the peers why this rank gives up.
  void report(const Error& cause);

 private:
  struct Outbox {
    uint64_t released = 0;  // the peer's frames that we are done with
    uint64_t credited = 0;  // as it was last told
    bool told_goodbye = false;
  };

  void deliver(const Letter& letter) override;
  void disconnect(int peer) override;
  void file(const Letter& letter);
  void post(int peer, Letter::Type type, const void* body = nullptr, size_t bytes = 0);
  template <class Change>
  void change_news(Change change);

  std::unique_ptr<Transport> transport_;
  int rank_;
  Members everyone_;
  std::atomic<uint64_t> steps_{0};

  std::mutex sending_mutex_;  // held while the transport is called
  std::vector<Outbox> outboxes_;

  std::mutex mutex_;
  std::condition_variable changed_;
  News news_;
};

}  // namespace goc10d::remote
