// Loads the driver, and sets a GPU up: its context, its peers and its kernels.
#include "device/drivers/cuda.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <thread>

#include "core/os.h"
#include "core/shared_library.h"
#include "device/drivers/cuda_gpu.h"
#include "device/drivers/cuda_kernels_ptx.h"
#include "device/drivers/cuda_launch_lock.h"

namespace goc10d::device {
namespace {

std::string explain(const cuda::Driver& api, cuda::Result result, std::string_view what) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  api.get_error_name(result, &name);
  api.get_error_string(result, &meaning);
  if (name == nullptr || meaning == nullptr) return text(what, ": CUDA error ", unsigned{result});
  return text(what, ": ", meaning, " (", name, ")");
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

// Empty if the user has not said.
std::optional<bool> wants_kernels() {
  constexpr const char* kName = "C10D_CUDA_KERNELS";
  std::string value = variable(kName);
  value.erase(std::remove_if(value.begin(), value.end(), isspace), value.end());
  std::transform(value.begin(), value.end(), value.begin(), tolower);
  if (value.empty()) return std::nullopt;
  if (value == "1" || value == "true" || value == "yes" || value == "on") return true;
  if (value == "0" || value == "false" || value == "no" || value == "off") return false;
  throw Error(Code::kInvalid, text(kName, " is \"", variable(kName), "\", and must be 1 or 0"));
}

}  // namespace

const cuda::Driver& cuda_driver() {
  static const cuda::Driver api = load();
  return api;
}

void succeed(cuda::Result result, std::string_view what, Code code) {
  if (result != cuda::kSuccess) throw Error(code, explain(cuda_driver(), result, what));
}

int count_cuda() {
  int count = 0;
  succeed(cuda_driver().device_get_count(&count), "cuDeviceGetCount", Code::kUnavailable);
  if (count == 0) throw Error(Code::kUnavailable, "the CUDA driver finds no GPU");
  return count;
}

std::unique_ptr<Driver> open_cuda(int index) { return std::make_unique<Gpu>(index); }

CudaScope::CudaScope(cuda::Context context) {
  succeed(cuda_driver().ctx_push_current(context), "cuCtxPushCurrent");
}

CudaScope::CudaScope(Device device) : CudaScope(Gpu::of(device).primary_context()) {}

CudaScope::~CudaScope() {
  cuda::Context popped = nullptr;
  cuda_driver().ctx_pop_current(&popped);
}

Gpu::Gpu(int index) : device_{Device::kCuda, index}, wants_kernels_(wants_kernels()) {
  obtain(api_.device_get(&handle_, index), "cuDeviceGet");
}

Gpu& Gpu::of(Device device) {
  require(device.type == Device::kCuda, "only a CUDA device has a context");
  return static_cast<Gpu&>(open(device));
}

void Gpu::obtain(cuda::Result result, std::string_view what) const {
  if (result == cuda::kSuccess) return;
  succeed(result, text(what, " on ", describe(device_)), Code::kUnavailable);
}

// It is shared with the CUDA runtime and the libraries on top of it. It takes memory on the GPU, so
// it is made on first use, and then kept.
cuda::Context Gpu::primary_context() {
  if (context_ == nullptr) {
    cuda::Context made = nullptr;
    obtain(api_.device_primary_ctx_retain(&made, handle_), "making a context");
    context_ = made;
  }
  return context_;
}

std::string Gpu::model() const {
  std::array<char, 256> name{};
  obtain(api_.device_get_name(name.data(), name.size() - 1, handle_), "cuDeviceGetName");
  return name.data();
}

size_t Gpu::memory_bytes() const {
  size_t bytes = 0;
  obtain(api_.device_total_mem(&bytes, handle_), "cuDeviceTotalMem");
  return bytes;
}

// Enabling fails if another library has done so, or if the GPU has too many peers. Copies work
// either way, at worst through the host.
void Gpu::enable_peer_access(Gpu& peer) {
  std::lock_guard lock(peers_mutex_);
  if (!peers_.insert(peer.device_.index).second) return;
  int possible = 0;
  succeed(api_.device_can_access_peer(&possible, handle_, peer.handle_), "cuDeviceCanAccessPeer");
  if (possible == 0) return;
  CudaScope scope(device_);
  api_.ctx_enable_peer_access(peer.primary_context(), 0);
}

// Unless the user asks for kernels, a GPU whose driver cannot compile them does without.
bool Gpu::has_kernels() {
  if (wants_kernels_) return *wants_kernels_;
  try {
    kernels();
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool Gpu::poll_kernels() {
  if (!wants_kernels_.value_or(true)) return true;  // there is nothing to load
  return start_loading().wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// The driver waits for every stream before it loads a module, and one of the caller's may be stuck
// for good. So a separate thread loads it, and a call that waits for that thread can time out.
const std::shared_future<CudaKernels>& Gpu::start_loading() {
  std::lock_guard lock(kernels_mutex_);
  if (!kernels_.valid()) {
    std::packaged_task<CudaKernels()> task([this] { return load_kernels(); });
    std::future<CudaKernels> loaded = task.get_future();
    SignalsBlocked inherited;
    std::thread(std::move(task)).detach();
    kernels_ = std::move(loaded);
  }
  return kernels_;
}

CudaKernels Gpu::load_kernels() const {
  CudaScope scope(device_);
  SynchronizingCall call;
  cuda::Module module = nullptr;
  succeed(api_.module_load_data(&module, kKernelsPtx),
          "compiling the kernels that C10D_CUDA_KERNELS asks for");
  auto find = [&](const char* name) {
    cuda::Kernel kernel = nullptr;
    succeed(api_.module_get_function(&kernel, module, name), name);
    return kernel;
  };
  return {find("goc10d_reduce_kernel"),  find("goc10d_reduce_bytes_kernel"),
          find("goc10d_convert_kernel"), find("goc10d_update_kernel"),
          find("goc10d_sum_kernel"),     find("goc10d_checksum_kernel")};
}

}  // namespace goc10d::device
