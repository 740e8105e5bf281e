//go:build gloo && linux && !goc10d_posix

// Gloo as a Transport.
//
// We drive its buffers ourselves rather than call its collectives, for the sake of failures: when a
// link drops in the middle of a message, Gloo does not wake the buffer's waiter, and only a buffer
// that we hold can be woken by us. Control messages and bulk data have a context each, because an
// abandoned message blocks its link for good, just when word of the failure must pass.
#include <gloo/common/error.h>
#include <gloo/transport/pair.h>

#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "core/os.h"
#include "gloo/backend.h"
#include "gloo/connection.h"
#include "gloo/sigpipe.h"
#include "remote/address.h"

namespace goc10d::gloo {
namespace {

using remote::Header;
using remote::kMaxUnread;
using remote::Message;

constexpr size_t kStepBytes = 4 << 20;
constexpr size_t kShortBytes = 128 << 10;
constexpr size_t kMessageBytes = remote::kMaxPrefixBytes + kShortBytes;
constexpr uint64_t kControlSlot = 0;
constexpr uint64_t kUnusedSlot = UINT64_MAX >> 8;

constexpr remote::Transport::Traits traits() {
  remote::Transport::Traits traits{"gloo"};
  traits.step_bytes = kStepBytes;
  traits.payload_bytes = traits.short_bytes = kShortBytes;
  traits.interruptible = traits.blocking = traits.progress_thread = true;
  return traits;
}

// Room for the control messages that can be unread at once, so sending never waits. Its pages cost
// nothing until they are used.
struct Ring {
  explicit Ring(::gloo::Context& context)
      : buffer(context.createUnboundBuffer(memory.body(), memory.body_bytes())) {}

  static size_t offset(uint64_t number) { return number % kMaxUnread * kMessageBytes; }
  Header& operator[](uint64_t number) const {
    return *reinterpret_cast<Header*>(memory.body() + offset(number));
  }

  Message memory{Header::kFrame, kMaxUnread* kMessageBytes};
  Buffer buffer;
};

// The control messages to and from one peer. Receives are posted ahead, so a control message needs
// no handshake. Gloo can wait on only one buffer at a time, hence a thread for each peer.
struct Link {
  Link(::gloo::Context& messages, ::gloo::Context& bulk)
      : in(messages), out(messages), sentinel(bulk.createUnboundBuffer(&sentinel_byte, 1)) {}

  bool bulk_is_down() {
    std::lock_guard lock(sentinel_mutex);
    try {
      sentinel->abortWaitRecv();  // so that the wait returns at once
      sentinel->waitRecv(kNever);
      return false;
    } catch (const ::gloo::IoException&) {
      return true;
    }
  }

  Ring in;
  Ring out;
  uint64_t sent = 0;
  std::array<std::atomic<uint64_t>, Header::kTypes> sent_through{};  // the last of each type
  std::array<std::atomic<bool>, Header::kTypes> dropped{};
  std::mutex flush_mutex;  // a collective and a send may flush at once
  uint64_t flushed = 0;

  std::mutex sentinel_mutex;
  char sentinel_byte = 0;
  Buffer sentinel;  // a receive that never completes, and so fails when the bulk link drops
  std::thread reader;
};

// A waiter that wakes to a completion and a dropped link together gets the error. A second wait
// looks at the completions first.
bool wait(::gloo::transport::UnboundBuffer& buffer, bool sending) {
  auto once = [&] { return sending ? buffer.waitSend(kNever) : buffer.waitRecv(kNever); };
  try {
    return once();
  } catch (const ::gloo::IoException&) {
    return once();
  }
}

// Waits for at most a tick, and returns whether one of the buffer's sends or receives has ended.
bool wait_for_tick(Ticker& ticker, ::gloo::transport::UnboundBuffer& buffer, bool sending) {
  Ticker::Subscription ticks(ticker,
                             [&] { sending ? buffer.abortWaitSend() : buffer.abortWaitRecv(); });
  return wait(buffer, sending);
}

class BulkTransfer final : public remote::Request {
 public:
  BulkTransfer(::gloo::Context& context, Link& link, Ticker& ticker, int peer, uint64_t tag,
               Span span, bool sending)
      : pair_(*context.getPair(peer)),
        link_(link),
        ticker_(ticker),
        buffer_(context.createUnboundBuffer(span.data, span.bytes)),
        sending_(sending) {
    SigpipeDropped dropped;
    try {
      sending ? buffer_->send(peer, tag) : buffer_->recv(peer, tag);
    } catch (const ::gloo::IoException&) {
      state_ = kBroken;
    }
  }

  // Gloo's I/O thread spins on a message whose buffer is gone, for as long as the link is open.
  ~BulkTransfer() override {
    buffer_.reset();
    if (state_ != kDone) pair_.close();
  }

