// What Gloo and MPI provide to RemoteGroup: small letters on our own memory, and bulk exchanges.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/process_group.h"

namespace goc10d::remote {

// Ranks of the group, this one among them.
using Members = std::vector<int>;

// Followed in memory by its body.
struct alignas(64) Letter {
  enum Type : uint8_t {
    kArrival,  // at a call, with its Signature
    kCommit,   // to enter an exchange that cannot be left
    kFrame,    // of the courier
    kCredit,   // nothing but `released`
    kPing,     // from a rank that is about to give up
    kPong,     // the answer of a process that still runs
    kFailure,  // with a Notice
    kGoodbye,  // the last letter
  };

  static constexpr size_t kMaxBytes = 128 << 10;
  // No more than this many letters from one rank to another are ever unread: 4 frames, 3 credits,
  // 2 arrivals, 2 commits, and one of each other type. So a slot is free again that many letters
  // later, and sending never waits.
  static constexpr size_t kSlots = 16;

  Type type;
  int32_t from;
  uint32_t bytes;     // with this header
  uint64_t released;  // frames of the addressee that the sender is done with

  std::byte* body() { return reinterpret_cast<std::byte*>(this + 1); }
  const std::byte* body() const { return reinterpret_cast<const std::byte*>(this + 1); }
};

// Room for `count` letters. Its pages cost nothing until they are used.
class Slots {
 public:
  explicit Slots(size_t count) : memory_(new Slot[count]), count_(count) {}

  Letter& operator[](uint64_t number) const { return memory_[number % count_].letter; }
  size_t offset(uint64_t number) const { return number % count_ * sizeof(Slot); }
  size_t bytes() const { return count_ * sizeof(Slot); }

 private:
  struct Slot {
    Letter letter;
    std::array<std::byte, Letter::kMaxBytes - sizeof(Letter)> body;
  };

  std::unique_ptr<Slot[]> memory_;  // NOLINT(modernize-avoid-c-arrays): a vector would zero it
  size_t count_;
};

// Where a transport hands in what it learns. Any thread may call it.
class Inbox {
 public:
  virtual void deliver(const Letter& letter) = 0;
  virtual void disconnect(int peer) = 0;

 protected:
  ~Inbox() = default;
};

// What may end a bulk exchange early.
class Patience {
 public:
  // Throws if the wait for the peer should end. `cut` says that the link to it is down.
  virtual void check(int peer, bool cut) = 0;

 protected:
  ~Patience() = default;
};

struct Parcel {
  int peer;
  Span span;  // never empty
};

class Transport {
 public:
  virtual ~Transport() = default;

  virtual const char* name() const = 0;
  virtual size_t step_bytes() const = 0;

  // Starts handing letters to the inbox, which lasts until stop has returned.
  virtual void start(Inbox& inbox) = 0;
  // Comes after the goodbyes have been sent.
  virtual void stop() = 0;

  // The memory for the next letter to the peer, and its dispatch. One thread at a time calls these
  // and pump; they never block, and a letter to a lost peer is dropped.
  virtual Letter& next_letter(int peer) = 0;
  virtual void send_letter(int peer) = 0;

  // Whether letters arrive only within pump.
  virtual bool needs_pumping() const { return false; }
  virtual void pump() {}
  // Whether an arrival needs more pumping before it is on its way.
  virtual bool arrivals_pending() { return false; }

  // Moves the parcels, at most one each way for each peer. On return or throw it has let go of
  // them.
  virtual void exchange(const std::vector<Parcel>& sends, const std::vector<Parcel>& receives,
                        Patience& patience) = 0;
  // Whether exchange heeds its patience. If not, all ranks commit before they enter it.
  virtual bool interruptible() const = 0;

  // Comes from any thread, once the peers have been sent this rank's failure.
  virtual void give_up() {}

  // Performs a step of the whole group with a collective of the library's, if it has a fitting one.
  // The choice depends only on what the ranks agree on.
  virtual bool run_natively(const Step& /*step*/) { return false; }
};

}  // namespace goc10d::remote
