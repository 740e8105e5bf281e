// The double's memory. Device addresses are mapped without access, so dereferencing one crashes;
// the bytes lie elsewhere, and start as garbage. Freeing waits for all work in the context.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "driver.h"

namespace doubles {
namespace {

struct Allocation {
  CUdeviceptr base;
  size_t bytes;
  int device;  // kHost if pinned
  std::byte* content;
  CUcontext context;
  bool managed;  // so that the kernels of every context reach it
};

class Allocations {
 public:
  std::optional<Allocation> add(size_t bytes, int device, bool managed = false) {
    std::lock_guard lock(mutex_);
    if (bytes > kDeviceBytes - used_[device]) return std::nullopt;
    used_[device] += bytes;
    auto* content = new std::byte[bytes];
    if (panel().skips_data == 0) std::memset(content, 0xa5, bytes);
    void* address =
        device == kHost ? content : mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    auto base = reinterpret_cast<CUdeviceptr>(address);
    return by_end_[base + bytes] = {base, bytes, device, content, current_context(), managed};
  }

  bool remove(CUdeviceptr base, bool pinned) {
    std::lock_guard lock(mutex_);
    auto found = by_end_.upper_bound(base);
    if (found == by_end_.end()) return false;
    Allocation allocation = found->second;
    if (allocation.base != base || pinned != (allocation.device == kHost)) return false;
    if (!pinned) munmap(reinterpret_cast<void*>(base), allocation.bytes);
    delete[] allocation.content;
    used_[allocation.device] -= allocation.bytes;
    by_end_.erase(found);
    return true;
  }

  std::optional<Allocation> find(CUdeviceptr address) {
    std::lock_guard lock(mutex_);
    auto found = by_end_.upper_bound(address);
    if (found == by_end_.end() || address < found->second.base) return std::nullopt;
    return found->second;
  }

 private:
  std::mutex mutex_;
  std::map<CUdeviceptr, Allocation> by_end_;
  std::map<int, size_t> used_;
};

Allocations& allocations = *new Allocations;

std::byte* content_of(const void* address, size_t bytes, int device) {
  auto at = reinterpret_cast<CUdeviceptr>(address);
  std::optional<Allocation> found = allocations.find(at);
  if (found && found->device == device && at + bytes <= found->base + found->bytes) {
    return found->content + (at - found->base);
  }
  violation(std::to_string(bytes) + " bytes are not allocated on device " + std::to_string(device));
  return nullptr;
}

CUresult allocate(CUdeviceptr* address, size_t bytes, bool managed) {
  if (CUresult result = enter("cuMemAlloc")) return result;
  if (bytes == 0) return forbid("an allocation of no bytes");
  std::optional<Allocation> allocation = allocations.add(bytes, current_device(), managed);
  if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = allocation->base;
  panel().allocations++;
  return CUDA_SUCCESS;
}

// One end of a copy, which may be anywhere.
class End {
 public:
  End(CUdeviceptr address, size_t bytes)
      : address_(reinterpret_cast<std::byte*>(address)),
        bytes_(bytes),
        allocation_(allocations.find(address)) {}

  std::byte* content() const {
    return allocation_ ? content_of(address_, bytes_, allocation_->device) : address_;
  }
  int device() const { return allocation_ ? allocation_->device : kHost; }
  CUcontext context() const { return allocation_ ? allocation_->context : nullptr; }

