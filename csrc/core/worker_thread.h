// A thread that does one job at a time beside its owner. It starts with the first job.
#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "core/os.h"

namespace goc10d {

class WorkerThread {
 public:
  WorkerThread() = default;
  WorkerThread(const WorkerThread&) = delete;
  WorkerThread& operator=(const WorkerThread&) = delete;
  ~WorkerThread() {
    if (!thread_.joinable()) return;
    submit({});
    thread_.join();
  }

  // Runs both jobs at once. Whether it returns or throws, both have ended.
  template <class Background, class Foreground>
  void overlap(Background background, Foreground foreground) {
    if (!thread_.joinable()) {
      SignalsBlocked inherited;
      thread_ = std::thread([this] { serve(); });
    }
    std::packaged_task<void()> job(background);
    std::future<void> done = job.get_future();
    submit(std::move(job));
    try {
      foreground();
    } catch (...) {
      done.wait();
      throw;
    }
    done.get();
  }

 private:
  // An empty job ends the thread.
  void submit(std::packaged_task<void()> job) {
    std::lock_guard lock(mutex_);
    job_ = std::move(job);
    submitted_.notify_one();
  }

  void serve() {
    for (std::unique_lock lock(mutex_);; job_.reset()) {
      submitted_.wait(lock, [&] { return job_.has_value(); });
      if (!job_->valid()) return;
      (*job_)();
    }
  }

  std::mutex mutex_;
  std::condition_variable submitted_;
  std::optional<std::packaged_task<void()>> job_;
  std::thread thread_;
};

}  // namespace goc10d
