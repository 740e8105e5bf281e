// The one exception type of the library, and the record of a group's first failure.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>

namespace goc10d {

constexpr int kNoRank = -1;

// The numbers are part of the C ABI.
enum class Code : uint8_t {
  kOk,
  kInvalid,
  kMismatch,
  kPeerLost,
  kAborted,
  kClosed,
  kUnavailable,
  kDeadline,
  kCancelled,
  kInternal,
};

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message, int peer = kNoRank, int origin = kNoRank)
      : std::runtime_error(message), code_(code), peer_(peer), origin_(origin) {}

  Code code() const { return code_; }
  int peer() const { return peer_; }      // the rank at fault
  int origin() const { return origin_; }  // the rank that met the error first, if not this one

 private:
  Code code_;
  int peer_;
  int origin_;
};

// Throws kInvalid unless a rule about the caller's arguments holds.
[[noreturn, gnu::cold]] void refuse(const char* complaint);
inline void require(bool holds, const char* complaint) {
  if (!holds) refuse(complaint);
}

// The exception being handled, as an Error.
Error current_error();

// An error for the system call `what`, from errno.
Error os_error(const std::string& what);

// How rank `self` sees `cause` once rank `origin` has given up over it.
Error relayed(const Error& cause, int origin, int self);

// An error as plain bytes, for other processes. A long message is cut.
struct Report {
  Code code;
  int32_t peer;
  int32_t origin;
  std::array<char, 500> message;

  static Report of(const Error& error);
  Error error() const;
};

// Holds the first error that it is given. Any thread may use it.
class FirstError {
 public:
  // Returns whether this error was the first.
  bool set(const Error& error);
  bool is_set() const { return is_set_.load(std::memory_order_acquire); }
  void throw_if_set() const {
    if (is_set()) rethrow();
  }
  [[noreturn]] void rethrow() const;

 private:
  std::mutex mutex_;
  std::optional<Error> error_;
  std::atomic<bool> is_set_{false};
};

}  // namespace goc10d
