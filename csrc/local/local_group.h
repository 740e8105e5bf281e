// The backend for ranks that share memory. `threaded` and `shm` differ only in their Host.
#pragma once

#include <memory>

#include "core/process_group.h"
#include "local/peer_table.h"

namespace goc10d::local {

// Throws unless a segment can hold that many ranks.
void check_size(int size);

// Returns once all ranks have joined.
std::unique_ptr<ProcessGroup> join(std::unique_ptr<Host> host, const Membership& membership);

}  // namespace goc10d::local