 private:
  std::byte* address_;
  size_t bytes_;
  std::optional<Allocation> allocation_;
};

// Those that a peer call names.
struct Contexts {
  CUcontext dst;
  CUcontext src;
};

CUresult copy_rows(CUdeviceptr dst, size_t dst_pitch, CUdeviceptr src, size_t src_pitch,
                   size_t bytes, size_t rows, CUstream stream, std::optional<Contexts> named = {}) {
  if (bytes == 0 || rows == 0) return CUDA_SUCCESS;
  End to(dst, (rows - 1) * dst_pitch + bytes);
  End from(src, (rows - 1) * src_pitch + bytes);
  if (to.content() == nullptr || from.content() == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (named && (to.context() != named->dst || from.context() != named->src)) {
    return forbid("a peer copy that names the wrong context");
  }
  if (to.device() != from.device() && to.device() != kHost && from.device() != kHost) {
    // The other calls may fault on memory from a pool or from cuMemMap, which any could be.
    if (!named) return forbid("a copy between GPUs that is not a peer call");
    bool direct = has_peer_access(to.context(), from.context()) ||
                  has_peer_access(from.context(), to.context());
    (direct ? panel().peer_copies : panel().copies_through_host)++;
  } else if (to.device() != from.device()) {
    (to.device() == kHost ? panel().bytes_to_host : panel().bytes_to_device) += bytes * rows;
  }
  if (to.device() != kHost && from.device() != kHost) panel().bytes_on_device += 2 * bytes * rows;
  if (panel().skips_data != 0) return CUDA_SUCCESS;
  enqueue(stream, [=] {
    std::byte* out = to.content();
    const std::byte* in = from.content();
    for (size_t row = 0; out != nullptr && in != nullptr && row < rows; row++) {
      std::memcpy(out + row * dst_pitch, in + row * src_pitch, bytes);
    }
  });
  return CUDA_SUCCESS;
}

template <class Copy>
CUresult copy_grid(const Copy& copy, CUmemorytype type, CUstream stream,
                   std::optional<Contexts> named) {
  if (copy.srcMemoryType != type || copy.dstMemoryType != type) {
    return forbid("a memory type that the double lacks");
  }
  for (size_t pitch : {copy.srcPitch, copy.dstPitch}) {
    if (pitch < copy.WidthInBytes || pitch > INT32_MAX) return forbid("a pitch out of range");
  }
  return copy_rows(copy.dstDevice + copy.dstY * copy.dstPitch + copy.dstXInBytes, copy.dstPitch,
                   copy.srcDevice + copy.srcY * copy.srcPitch + copy.srcXInBytes, copy.srcPitch,
                   copy.WidthInBytes, copy.Height, stream, named);
}

}  // namespace

std::byte* reach(const void* address, size_t bytes, int device) {
  std::optional<Allocation> found = allocations.find(reinterpret_cast<CUdeviceptr>(address));
  if (found && !found->managed && found->context != primary_context(device)) {
    violation("a kernel uses the memory of another context");
    return nullptr;
  }
  return content_of(address, bytes, device);
}

}  // namespace doubles

using namespace doubles;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) { return allocate(address, bytes, false); }

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned /*flags*/) {
  return allocate(address, bytes, true);
}

CUresult cuMemFree(CUdeviceptr address) {
  if (CUresult result = enter("cuMemFree")) return result;
  synchronize_context();
  if (!allocations.remove(address, false)) return forbid("cuMemFree of no allocation");
  panel().allocations--;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  if (CUresult result = enter("cuMemHostAlloc")) return result;
  if (bytes == 0) return forbid("an allocation of no bytes");
  std::optional<Allocation> allocation = allocations.add(bytes, kHost);
  if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = allocation->content;
  panel().allocations++;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) {
  if (CUresult result = enter("cuMemFreeHost")) return result;
  synchronize_context();
  if (!allocations.remove(reinterpret_cast<CUdeviceptr>(address), true)) {
    return forbid("cuMemFreeHost of no allocation");
  }
  panel().allocations--;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  std::optional<Allocation> allocation = allocations.find(address);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  bool pinned = allocation->device == kHost;
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
    *static_cast<int*>(value) = pinned ? 0 : allocation->device;
  } else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
    *static_cast<unsigned*>(value) = pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  } else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) {
    *static_cast<CUcontext*>(value) = allocation->context;
  } else {
    return forbid("a pointer attribute that the double lacks");
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream stream) {
  if (CUresult result = enter("cuMemcpyAsync", stream)) return result;
  return copy_rows(dst, 0, src, 0, bytes, 1, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext dst_context, CUdeviceptr src,
                           CUcontext src_context, size_t bytes, CUstream stream) {
  if (CUresult result = enter("cuMemcpyPeerAsync", stream)) return result;
  return copy_rows(dst, 0, src, 0, bytes, 1, stream, Contexts{dst_context, src_context});
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  if (CUresult result = enter("cuMemcpy2DAsync", stream)) return result;
  return copy_grid(*copy, CU_MEMORYTYPE_UNIFIED, stream, {});
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER* copy, CUstream stream) {
  if (CUresult result = enter("cuMemcpy3DPeerAsync", stream)) return result;
  if (copy->Depth != 1 || copy->srcZ + copy->dstZ + copy->srcLOD + copy->dstLOD != 0) {
    return forbid("a depth that the double lacks");
  }
  return copy_grid(*copy, CU_MEMORYTYPE_DEVICE, stream,
                   Contexts{copy->dstContext, copy->srcContext});
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t bytes, CUstream stream) {
  if (CUresult result = enter("cuMemsetD8Async", stream)) return result;
  panel().bytes_on_device += bytes;
  if (panel().skips_data != 0) return CUDA_SUCCESS;
  enqueue(stream, [=, device = current_device()] {
    std::byte* content = content_of(reinterpret_cast<void*>(dst), bytes, device);
    if (content != nullptr) std::memset(content, value, bytes);
  });
  return CUDA_SUCCESS;
}
