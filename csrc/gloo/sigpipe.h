// Gloo writes to its sockets from the calling thread, and without MSG_NOSIGNAL.
#pragma once

#include <csignal>
#include <ctime>

namespace goc10d::gloo {

// Keeps a write to a dropped link from ending the process, on this thread and while it exists. It
// costs nothing in a program that handles or ignores SIGPIPE, as Go's runtime does.
class SigpipeDropped {
 public:
  SigpipeDropped() {
    static const bool fatal = is_fatal();
    if (!fatal) return;
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    sigset_t before;
    blocked_ =
        pthread_sigmask(SIG_BLOCK, &sigpipe_, &before) == 0 && sigismember(&before, SIGPIPE) == 0;
  }
  SigpipeDropped(const SigpipeDropped&) = delete;
  SigpipeDropped& operator=(const SigpipeDropped&) = delete;

  ~SigpipeDropped() {
    if (!blocked_) return;
    timespec no_wait{};
    sigtimedwait(&sigpipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_UNBLOCK, &sigpipe_, nullptr);
  }

 private:
  static bool is_fatal() {
    struct sigaction action {};
    return sigaction(SIGPIPE, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
  }

  sigset_t sigpipe_{};
  bool blocked_ = false;
};

}  // namespace goc10d::gloo
