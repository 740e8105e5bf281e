// CUDA devices, through the driver API.
#pragma once

#include <memory>

#include "device/device.h"

namespace goc10d::cuda {
struct Driver;
}

namespace goc10d::device {

// The loaded driver. Throws kUnavailable, with the reason, on a machine without one.
const cuda::Driver& cuda_driver();

int count_cuda();
std::unique_ptr<Driver> open_cuda(int index);

// Makes a GPU's primary context current in this thread, and then restores the one before.
class CudaScope {
 public:
  explicit CudaScope(Device device);
  CudaScope(const CudaScope&) = delete;
  CudaScope& operator=(const CudaScope&) = delete;
  ~CudaScope();
};

}  // namespace goc10d::device
