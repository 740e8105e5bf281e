// Sends and receives, for any backend that can carry small frames between two ranks in order.
//
// A send starts as an offer. The receiver matches it with the oldest fitting receive, compares
// length and dtype, and accepts; only then does the data flow. So nothing is buffered for a receive
// that is not there yet, and a transfer that waits for its match holds up no other. A receipt ends
// it, so that a sender whose call has returned owes the wire nothing, and may stop driving it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "core/process_group.h"

namespace goc10d {

// Followed in memory by its payload.
struct alignas(64) Frame {
  enum Type : uint8_t { kOffer, kAccept, kData, kReceipt };

  Type type;
  DType dtype;
  int64_t tag;
  uint64_t offer;  // the sender's number for the transfer
  uint64_t count;  // elements in the tensor of an offer, or in the payload of data

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
  const std::byte* payload() const { return reinterpret_cast<const std::byte*>(this + 1); }
  size_t bytes() const { return sizeof(Frame) + (type == kData ? count * size_of(dtype) : 0); }
};

enum class Presence : uint8_t { kPresent, kClosed, kDead };

// The kPeerLost error for a peer that is not present.
Error lost(int peer, Presence presence);

// Ordered frames to and from each rank, this one included. Only wake may come from another thread.
class Wire {
 public:
  virtual ~Wire() = default;

  virtual size_t payload_bytes() const = 0;

  // The next frame to fill for the peer, or null while it is too far behind; then send passes it
  // on.
  virtual Frame* claim(int peer) = 0;
  virtual void send(int peer) = 0;

  // The oldest frame from the peer, or null; then release gives it back.
  virtual const Frame* peek(int peer) = 0;
  virtual void release(int peer) = 0;

  // Waits, for at most a tick, for a frame, for room or for wake since the last wait.
  // Throws once a peer has reported a failure.
  virtual void wait() = 0;
  virtual void wake() = 0;

  virtual Presence presence(int peer) = 0;
};

// Implements ProcessGroup::post and await.
class Courier {
 public:
  Courier(Wire& wire, int rank, int size) : wire_(wire), rank_(rank), size_(size) {}

  void post(const Transfer& transfer);
  Completion await(const Watch& watch);

 private:
  struct Parcel {
    enum State : uint8_t { kPosted, kOffered, kMatched, kFlowing, kMoved };

    Transfer transfer;
    State state = kPosted;
    uint64_t offer = 0;
    size_t moved = 0;                        // elements
    std::optional<Clock::time_point> stuck;  // since when it has been seen not to move

    void count_moved(size_t count) {
      moved += count;
      if (moved == transfer.tensor.count) state = kMoved;
    }
  };
  struct Offer {
    int peer;
    int64_t tag;
    uint64_t number;
    uint64_t count;
    DType dtype;
  };
  using Parcels = std::list<Parcel>;

  bool advance(const Watch& watch);
  bool admit_posted(const Watch& watch);
  void read(int peer, const Frame& frame);
  void match(Parcel& receive, const Offer& offer) const;
  bool is_long(const Parcel& parcel) const;
  bool write(Parcels::iterator parcel);
  void complete(Parcels::iterator parcel);
  void check_peers(const Watch& watch);
  std::optional<Error> find_lost_peer();

  Wire& wire_;
  int rank_;
  int size_;

  std::mutex posted_mutex_;
  std::vector<Transfer> posted_;

  // The rest belongs to the thread in await.
  Parcels parcels_;  // oldest first
  std::list<Offer> unmatched_;
  std::list<Completion> completed_;
  std::vector<bool> full_;                               // by peer, within one pass
  std::vector<bool> flowed_ = std::vector<bool>(size_);  // by peer, since the last check
  uint64_t offers_ = 0;
  Clock::time_point next_check_;
};

}  // namespace goc10d
