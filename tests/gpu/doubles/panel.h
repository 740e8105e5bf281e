// The doubles' counters and their injected fault. They live in the file that GPU_DOUBLES_PANEL
// names, where a test reads and writes them: internal/testing/gpudoubles has the same layout.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace doubles {

// What a faulty call does, unless it returns a positive code as its result.
constexpr int64_t kStall = -1;      // its work never ends, until the communicator is aborted
constexpr int64_t kFailLater = -2;  // it succeeds, and its work then fails
constexpr int64_t kLate = -3;       // its launch waits at the gate

struct Panel {
  using Count = std::atomic<int64_t>;

  // What exists now. Handles are streams and events.
  Count contexts, allocations, handles, communicators, unused_ids, reduce_ops;
  // What has happened.
  Count inits, launches, violations;                // launches are NCCL's
  Count kernels, peer_copies, copies_through_host;  // the last two are between GPUs
  Count bytes_to_host, bytes_to_device;             // in copies between the host and a GPU
  Count bytes_on_device;   // in memsets, both ends of other copies, and our kernels' arrays
  Count synchronizations;  // of streams
  Count calls[7];          // of NCCL, by Task::Kind

  Count synchronizing;  // calls that are now waiting for all work in a context

  Count gate_closed;  // holds up ncclCommDestroy, and late launches
  Count skips_data;   // NCCL, copies and fills do nothing, so that huge calls can be counted

  Count fault;  // taken, and so cleared, by the first call that fits
  int64_t fault_device;
  char fault_call[48];
};

Panel& panel();

// Returns the fault for this call, or 0.
int64_t take_fault(const char* call, int device);

void wait_at_gate();

// Prints and counts a use that the real libraries forbid, or leave undefined.
void violation(const std::string& what);

}  // namespace doubles
