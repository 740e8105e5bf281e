// Broadcast and all-reduce of many tensors in few steps: broadcast_coalesced and its twin.
//
// The tensors are bucketed by dtype and device, and each bucket travels in buffers of at most
// buffer_bytes. Two buffers are in flight: while the backend moves one, a helper thread empties
// and refills the other. A buffer's worth that lies in one contiguous tensor is not copied.
#pragma once

#include "core/call.h"
#include "core/process_group.h"

namespace goc10d {

// Runs a checked call of form kCoalesced. `step` comes with the call's kind, op and root.
void run_coalesced(ProcessGroup& backend, int rank, const Call& call, Step& step,
                   const Watch& watch);

}  // namespace goc10d
