#include "device/drivers/cuda.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/shared_library.h"
#include "third_party/cuda_abi.h"

namespace goc10d::device {
namespace {

cuda::Address address(const void* data) { return reinterpret_cast<uintptr_t>(data); }

std::string explain(const cuda::Driver& api, cuda::Result result, const std::string& what) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  api.get_error_name(result, &name);
  api.get_error_string(result, &meaning);
  if (name == nullptr || meaning == nullptr) return text(what, ": CUDA error ", unsigned{result});
  return text(what, ": ", meaning, " (", name, ")");
}

void succeed(cuda::Result result, const char* what, Code code = Code::kInternal) {
  if (result != cuda::kSuccess) throw Error(code, explain(cuda_driver(), result, what));
}

cuda::Driver load() {
  try {
    SharedLibrary library({cuda::kLibrary});
    cuda::Driver api;
    api.each([&](auto& function, const char* symbol) { library.load(function, symbol); });
    if (cuda::Result result = api.init(0); result != cuda::kSuccess) {
      throw Error(Code::kUnavailable, explain(api, result, "cuInit"));
    }
    return api;
  } catch (const Error& error) {
    throw Error(Code::kUnavailable, text("no usable CUDA driver: ", error.what()));
  }
}

// For destructors. It fails only on a context that is lost, with all that it held.
template <class Body>
void quietly_on(Device device, Body body) noexcept {
  try {
    CudaScope scope(device);
    body(cuda_driver());
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(Device device) : device_(device) {
    CudaScope scope(device_);
    succeed(cuda_driver().event_create(&handle_, cuda::kEventDisableTiming), "cuEventCreate");
  }
  ~CudaEvent() override {
    quietly_on(device_, [&](const cuda::Driver& api) { api.event_destroy(handle_); });
  }

  cuda::EventHandle record(void* stream) {
    CudaScope scope(device_);
    succeed(cuda_driver().event_record(handle_, static_cast<cuda::StreamHandle>(stream)),
            "cuEventRecord");
    return handle_;
  }

  bool done() override {
    CudaScope scope(device_);
    cuda::Result result = cuda_driver().event_query(handle_);
    if (result != cuda::kNotReady) succeed(result, "cuEventQuery");
    return result == cuda::kSuccess;
  }

 private:
  Device device_;
  cuda::EventHandle handle_ = nullptr;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(Device device) : device_(device), followed_(device) {
    CudaScope scope(device_);
    succeed(api_.stream_create(&handle_, cuda::kStreamNonBlocking), "cuStreamCreate");
  }
  ~CudaStream() override {
    quietly_on(device_, [&](const cuda::Driver& api) { api.stream_destroy(handle_); });
    if (operands_ != nullptr) open(device_).free_pinned(operands_);
  }

  void copy(Place dst, Place src, size_t bytes, size_t rows) override {
    if (bytes == 0) return;
    CudaScope scope(device_);
    if (rows > 1) {
      cuda::Copy2D grid;
      grid.dst.address = address(dst.data);
      grid.dst.pitch = dst.pitch;
      grid.src.address = address(src.data);
      grid.src.pitch = src.pitch;
      grid.width_bytes = bytes;
      grid.height = rows;
      // The driver may refuse a pitch that it did not choose.
      cuda::Result result = api_.memcpy_2d_async(&grid, handle_);
      if (result != cuda::kInvalidValue) return succeed(result, "cuMemcpy2DAsync");
    }
    for (size_t row = 0; row < rows; row++) {
      succeed(api_.memcpy_async(address(dst.data + row * dst.pitch),
                                address(src.data + row * src.pitch), bytes, handle_),
              "cuMemcpyAsync");
    }
  }

  void zero(std::byte* data, size_t bytes) override {
    CudaScope scope(device_);
    succeed(api_.memset_d8_async(address(data), 0, bytes, handle_), "cuMemsetD8Async");
  }

  // The host does the arithmetic, which gives the same bits as on any other device.
  void reduce(const Reduction& reduction) override {
    if (operands_ == nullptr) operands_ = open(device_).allocate_pinned(kOperandBytes);
    size_t size = size_of(reduction.dtype);
    size_t chunk = kOperandBytes / reduction.src_len / size;
    require(chunk > 0, "a reduction has too many operands");
    std::vector<std::byte*> operands(reduction.src_len);
    Reduction on_host = reduction;
    on_host.srcs = on_host.dsts = operands.data();
    on_host.dst_len = 1;
    for (size_t at = 0; at < reduction.count; at += chunk) {
      on_host.count = std::min(chunk, reduction.count - at);
      size_t bytes = on_host.count * size;
      for (size_t i = 0; i < reduction.src_len; i++) {
        operands[i] = operands_ + i * bytes;
        auto* src = const_cast<std::byte*>(reduction.srcs[i]);
        copy({operands[i], {}}, {src + at * size, device_}, bytes, 1);
      }
      synchronize();
      goc10d::reduce(on_host);
      for (size_t i = 0; i < reduction.dst_len; i++) {
        copy({reduction.dsts[i] + at * size, device_}, {operands[0], {}}, bytes, 1);
      }
    }
  }

  void wait_stream(void* callers_stream) override {
    CudaScope scope(device_);
    succeed(api_.stream_wait_event(handle_, followed_.record(callers_stream), 0),
            "cuStreamWaitEvent");
  }

  std::unique_ptr<Event> record() override {
    auto event = std::make_unique<CudaEvent>(device_);
    event->record(handle_);
    return event;
  }

  void synchronize() override {
    CudaScope scope(device_);
    succeed(api_.stream_synchronize(handle_), "cuStreamSynchronize");
  }

  void* native() const override { return handle_; }

 private:
  static constexpr size_t kOperandBytes = 4 << 20;

  const cuda::Driver& api_ = cuda_driver();
  Device device_;
  CudaEvent followed_;  // a wait keeps the record that it saw, so one event serves them all
  cuda::StreamHandle handle_ = nullptr;
  std::byte* operands_ = nullptr;  // pinned
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int index) : device_{Device::kCuda, index} {
    succeed(api_.device_get(&handle_, index), "cuDeviceGet", Code::kUnavailable);
  }

  // Shared with the CUDA runtime and the libraries on top of it. It takes memory on the GPU, so it
  // is made on first use, and then kept.
  cuda::Context context() {
    if (context_ == nullptr) {
      cuda::Context made = nullptr;
      obtain(api_.device_primary_ctx_retain(&made, handle_), "making a context");
      context_ = made;
    }
    return context_;
  }

  std::string model() const override {
    std::array<char, 256> name{};
    obtain(api_.device_get_name(name.data(), name.size() - 1, handle_), "cuDeviceGetName");
    return name.data();
  }

  size_t memory_bytes() const override {
    size_t bytes = 0;
    obtain(api_.device_total_mem(&bytes, handle_), "cuDeviceTotalMem");
    return bytes;
  }

  std::byte* allocate(size_t bytes) override {
    CudaScope scope(device_);
    cuda::Address data = 0;
    obtain(api_.mem_alloc(&data, std::max<size_t>(bytes, 1)), text("allocating ", bytes, " bytes"));
    return reinterpret_cast<std::byte*>(data);  // NOLINT(performance-no-int-to-ptr)
  }
  void free(std::byte* data) noexcept override {
    quietly_on(device_, [&](const cuda::Driver& api) { api.mem_free(address(data)); });
  }

  std::byte* allocate_pinned(size_t bytes) override {
    CudaScope scope(device_);
    void* data = nullptr;
    obtain(api_.mem_host_alloc(&data, std::max<size_t>(bytes, 1), cuda::kHostAllocPortable),
           text("pinning ", bytes, " bytes"));
    return static_cast<std::byte*>(data);
  }
  void free_pinned(std::byte* data) noexcept override {
    quietly_on(device_, [&](const cuda::Driver& api) { api.mem_free_host(data); });
  }

  // It asks about both ends, because an allocator may build one array from several mappings.
  void check(const std::byte* data, size_t bytes) const override {
    CudaScope scope(device_);
    for (const std::byte* end : {data, data + bytes - 1}) {
      cuda::MemoryType type{};
      int index = -1;
      cuda::Result result =
          api_.pointer_get_attribute(&type, cuda::kPointerMemoryType, address(end));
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

  std::unique_ptr<Stream> new_stream() override { return std::make_unique<CudaStream>(device_); }

 private:
  void obtain(cuda::Result result, std::string_view what) const {
    if (result == cuda::kSuccess) return;
    throw Error(Code::kUnavailable, explain(api_, result, text(what, " on ", describe(device_))));
  }

  const cuda::Driver& api_ = cuda_driver();
  Device device_;
  cuda::DeviceHandle handle_ = 0;
  std::atomic<cuda::Context> context_{nullptr};
};

}  // namespace

const cuda::Driver& cuda_driver() {
  static const cuda::Driver api = load();
  return api;
}

int count_cuda() {
  int count = 0;
  succeed(cuda_driver().device_get_count(&count), "cuDeviceGetCount", Code::kUnavailable);
  if (count == 0) throw Error(Code::kUnavailable, "the CUDA driver finds no GPU");
  return count;
}

std::unique_ptr<Driver> open_cuda(int index) { return std::make_unique<CudaDriver>(index); }

CudaScope::CudaScope(Device device) {
  require(device.type == Device::kCuda, "only a CUDA device has a context");
  cuda::Context context = static_cast<CudaDriver&>(open(device)).context();
  succeed(cuda_driver().ctx_push_current(context), "cuCtxPushCurrent");
}

CudaScope::~CudaScope() {
  cuda::Context popped = nullptr;
  cuda_driver().ctx_pop_current(&popped);
}

}  // namespace goc10d::device
