// The CUDA plug-in's devices, which are the doubles'. As in XLA, buffers are parts of large
// allocations in the primary context, and the address of a destroyed one is used again at once.
#include <cuda.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "gpu.h"
#include "platform.h"

namespace shim {
namespace {

void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

class InContext {
 public:
  explicit InContext(int ordinal) {
    CUcontext context;
    check(cuDevicePrimaryCtxRetain(&context, ordinal));
    check(cuCtxPushCurrent(context));
  }
  ~InContext() { cuCtxPopCurrent(nullptr); }
};

class Gpu {
 public:
  explicit Gpu(int ordinal) : ordinal_(ordinal) {
    InContext context(ordinal_);
    check(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
  }

  static Gpu& of(int ordinal) {
    static std::mutex mutex;
    static auto& gpus = *new std::map<int, Gpu>;
    std::lock_guard lock(mutex);
    return gpus.try_emplace(ordinal, ordinal).first->second;
  }

  void* allocate(size_t bytes) {
    std::lock_guard lock(mutex_);
    if (std::vector<void*>& fitting = released_[bytes]; !fitting.empty()) {
      void* address = fitting.back();
      fitting.pop_back();
      return address;
    }
    if (next_ + bytes > end_) {
      InContext context(ordinal_);
      size_t region = std::max(bytes, kRegionBytes);
      check(cuMemAlloc(&next_, region));
      end_ = next_ + region;
    }
    auto* address = reinterpret_cast<void*>(next_);
    next_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return address;
  }

  void release(void* address, size_t bytes) {
    std::lock_guard lock(mutex_);
    released_[bytes].push_back(address);
  }

  void copy(void* dst, const void* src, size_t bytes) {
    InContext context(ordinal_);
    check(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(dst), reinterpret_cast<CUdeviceptr>(src),
                        bytes, stream_));
    check(cuStreamSynchronize(stream_));
  }

 private:
  static constexpr size_t kRegionBytes = 2 << 20;
  static constexpr size_t kAlignment = 256;

  const int ordinal_;
  CUstream stream_ = nullptr;

  std::mutex mutex_;
  CUdeviceptr next_ = 0, end_ = 0;  // the unused part of the latest allocation
  std::map<size_t, std::vector<void*>> released_;
};

}  // namespace

const Platform kPlatform{"cuda", true};

int count_devices() {
  int count = 0;
  return cuInit(0) == CUDA_SUCCESS && cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

void* allocate(int ordinal, size_t bytes) { return Gpu::of(ordinal).allocate(bytes); }

void release(int ordinal, void* address, size_t bytes) { Gpu::of(ordinal).release(address, bytes); }

void upload(int ordinal, void* address, const void* host, size_t bytes) {
  Gpu::of(ordinal).copy(address, host, bytes);
}

void download(int ordinal, void* host, const void* address, size_t bytes) {
  Gpu::of(ordinal).copy(host, address, bytes);
}

void* contents(int ordinal, void* address, size_t bytes) {
  void* found = doubles::reach(address, bytes, ordinal);
  if (found == nullptr) throw std::runtime_error("a buffer is not in its device's memory");
  return found;
}

}  // namespace shim
