// What the files of the CUDA device share.
#pragma once

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "core/errors.h"
#include "device/drivers/cuda.h"

namespace goc10d::device {

inline cuda::Address address(const void* data) { return reinterpret_cast<uintptr_t>(data); }

// Throws unless the driver's call has succeeded.
void succeed(cuda::Result result, std::string_view what, Code code = Code::kInternal);

// For destructors. It fails only on a context that is lost, with all that it held.
template <class Where, class Body>
void quietly_in(Where where, Body body) noexcept {
  try {
    CudaScope scope(where);
    body(cuda_driver());
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

// Those of cuda_kernels.cu.
struct CudaKernels {
  cuda::Kernel reduce;
  cuda::Kernel reduce_bytes;
  cuda::Kernel convert;
  cuda::Kernel update;
  cuda::Kernel sum;
  cuda::Kernel checksum;
};

class Gpu final : public Driver {
 public:
  explicit Gpu(int index);
  static Gpu& of(Device device);

  Device device() const { return device_; }
  cuda::Context primary_context();
  // That of memory on this GPU.
  cuda::Context context_of(const std::byte* data);
  // Lets this GPU reach the memory of another, if the hardware allows it.
  void enable_peer_access(Gpu& peer);
  // Loads them at the first call.
  const CudaKernels& kernels() { return start_loading().get(); }

  std::string model() const override;
  size_t memory_bytes() const override;
  std::byte* allocate(size_t bytes) override;
  void free(std::byte* data) noexcept override;
  std::shared_ptr<std::byte> allocate_scratch(size_t bytes, bool pinned) override;
  void check(const std::byte* data, size_t bytes) const override;
  void* foreign_context(const std::byte* data) const override;
  std::unique_ptr<Event> record(void* callers_stream, void* context) override;
  bool has_kernels() override;
  bool poll_kernels() override;
  std::unique_ptr<Stream> new_stream() override;

 private:
  using ScratchKind = std::pair<size_t, bool>;  // the bytes, and whether they are pinned

  void obtain(cuda::Result result, std::string_view what) const;
  std::byte* allocate_pinned(size_t bytes);
  void empty_cache() noexcept;
  const std::shared_future<CudaKernels>& start_loading();
  CudaKernels load_kernels() const;

  const cuda::Driver& api_ = cuda_driver();
  Device device_;
  cuda::DeviceHandle handle_ = 0;
  std::atomic<cuda::Context> context_{nullptr};
  std::optional<bool> wants_kernels_;

  std::mutex cache_mutex_;
  std::multimap<ScratchKind, std::byte*> cache_;  // scratch memory that is not in use

  std::mutex peers_mutex_;
  std::set<int> peers_;  // to which access has been enabled, or tried

  std::mutex kernels_mutex_;
  std::shared_future<CudaKernels> kernels_;
};

}  // namespace goc10d::device
