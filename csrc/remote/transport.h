// What libfabric, Gloo and MPI provide to RemoteGroup: control messages on our own memory, and bulk
// transfers on the caller's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "core/process_group.h"
#include "remote/message.h"

namespace goc10d::remote {

// Ranks of the group, this one among them.
using Members = std::vector<int>;

// The rank's place among the members, or kNoRank.
inline int position(const Members& members, int rank) {
  auto found = std::find(members.begin(), members.end(), rank);
  return found == members.end() ? kNoRank : static_cast<int>(found - members.begin());
}

// The position that lies `distance` places on, or back, among `size`. For a power of two they are
// the corners of a hypercube, as in recursive doubling, where on and back are the same. That halves
// the connections, and TCP's acknowledgements ride on the data.
inline int shift(int position, int distance, int size) {
  return (size & (size - 1)) == 0 ? position ^ std::abs(distance)
                                  : (position + distance + size) % size;
}

// Where a transport hands in what it learns. Any thread may call it, and it may send in turn.
class Inbox {
 public:
  virtual void deliver(Message message) = 0;
  // Follows the last message that came from the peer.
  virtual void disconnect(int peer) = 0;
  // A Request has ended, or a message has been flushed late.
  virtual void wake() = 0;

 protected:
  ~Inbox() = default;
};

// A bulk transfer. Once it is destroyed, nothing touches its memory.
class Request {
 public:
  enum State : uint8_t { kPending, kDone, kBroken };

  virtual ~Request() = default;

  // Any thread may call it.
  virtual State state() const = 0;
  // With Traits::blocking, only this changes the state. If the transport is interruptible, it
  // returns within a tick.
  virtual void block() {}
};

// No more than this many control messages from one rank to another are ever unread, apart from
// those that have been flushed: 8 frames, 5 credits, 3 rounds, 3 failures, and one of each other
// type.
constexpr size_t kMaxUnread = 28;

// At most so many bulk receives of one peer and tag are pending, so that each can follow the one
// before it without a pause.
constexpr size_t kMostPending = 8;

class Transport {
 public:
  struct Traits {
    const char* name = nullptr;
    size_t step_bytes = 0;
    size_t payload_bytes = 0;  // the most in a control message
    size_t short_bytes = 0;    // the most of a collective's data that is worth copying into one
    // A pending Request can be destroyed. If not, all ranks commit before they start one.
    bool interruptible = false;
    bool blocking = false;         // see Request::block
    bool progress_thread = false;  // messages arrive even while nobody calls progress
    bool lazy = false;             // a peer is connected by the first message to it
    bool uses_mpi = false;
  };

  explicit Transport(const Traits& traits) : traits_(traits) {}
  virtual ~Transport() = default;

  const Traits& traits() const { return traits_; }

  // Starts handing control messages to the inbox, which lasts until stop has returned.
  virtual void start(Inbox& inbox) = 0;
  // Comes after the goodbyes have been sent.
  virtual void stop() = 0;

  // One thread at a time calls it. It never blocks, and a message to a lost peer is dropped.
  virtual void send(int peer, Message message) = 0;
  // Whether every message of that type to the peer has left this process. After one was dropped
  // it is false for good, and the inbox hears of a disconnect. On a blocking transport it may block
  // for a tick.
  virtual bool flushed(int peer, Header::Type type) = 0;

  // The address and port that a lazy transport has tried in vain for the peer, and why, or "".
  virtual std::string failed_connection(int /*peer*/) { return ""; }

  // Moves messages and requests along on the calling thread, and returns whether any moved.
  virtual bool progress() { return false; }
  // Brackets the sleep of a thread that waits for them.
  virtual void set_sleeping(bool /*sleeping*/) {}

  // The two ends of a bulk transfer, which have the same tag and length. Those of one peer, tag
  // and direction pair up in order. If one is abandoned, so must the later ones be. The span is
  // never empty.
  virtual std::unique_ptr<Request> start_send(int peer, uint64_t tag, Span span) = 0;
  virtual std::unique_ptr<Request> start_receive(int peer, uint64_t tag, Span span) = 0;

  // Performs a step of the whole group with a collective of the library's, if it has a fitting one.
  // The choice depends only on what the ranks agree on.
  virtual bool run_natively(const Step& /*step*/) { return false; }

 private:
  Traits traits_;
};

}  // namespace goc10d::remote
