// Sends and receives, for any backend that can carry small frames between two ranks in order.
//
// It is MPI's rendezvous protocol. A send starts with a request to send (RTS). The receiver matches
// that with the oldest fitting receive, compares length and dtype, and answers with a clear to send
// (CTS); only then does the data flow. So nothing is buffered for a receive that is not posted yet,
// and a transfer that waits for its match holds up no other. An acknowledgement ends it, so that a
// sender whose call has returned has no frame left to deliver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "core/presence.h"
#include "core/process_group.h"

namespace goc10d {

// Followed in memory by its payload.
struct alignas(64) Frame {
  enum Type : uint8_t { kRts, kCts, kData, kAck };

  Type type;
  DType dtype;
  int64_t tag;
  uint64_t rts;    // the sender's number for the transfer
  uint64_t count;  // elements in the tensor of an RTS, or in the payload of data

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
  const std::byte* payload() const { return reinterpret_cast<const std::byte*>(this + 1); }
  size_t bytes() const { return sizeof(Frame) + (type == kData ? count * size_of(dtype) : 0); }
};

// Ordered frames to and from each rank, this one included. Only wake may come from another thread.
class FrameChannel {
 public:
  virtual ~FrameChannel() = default;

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
class P2PEngine {
 public:
  P2PEngine(FrameChannel& channel, int rank, int size)
      : channel_(channel), rank_(rank), size_(size) {}

  void post(const Transfer& transfer);
  Completion await(const WaitContext& ctx);

 private:
  struct Request {
    enum State : uint8_t { kPosted, kRtsSent, kMatched, kFlowing, kMoved };

    Transfer transfer;
    State state = kPosted;
    uint64_t rts = 0;
    size_t moved = 0;                        // elements
    std::optional<Clock::time_point> stuck;  // since when it has been seen not to move

    void count_moved(size_t count) {
      moved += count;
      if (moved == transfer.tensor.count) state = kMoved;
    }
  };
  struct Rts {
    int peer;
    int64_t tag;
    uint64_t number;
    uint64_t count;
    DType dtype;
  };
  using Requests = std::list<Request>;

  bool advance(const WaitContext& ctx);
  bool take_posted(const WaitContext& ctx);
  void read(int peer, const Frame& frame);
  void match(Request& receive, const Rts& rts) const;
  bool is_long(const Request& request) const;
  bool write(Requests::iterator request);
  void complete(Requests::iterator request);
  int newest_peer() const;
  void check_peers(const WaitContext& ctx);
  std::optional<Error> find_lost_peer();

  FrameChannel& channel_;
  int rank_;
  int size_;

  std::mutex posted_mutex_;
  std::vector<Transfer> posted_;

  // The rest belongs to the thread in await.
  Requests requests_;  // oldest first
  std::list<Rts> unmatched_;
  std::list<Completion> completed_;
  std::vector<bool> full_;                               // by peer, within one pass
  std::vector<bool> flowed_ = std::vector<bool>(size_);  // by peer, since the last check
  uint64_t last_rts_ = 0;
  Clock::time_point next_check_;
};

}  // namespace goc10d
