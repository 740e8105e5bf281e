// The backend for ranks that are threads of one process. They read each other's tensors directly.
#pragma once

#include <memory>

#include "core/process_group.h"

namespace goc10d::threaded {

std::unique_ptr<ProcessGroup> join(const Membership& membership);

}  // namespace goc10d::threaded
