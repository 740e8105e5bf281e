// Ends communicators without waiting for the peers beyond a limit.
//
// Only ncclCommDestroy delivers what is still in NCCL's buffers, but it may wait until the other
// ranks of the host end that communicator too, and so may ncclCommAbort. So each runs on a thread
// of its own, in no order, and one that outlasts the limit is left to finish when the peers do.
#pragma once

#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/os.h"
#include "core/wait.h"

namespace goc10d::nccl {

// Its destructor waits. Any thread may call start.
class AsyncTeardown {
 public:
  AsyncTeardown() = default;
  AsyncTeardown(const AsyncTeardown&) = delete;
  AsyncTeardown& operator=(const AsyncTeardown&) = delete;

  ~AsyncTeardown() {
    Clock::time_point until = Clock::now() + timeouts::kNcclTeardown;
    for (auto& [done, thread] : threads_) {
      done.wait_until(until) == std::future_status::ready ? thread.join() : thread.detach();
    }
  }

  // Errors are dropped: cleaning up has nobody to report to.
  void start(std::function<void()> end) {
    std::packaged_task<void()> task(std::move(end));
    std::lock_guard lock(mutex_);
    threads_.reserve(threads_.size() + 1);
    SignalsBlocked inherited;
    std::future<void> done = task.get_future();
    threads_.emplace_back(std::move(done), std::thread(std::move(task)));
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<std::future<void>, std::thread>> threads_;
};

}  // namespace goc10d::nccl
