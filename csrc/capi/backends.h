// The backends, by name.
#pragma once

#include <memory>
#include <string_view>

#include "core/process_group.h"

namespace goc10d::capi {

std::unique_ptr<ProcessGroup> join(std::string_view backend, const Membership& membership);

}  // namespace goc10d::capi
