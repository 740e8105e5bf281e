// The backend for ranks that are processes of one host.
//
// Rank 0 makes the segment as a sealed memfd and passes it to the others over a Unix socket. The
// memory has no name and the sockets have no file, so nothing outlives the ranks, however they end.
#pragma once

#include <memory>
#include <vector>

#include "core/process_group.h"

namespace goc10d::shm {

// `labels`, if given, are what errors call the ranks: their numbers in a larger group.
std::unique_ptr<ProcessGroup> join(const Membership& membership, std::vector<int> labels = {});

}  // namespace goc10d::shm
