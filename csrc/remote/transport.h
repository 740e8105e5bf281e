// What Gloo and MPI provide to RemoteGroup: small control messages on our own memory, and bulk
// exchanges.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "core/process_group.h"

namespace goc10d::remote {

// Ranks of the group, this one among them.
using Members = std::vector<int>;

// Followed in memory by its body.
struct alignas(64) ControlMessage {
  enum Type : uint8_t {
    kArrival,  // at a call, with its Signature
    kCommit,   // to enter an exchange that cannot be left
    kFrame,    // of the P2PEngine
    kCredit,   // nothing but `released`
    kPing,     // from a rank that is about to give up
    kPong,     // the answer, with the rank that the sender waits for
    kFailure,  // with a FailureMessage
    kGoodbye,  // the last control message
  };

  static constexpr size_t kMaxBytes = 128 << 10;
  // No more than this many control messages from one rank to another are ever unread: 4 frames, 3
  // credits, 2 arrivals, 2 commits, and one of each other type. So a slot is free again that many
  // control messages later, and sending never waits.
  static constexpr size_t kSlots = 16;

  Type type;
  int32_t from;
  uint32_t bytes;     // with this header
  uint64_t released;  // frames of the addressee that the sender is done with

  std::byte* body() { return reinterpret_cast<std::byte*>(this + 1); }
  const std::byte* body() const { return reinterpret_cast<const std::byte*>(this + 1); }
};

// Room for `count` control messages. Its pages cost nothing until they are used.
class Slots {
 public:
  explicit Slots(size_t count) : memory_(new Slot[count]), count_(count) {}

  ControlMessage& operator[](uint64_t number) const { return memory_[number % count_].message; }
  size_t offset(uint64_t number) const { return number % count_ * sizeof(Slot); }
  size_t bytes() const { return count_ * sizeof(Slot); }

 private:
  struct Slot {
    ControlMessage message;
    std::array<std::byte, ControlMessage::kMaxBytes - sizeof(ControlMessage)> body;
  };

  std::unique_ptr<Slot[]> memory_;  // NOLINT(modernize-avoid-c-arrays): a vector would zero it
  size_t count_;
};

// Where a transport hands in what it learns. Any thread may call it.
class Inbox {
 public:
  virtual void deliver(const ControlMessage& message) = 0;
  virtual void disconnect(int peer) = 0;

 protected:
  ~Inbox() = default;
};

// Throws if an exchange should stop waiting for the peer. `broken` says that the link is down.
using AbortCheck = std::function<void(int peer, bool broken)>;

struct PeerBuffer {
  int peer;
  Span span;  // never empty
};

class Transport {
 public:
  virtual ~Transport() = default;

  virtual const char* name() const = 0;
  virtual size_t step_bytes() const = 0;

  // Starts handing control messages to the inbox, which lasts until stop has returned.
  virtual void start(Inbox& inbox) = 0;
  // Comes after the goodbyes have been sent.
  virtual void stop() = 0;

  // The memory for the next control message to the peer, and its dispatch. One thread at a time
  // calls these and progress; they never block, and a control message to a lost peer is dropped.
  virtual ControlMessage& next_message(int peer) = 0;
  virtual void send_message(int peer) = 0;

  // Whether control messages arrive only within progress.
  virtual bool needs_progress() const { return false; }
  virtual void progress() {}
  // Whether an arrival needs more calls of progress before it is on its way.
  virtual bool arrivals_pending() { return false; }

  // Moves the buffers, at most one each way for each peer. On return or throw it has let go of
  // them.
  virtual void exchange(const std::vector<PeerBuffer>& sends,
                        const std::vector<PeerBuffer>& receives, const AbortCheck& abort_check) = 0;
  // Whether exchange heeds its AbortCheck. If not, all ranks commit before they enter it.
  virtual bool interruptible() const = 0;

  // Comes from any thread, once the peers have been sent this rank's failure.
  virtual void give_up() {}

  // Performs a step of the whole group with a collective of the library's, if it has a fitting one.
  // The choice depends only on what the ranks agree on.
  virtual bool run_natively(const Step& /*step*/) { return false; }
};

}  // namespace goc10d::remote
