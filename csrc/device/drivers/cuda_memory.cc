// The memory of a GPU.
//
// cuMemFree and cuMemFreeHost wait for every stream of the context, and one of the caller's may be
// stuck for good. So scratch memory goes to a cache, which is emptied only where that wait is due
// anyway: when the caller frees memory, and when the GPU is full.
#include <algorithm>

#include "core/text.h"
#include "device/drivers/cuda_gpu.h"
#include "device/drivers/cuda_launch_lock.h"

namespace goc10d::device {
namespace {

// With few sizes, a block from the cache is likely to fit.
size_t scratch_size(size_t bytes) {
  size_t size = 4096;
  while (size < bytes) size *= 2;
  return size;
}

}  // namespace

std::byte* Gpu::allocate(size_t bytes) {
  CudaScope scope(device_);
  cuda::Address data = 0;
  auto attempt = [&] { return api_.mem_alloc(&data, std::max<size_t>(bytes, 1)); };
  cuda::Result result = attempt();
  if (result == cuda::kOutOfMemory) {
    empty_cache();
    result = attempt();
  }
  obtain(result, text("allocating ", bytes, " bytes"));
  return reinterpret_cast<std::byte*>(data);  // NOLINT(performance-no-int-to-ptr)
}

std::byte* Gpu::allocate_pinned(size_t bytes) {
  CudaScope scope(device_);
  void* data = nullptr;
  obtain(api_.mem_host_alloc(&data, bytes, cuda::kHostAllocPortable),
         text("pinning ", bytes, " bytes"));
  return static_cast<std::byte*>(data);
}

void Gpu::free(std::byte* data) noexcept {
  quietly_in(device_, [&](const cuda::Driver& api) {
    SynchronizingCall call;
    api.mem_free(address(data));
  });
  empty_cache();
}

std::shared_ptr<std::byte> Gpu::allocate_scratch(size_t bytes, bool pinned) {
  ScratchKind kind{scratch_size(bytes), pinned};
  auto to_cache = [this, kind](std::byte* data) {
    std::lock_guard lock(cache_mutex_);
    cache_.emplace(kind, data);
  };
  std::unique_lock lock(cache_mutex_);
  auto cached = cache_.extract(kind);
  lock.unlock();
  if (cached) return {cached.mapped(), to_cache};
  return {pinned ? allocate_pinned(kind.first) : allocate(kind.first), to_cache};
}

void Gpu::empty_cache() noexcept {
  quietly_in(device_, [&](const cuda::Driver& api) {
    std::unique_lock lock(cache_mutex_);
    auto cached = std::exchange(cache_, {});
    lock.unlock();
    for (const auto& [kind, data] : cached) {
      SynchronizingCall call;
      kind.second ? api.mem_free_host(data) : api.mem_free(address(data));
    }
  });
}

// It asks about both ends, because an allocator may build one array from several mappings.
void Gpu::check(const std::byte* data, size_t bytes) const {
  CudaScope scope(device_);
  for (const std::byte* end : {data, data + bytes - 1}) {
    cuda::MemoryType type{};
    int index = -1;
    cuda::Result result = api_.pointer_get_attribute(&type, cuda::kPointerMemoryType, address(end));
    if (result == cuda::kSuccess) {
      result = api_.pointer_get_attribute(&index, cuda::kPointerDeviceOrdinal, address(end));
    }
    if (result != cuda::kInvalidValue) obtain(result, "cuPointerGetAttribute");
    if (result != cuda::kSuccess || type != cuda::kMemoryDevice) {
      throw Error(Code::kInvalid,
                  text(bytes, " bytes do not lie within an allocation on ", describe(device_)));
    }
    if (index != device_.index) {
      throw Error(Code::kInvalid, text("memory that must be on ", describe(device_), " is on ",
                                       describe({Device::kCuda, index})));
    }
  }
}

// Memory from a pool or from cuMemMap belongs to no context, and all contexts reach it.
void* Gpu::foreign_context(const std::byte* data) const {
  CudaScope scope(device_);
  cuda::Context context = nullptr;
  api_.pointer_get_attribute(&context, cuda::kPointerContext, address(data));
  return context == context_ ? nullptr : context;
}

cuda::Context Gpu::context_of(const std::byte* data) {
  auto* foreign = static_cast<cuda::Context>(foreign_context(data));
  return foreign != nullptr ? foreign : primary_context();
}

}  // namespace goc10d::device
