// A thread that does one job at a time beside its owner. It starts with the first job.
#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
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
    change([&] { stopping_ = true; });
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
    change([&] { job_ = std::move(job); });
    try {
      foreground();
    } catch (...) {
      done.wait();
      throw;
    }
    done.get();
  }

 private:
  template <class Change>
  void change(Change change) {
    std::lock_guard lock(mutex_);
    change();
    changed_.notify_one();
  }

  void serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return stopping_ || job_.valid(); });
      if (stopping_) return;
      std::packaged_task<void()> job = std::move(job_);
      lock.unlock();
      job();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::packaged_task<void()> job_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace goc10d
