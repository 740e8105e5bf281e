// What the files of the driver's double share.
#pragma once

#include "gpu.h"
#include "panel.h"

namespace doubles {

constexpr size_t kDeviceBytes = size_t{4} << 30;

// Starts a call that needs a current context, which must be the stream's. Returns its error.
CUresult enter(const char* call, CUstream stream = nullptr);

// A violation, as a result.
CUresult forbid(const std::string& what);

}  // namespace doubles
