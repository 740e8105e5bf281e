// The backend for ranks that are processes of one host.
//
// Rank 0 makes the segment as a sealed memfd and passes it to the others over a Unix socket. The
// memory has no name and the sockets have no file, so nothing outlives the ranks, however they end.
#pragma once

#include <memory>

#include "core/process_group.h"

namespace goc10d::shm {

std::unique_ptr<ProcessGroup> join(const Membership& membership);

}  // namespace goc10d::shm