  State state() const override { return state_; }

  // A link that was down before a whole tick without a completion will bring none.
  void block() override {
    try {
      if (wait_for_tick(ticker_, *buffer_, sending_)) {
        state_ = kDone;
      } else if (std::exchange(was_down_, link_.bulk_is_down())) {
        state_ = kBroken;
      }
    } catch (const ::gloo::IoException&) {
      state_ = kBroken;
    }
  }

 private:
  ::gloo::transport::Pair& pair_;
  Link& link_;
  Ticker& ticker_;
  Buffer buffer_;  // once destroyed, Gloo no longer touches its memory
  bool sending_;
  bool was_down_ = false;
  std::atomic<State> state_{kPending};
};

class Links final : public remote::Transport {
 public:
  Links(const Membership& membership, const std::string& address)
      : Transport(gloo::traits()),
        rank_(membership.rank),
        device_(open_device(address)),
        control_(connect(membership, device_, "control/")),
        bulk_(connect(membership, device_, "bulk/")) {
    for (int peer = 0; peer < membership.size; peer++) {
      links_.push_back(std::make_unique<Link>(*control_, *bulk_));
    }
  }

  void start(remote::Inbox& inbox) override {
    SignalsBlocked blocked;
    try {
      for (int peer = 0; peer < static_cast<int>(links_.size()); peer++) {
        if (peer == rank_) continue;
        links_[peer]->reader = std::thread([this, peer, &inbox] { read_messages(peer, inbox); });
      }
    } catch (...) {
      stop();
      throw;
    }
  }

  void stop() override {
    stopping_ = true;
    for (const auto& link : links_) {
      link->in.buffer->abortWaitRecv();
      if (link->reader.joinable()) link->reader.join();
    }
  }

  void send(int peer, Message message) override {
    Link& link = *links_[peer];
    uint64_t number = link.sent++;
    std::memcpy(&link.out[number], &*message, message->bytes);
    SigpipeDropped dropped;
    try {
      link.out.buffer->send(peer, kControlSlot, Ring::offset(number), message->bytes);
      link.sent_through.at(message->type) = link.sent;
    } catch (const ::gloo::IoException&) {
      link.dropped.at(message->type) = true;  // its reader reports it
    }
  }

  bool flushed(int peer, Header::Type type) override {
    Link& link = *links_[peer];
    std::lock_guard lock(link.flush_mutex);
    try {
      for (; link.flushed < link.sent_through.at(type); link.flushed++) {
        if (!wait_for_tick(ticker_, *link.out.buffer, true)) return false;
      }
    } catch (const ::gloo::IoException&) {
      return false;  // its reader reports it
    }
    return !link.dropped.at(type);
  }

  std::unique_ptr<remote::Request> start_send(int peer, uint64_t tag, Span span) override {
    return std::make_unique<BulkTransfer>(*bulk_, *links_[peer], ticker_, peer, tag, span, true);
  }
  std::unique_ptr<remote::Request> start_receive(int peer, uint64_t tag, Span span) override {
    return std::make_unique<BulkTransfer>(*bulk_, *links_[peer], ticker_, peer, tag, span, false);
  }

 private:
  void read_messages(int peer, remote::Inbox& inbox) {
    Link& link = *links_[peer];
    auto expect = [&](uint64_t number) {
      try {
        link.in.buffer->recv(peer, kControlSlot, Ring::offset(number), kMessageBytes);
      } catch (const ::gloo::IoException&) {
        // Later, control messages that came before the drop are still to be read.
        if (number == 0) throw;
      }
    };
    try {
      link.sentinel->recv(peer, kUnusedSlot);
      for (uint64_t number = 0; number < kMaxUnread; number++) expect(number);
      for (uint64_t number = 0; !stopping_ && wait(*link.in.buffer, false); number++) {
        const Header& header = link.in[number];
        if (header.from != peer || header.bytes < sizeof header || header.bytes > kMessageBytes)
          break;
        inbox.deliver(Message::copy_of(header));
        if (header.type == Header::kGoodbye) break;
        expect(number + kMaxUnread);
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): whatever it was, the link is of no more use
    }
    inbox.disconnect(peer);
  }

  int rank_;
  Device device_;
  Context control_;
  Context bulk_;
  std::vector<std::unique_ptr<Link>> links_;
  Ticker ticker_;
  std::atomic<bool> stopping_{false};
};

}  // namespace

std::unique_ptr<remote::RemoteGroup> join(const Membership& membership) {
  remote::OwnAddress address = remote::choose_address(membership, "GLOO_SOCKET_IFNAME");
  return std::make_unique<remote::RemoteGroup>(std::make_unique<Links>(membership, address.ip),
                                               membership, address);
}

}  // namespace goc10d::gloo
