// The backend `auto`: it finds out which ranks share a host, and picks the way between them.
#pragma once

#include <memory>

#include "core/process_group.h"

namespace goc10d::hybrid {

// `shm` on one host, Gloo or MPI with one rank on each host, and both together otherwise.
std::unique_ptr<ProcessGroup> join(const Membership& membership);

}  // namespace goc10d::hybrid
