// Sends and receives, for any backend that has a FrameChannel. The protocols are MPI's:
//
//   eager       A short message is sent at once, and the send ends when its frames are out.
//   rendezvous  A long one waits until the receiver answers its request to send (RTS) with a clear
//               to send (CTS).
//   direct      If the receiver can read the sender's memory, it fetches a long one itself.
//
// The receiver matches a message with the oldest fitting receive, and compares length and dtype. If
// no receive is posted yet, it keeps an eager message's data, so that no other transfer is held up.
// Credit bounds that memory: an eager message uses some up until it is matched, and a sender that
// has none left turns to a rendezvous.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <vector>

#include "core/frame_channel.h"
#include "core/match_queues.h"

namespace goc10d {

// Implements ProcessGroup::try_send, try_receive, post, await, withdraw and drop_transfers.
class P2PEngine {
 public:
  P2PEngine(FrameChannel& channel, int rank, int size)
      : channel_(channel),
        eager_bytes_(channel.eager_bytes()),
        needs_flush_(channel.needs_flush()),
        rank_(rank),
        size_(size),
        peers_(size) {}
  P2PEngine(const P2PEngine&) = delete;
  P2PEngine& operator=(const P2PEngine&) = delete;
  ~P2PEngine() { drop(); }

  bool try_send(const Transfer& send);
  bool try_receive(const Transfer& receive, bool spin);
  void post(const Transfer& transfer);
  Completion await(const WaitContext& ctx);
  void withdraw(uint64_t id);
  void drop() noexcept;

  // For a rank that is leaving. They throw for a message that it has not received, and for one that
  // a peer which has left did not.
  void check_unreceived();
  void check_undelivered();
  bool has_sent();

 private:
  struct Request {
    enum State : uint8_t {
      kInactive,    // free, complete, or a message for which no receive was posted
      kUnmatched,   // a receive
      kInProgress,  // it moves as soon as there is room, or data
      kUnanswered,  // a send that waits for its receiver, or to be flushed
    };

    Transfer transfer;
    State state = kInactive;
    uint32_t number = 0;  // its place in requests_
    uint32_t theirs = 0;  // the peer's number for the transfer
    uint32_t rts = 0;     // of a send: the number of that frame among those to its peer
    uint64_t order = 0;   // of posting or arriving
    size_t moved = 0;     // elements
    std::optional<RemoteAddress> source;     // from which the receiver fetches
    std::optional<Clock::time_point> stuck;  // since when it has been seen not to move
    Request* next = nullptr;                 // in the one queue that it is in
    bool eager = false;                      // of a send
    // The data of an eager message that came before its receive.
    std::optional<std::vector<std::byte>> early;

    size_t left() const { return transfer.tensor.count - moved; }
  };

  struct Peer {
    IntrusiveQueue<Request> replies;   // receives that owe their sender a frame
    IntrusiveQueue<Request> starting;  // sends whose RTS or eager data is not all out
    IntrusiveQueue<Request> moving;    // long transfers, which take turns
    IntrusiveQueue<Request> flushing;  // sends that end once their frames are out
    Request* eager = nullptr;          // to which kMore goes
    // Credit, of which all four wrap around.
    uint16_t spent = 0;              // by our messages to it
    uint16_t regained = 0;           // of that
    uint16_t freed = 0;              // by matching its messages
    uint16_t told = 0;               // of that
    bool got_data = false;           // from us
    uint64_t frames_since_data = 0;  // that we have sent it
    uint32_t frames = 0;             // that we have sent it; it wraps around
    uint32_t released = 0;           // of those, at this check for a timeout
    uint32_t released_before = 0;    // at the one before
    size_t requests = 0;             // that name this peer
    bool active = false;             // it is in active_
    bool flowed = false;             // since the last check for a timeout
  };

  // An eager message takes a unit of credit for its Request, and one for each so many bytes.
  static constexpr size_t kCreditBytes = 256;
  static uint16_t credit_for(size_t bytes) { return 1 + (bytes + kCreditBytes - 1) / kCreditBytes; }
  uint16_t most_credit() const { return 4 * credit_for(eager_bytes_); }
  int& turn_of(int64_t tag) { return turns_[tag % turns_.size()]; }

  // p2p_engine.cc
  void start(const Transfer& transfer);
  void start_send(Request& send);
  void start_receive(Request& receive);
  void start_deferred(const WaitContext& ctx);
  void withdraw_unseen(const std::unordered_set<uint64_t>& ids);
  Request& new_request(const Transfer& transfer);
  void count_request(int peer);
  Request* take_unexpected(const Transfer& receive);
  void take_early_data(Request& receive, Request& message);
  Request* take_receive(int peer, int64_t tag);
  void match(Request& receive, int peer, uint32_t theirs, size_t count, DType dtype);
  void complete(Request& request);
  void retire(Request& request);
  bool progress();
  void check_peers(const WaitContext& ctx);
  void check_timeouts(const WaitContext& ctx, Clock::time_point now);
  bool is_in_line(const Request& request) const;
  std::optional<Error> find_lost_peer();

  // p2p_protocol.cc
  bool read(int peer);
  void read_rts(int peer, FrameView in);
  void read_data(Request& receive, FrameView in);
  bool has_credit(const Transfer& send) const;
  void free_credit(int peer, size_t bytes);
  Request& request_of(int peer, uint32_t number, bool sending);
  void ask_for_data(Request& receive);
  bool write(int peer);
  bool write_reply(Request& receive);
  bool write_start(Request& send);
  bool write_data(Request& send, Frame::Type type);
  void write_payload(int peer, std::byte* payload, const Slice& slice);
  void end_data(Request& send);
  bool fetch(Request& receive);
  std::byte* claim(Request& request, Frame::Type type, size_t bytes);
  std::byte* claim(int peer, Frame frame);

  FrameChannel& channel_;
  const size_t eager_bytes_;
  const bool needs_flush_;
  int rank_;
  int size_;

  // What post could not start itself, and what is to be withdrawn.
  std::mutex deferred_mutex_;
  std::vector<PostedTransfer> deferred_;
  std::unordered_set<uint64_t> withdrawals_;
  std::atomic<bool> any_deferred_{false};

  // This guards the rest, and the channel. await holds it throughout.
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::vector<std::unique_ptr<Request>> requests_;
  IntrusiveQueue<Request> free_;
  IntrusiveQueue<Request> completed_;
  size_t pending_ = 0;
  uint64_t last_order_ = 0;
  const Request* newest_ = nullptr;  // the likeliest for the program to be blocked on, if known

  MatchQueues<Request> receives_;
  MatchQueues<Request> unexpected_;
  size_t any_source_receives_ = 0;
  std::array<int, 64> turns_{};  // the sender that AnySource looks at first, by the tag's low bits

  std::vector<Peer> peers_;
  std::vector<int> active_;  // the peers to poll

  int watched_ = 0;  // the ranks below it, for receives from any source
  unsigned passes_ = 0;
  Clock::time_point next_check_;
  Clock::time_point next_timeout_check_;
};

}  // namespace goc10d
