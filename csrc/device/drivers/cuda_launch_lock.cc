#include "device/drivers/cuda_launch_lock.h"

#include <condition_variable>
#include <mutex>

namespace goc10d::device {
namespace {

struct Counts {
  std::mutex mutex;
  std::condition_variable none_pending;
  int pending = 0;
  int synchronizing = 0;
};

Counts& counts() {
  static auto& all = *new Counts;  // never destroyed: threads may outlive main
  return all;
}

}  // namespace

SynchronizingCall::SynchronizingCall() {
  std::unique_lock lock(counts().mutex);
  counts().none_pending.wait(lock, [] { return counts().pending == 0; });
  counts().synchronizing++;
}

SynchronizingCall::~SynchronizingCall() {
  std::lock_guard lock(counts().mutex);
  counts().synchronizing--;
}

bool SynchronizingCall::any() {
  std::lock_guard lock(counts().mutex);
  return counts().synchronizing > 0;
}

PendingLaunch::PendingLaunch() {
  std::lock_guard lock(counts().mutex);
  counts().pending++;
}

PendingLaunch::~PendingLaunch() {
  std::lock_guard lock(counts().mutex);
  if (--counts().pending == 0) counts().none_pending.notify_all();
}

}  // namespace goc10d::device
