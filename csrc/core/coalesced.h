// Broadcast and all-reduce of many tensors in few steps: broadcast_coalesced and its twin.
//
// The tensors are bucketed by dtype and device, and each bucket travels in buffers of at most
// buffer_bytes. Two buffers are in flight: while the backend moves one, a helper thread empties
// and refills the other. A large contiguous tensor needs no buffer, and is not copied.
// A buffer is on its bucket's device if the backend reaches that, and in pinned host memory if not.
#pragma once

#include "core/call.h"
#include "core/chunker.h"

namespace goc10d {

// Runs a checked call of form kCoalesced.
void run_coalesced(Chunker& chunker, Step& step, const WaitContext& ctx);

class Group;

// The copies of a module that one rank keeps, usually one per device. Each list holds the first
// replica's tensors, then the second's, and so on.
struct Replicas {
  size_t count = 1;
  Tensors params;
  Tensors buffers;
};

// Copies the first replica's parameters to the others, and the buffers of rank 0's first replica to
// every replica of every rank. It counts as one collective, but without buffers it needs no peer.
void sync_params(Group& group, const Replicas& replicas, size_t buffer_bytes, Interrupt interrupt);

}  // namespace goc10d
