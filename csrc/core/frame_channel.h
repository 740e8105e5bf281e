// What the P2PEngine needs of a backend: small frames to and from each rank, in order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "core/presence.h"
#include "core/process_group.h"

namespace goc10d {

struct Frame {
  enum Type : uint8_t {
    // From the sender.
    kEager,  // a request to send, with the start of the data
    kMore,   // of the data of the last kEager
    kRts,    // a request to send, with a RemoteAddress or nothing
    kData,
    // From the receiver.
    kCts,      // clear to send all of the data
    kFetched,  // a part of the data, from the RemoteAddress
    kAck,      // the last such part
    kCredit,   // nothing but `credit`
  };

  Type type;
  DType dtype;
  uint16_t credit;   // that the addressee's eager messages have got back so far; it wraps around
  uint32_t bytes;    // in the payload
  uint32_t send;     // the sender's number for the transfer
  uint32_t receive;  // the receiver's
  int64_t tag;
  uint64_t count;  // elements in the tensor
};

// A frame and its payload, where a channel keeps them.
struct FrameView {
  Frame* frame = nullptr;
  std::byte* payload = nullptr;

  explicit operator bool() const { return frame != nullptr; }
};

// Where a peer can read a rank's memory. Only the channel knows what the numbers mean.
struct RemoteAddress {
  uint64_t region;
  uint64_t offset;
};

enum class Fetched : uint8_t { kYes, kNotYet, kNever };

// It also reaches the rank itself. One thread at a time uses it, except for wake.
class FrameChannel {
 public:
  virtual ~FrameChannel() = default;

  // The payload of each frame of a message of `bytes`: a multiple of every dtype's size.
  virtual size_t payload_bytes(size_t bytes) const = 0;
  // The longest message that is worth sending before its receive is known to be posted.
  virtual size_t eager_bytes() const = 0;

  // The next frame to fill for the peer, or none while the peer is too far behind. send passes it
  // on.
  virtual FrameView claim(int peer, size_t payload_bytes) = 0;
  virtual void fill(std::byte* payload, const Slice& slice) { slice.pack(payload); }
  virtual void send(int peer) = 0;

  // The oldest frame from the peer, if any. release gives it back.
  virtual FrameView peek(int peer) = 0;
  virtual void release(int peer) = 0;
  // How many frames of this rank the peer is known to have given back. It wraps around.
  virtual uint32_t released(int peer) = 0;
  // Like peek, but it spins for a moment first, where that costs less than the call of wait.
  virtual FrameView peek_soon(int peer) { return peek(peer); }

  // Follows a run of sends and releases, for a peer that may be asleep.
  virtual void notify(int /*peer*/) {}

  // Waits, for at most a tick, for a frame, for room or for wake. A channel may look for those by
  // calling progress, which returns whether it got anything done. Returns false if the wait took
  // long enough for a look at the clock. Throws once a peer has reported a failure. It
  // counts its time in `ctx`.
  virtual bool wait(const std::function<bool()>& progress, const WaitContext& ctx) = 0;
  virtual void wake() = 0;

  // A channel may learn that a peer has left only once it has sent to that peer, or watches it.
  virtual void watch(int /*peer*/) {}
  virtual Presence presence(int peer) = 0;
  // The error for a peer that is not present.
  virtual Error loss(int peer, Presence presence) { return lost(peer, presence); }

  // Whether a frame for the peer would be in vain, because it has left or a rank has failed.
  virtual bool has_left(int peer) = 0;
  // Whether a frame may still be in this process after send. If so, flushed tells when all are out.
  virtual bool needs_flush() const { return false; }
  virtual bool flushed(int /*peer*/) { return true; }
  // For a rank that is leaving: how many of its last frames the peer has left behind for good.
  virtual uint64_t abandoned(int peer) = 0;

  // A channel that can move data from one rank's tensor to another's spares the copies through
  // frames. The receiver fetches what the sender has exposed in parts of fetch_bytes, in order, and
  // the sender hears of each by advance. A fetch may also start on the tensor's later parts. After
  // revoke, the channel no longer touches a tensor of this rank, and no fetch from it succeeds.
  virtual size_t fetch_bytes() const = 0;
  virtual bool expose(int peer, Span span, RemoteAddress& address) = 0;
  virtual Fetched fetch(const Slice& dst, int peer, RemoteAddress address) = 0;
  virtual void advance(RemoteAddress /*address*/) {}
  virtual void revoke() noexcept = 0;
};

}  // namespace goc10d
