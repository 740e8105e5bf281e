// The letters between ranks of different hosts: they compare calls, spread failures and carry the
// courier's frames, apart from the bulk data and on our own memory, so any wait for one can end.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/courier.h"
#include "remote/transport.h"

namespace goc10d::remote {

// Ranks of the group, this one among them.
using Members = std::vector<int>;

class Mesh final : public Wire, Inbox {
 public:
  Mesh(std::unique_ptr<Transport> transport, int rank, int size);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh() override;

  Transport& transport() const { return *transport_; }

  // Returns once all members have arrived with the same signature.
  void meet(const Members& members, const Signature& signature, const Watch& watch);

  // Follows meet, and returns on all members or on none. Without it, a rank could enter an exchange
  // on the strength of an arrival whose sender has since given up.
  void commit(const Members& members, const Watch& watch);

  // Throws the failure that a peer reported, if there is one.
  void throw_if_reported();
  // The same, once a transfer that was nearly done has had time to finish.
  void throw_if_long_reported();
  // Implements ProcessGroup::check_present.
  void check_present(int peer);
  // Throws the reason why the link to the peer went down.
  [[noreturn]] void explain_cut(int peer);
  // Throws for a deadline that has passed. The rank that was waited for may itself be waiting, so
  // this blames a rank that does not answer, such as a stopped one, if there is one. Call it once.
  [[noreturn]] void explain_deadline(const Error& deadline);

  void report(const Error& cause);

  size_t payload_bytes() const override;
  Frame* claim(int peer) override;
  void send(int peer) override;
  const Frame* peek(int peer) override;
  void release(int peer) override;
  void wait() override;
  void wake() override;
  Presence presence(int peer) override;

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Frames = std::vector<Frame>;  // a frame, and room for its payload

  struct Peer {
    std::deque<Signature> arrivals;
    Signature last;
    uint64_t commits = 0;  // received and not yet used
    bool answered = false;
    bool failed = false;
    Presence presence = Presence::kPresent;

    std::deque<Frames> frames;
    uint64_t released = 0;  // its frames that we are done with
    uint64_t credited = 0;  // as it was last told
    uint64_t sent = 0;      // our frames
    uint64_t taken = 0;     // of those, the ones that it is done with
    bool told_goodbye = false;
  };

  void deliver(const Letter& letter) override;
  void disconnect(int peer) override;
  void file(const Letter& letter);

  void post(int peer, Letter::Type type, const void* body = nullptr, size_t bytes = 0);
  void post_to_all(Letter::Type type, const void* body = nullptr, size_t bytes = 0);
  void pump();
  bool arrivals_pending();
  void pause(Clock::time_point since, uint64_t seen);
  std::vector<LateRank> find_late(const Members& members, const Signature& ours);
  void throw_if_failed() const;
  bool failure_is_old() const;

  std::unique_ptr<Transport> transport_;
  int rank_;
  Frames draft_;  // what claim hands out
  uint64_t courier_seen_ = 0;
  Clock::time_point courier_idle_since_;

  std::mutex sending_mutex_;  // taken before mutex_, and held while the transport is called

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t changes_ = 0;
  std::vector<Peer> peers_;
  std::optional<Error> failure_;  // the first that a peer reported
  Clock::time_point failure_heard_;
};

}  // namespace goc10d::remote
