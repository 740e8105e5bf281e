// The backends, by name.
#pragma once

#include <memory>
#include <string_view>

#include "core/process_group.h"
#include "core/text.h"
#include "shm/shm.h"
#include "threaded/threaded.h"

namespace goc10d::capi {

inline std::unique_ptr<ProcessGroup> join(std::string_view backend, const Membership& membership) {
  if (backend == "threaded") return threaded::join(membership);
  if (backend == "shm" || backend == "auto") return shm::join(membership);
  throw Error(Code::kInvalid, text("unknown backend \"", backend, "\": use auto, shm or threaded"));
}

}  // namespace goc10d::capi
