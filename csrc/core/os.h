// Small services of the operating system that several backends need.
#pragma once

#include <csignal>
#include <string>
#include <utility>

namespace goc10d {

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }

 private:
  int fd_;
};

// Throws kUnavailable unless the process can open `count` more descriptors. It comes before code
// that would report running out of them as something else, as Gloo does.
void require_descriptors(int count);

// Equal for processes that can share memory through `shm`, and reach each other over loopback.
std::string host_id();

// Blocks the calling thread's asynchronous signals for a while, so that the threads that it starts
// never take one. A SIGPIPE on a thread that Go does not know would end the process.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

}  // namespace goc10d
