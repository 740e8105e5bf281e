// Keeps the driver's calls that wait for a GPU apart from the launches of NCCL's kernels.
//
// Freeing memory and loading a module wait for the kernels on a GPU, and may meanwhile block the
// process's launches on other GPUs. If a running NCCL kernel needs one of those, nothing ever ends
// (github.com/NVIDIA/nccl/issues/48 and 744). Any number of either kind may be under way together.
#pragma once

namespace goc10d::device {

// Lasts as long as a call that waits for a GPU. It first waits until no launch is pending.
class SynchronizingCall {
 public:
  SynchronizingCall();
  SynchronizingCall(const SynchronizingCall&) = delete;
  SynchronizingCall& operator=(const SynchronizingCall&) = delete;
  ~SynchronizingCall();

  static bool any();
};

// Holds back new synchronizing calls. It never waits: its owner polls for the end of earlier ones.
class PendingLaunch {
 public:
  PendingLaunch();
  PendingLaunch(const PendingLaunch&) = delete;
  PendingLaunch& operator=(const PendingLaunch&) = delete;
  ~PendingLaunch();
};

}  // namespace goc10d::device
