// A control message: what ranks send each other from our own memory, apart from the bulk data.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

namespace goc10d::remote {

// Followed in memory by the body.
struct alignas(16) Header {
  enum Type : uint8_t {
    kRound,     // of a Dissemination
    kNotice,    // a Round with nothing but signatures, for which no call waits to be flushed
    kProgress,  // from a rank that has begun a one-way pass, or waits for one that sent this
    kFrame,     // of the P2PEngine
    kCredit,    // nothing but `released`; it also shows that the addressee's data is arriving
    kHello,     // from a rank that wants to know when the addressee leaves
    kPing,      // from a rank whose deadline has passed
    kPong,      // the answer, a Pong
    kFetch,     // asks for the PublishedWord
    kWord,      // the answer
    kFailure,   // with a FailureMessage
    kDeath,     // with the rank whose connection has dropped
    kGoodbye,   // the last control message, a Goodbye
    kTypes,
  };

  Type type;
  int32_t from;
  uint32_t bytes;                 // with this header
  std::array<uint32_t, 3> route;  // for a transport whose connections serve several groups
  uint64_t released;              // frames of the addressee that the sender is done with
};

// The longest payload that a transport may allow, and the room for the rest of a message.
constexpr size_t kMaxPayloadBytes = 256 << 10;
constexpr size_t kMaxPrefixBytes = 4 << 10;

class Message {
 public:
  Message() = default;
  // The body is left to be filled.
  explicit Message(Header::Type type, size_t body_bytes = 0);

  template <class Body>
  static Message of(Header::Type type, const Body& body) {
    Message message(type, sizeof body);
    std::memcpy(message.body(), &body, sizeof body);
    return message;
  }
  static Message copy_of(const Header& header) {
    Message message(header.type, header.bytes - sizeof header);
    std::memcpy(message.memory_.get(), &header, header.bytes);
    return message;
  }

  explicit operator bool() const { return memory_ != nullptr; }
  Header& operator*() const { return *memory_; }
  Header* operator->() const { return memory_.get(); }
  std::byte* body() const { return reinterpret_cast<std::byte*>(memory_.get() + 1); }
  size_t body_bytes() const { return memory_->bytes - sizeof(Header); }

  // The start of the body.
  template <class Body>
  Body read() const {
    Body start{};
    std::memcpy(&start, body(), std::min(sizeof start, body_bytes()));
    return start;
  }

 private:
  struct Free {
    bool pooled;
    void operator()(Header* memory) const;
  };

  std::unique_ptr<Header, Free> memory_;
};

}  // namespace goc10d::remote
