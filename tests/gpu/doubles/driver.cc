// A double of libcuda.so.1 with GPU_DOUBLES_DEVICES devices, 8 unless set: contexts, streams and
// events. It is stricter than the driver, which lets some of what is forbidden here pass.
#include "driver.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "stream.h"

struct CUctx_st {
  explicit CUctx_st(int device) : default_stream(device), gated_stream(device) {
    doubles::panel().contexts++;
  }

  CUstream_st default_stream;
  CUstream_st gated_stream;
};

struct CUevent_st {
  int device;
  std::shared_future<void> work;
};

namespace doubles {
namespace {

std::atomic<bool> initialised;
thread_local std::vector<CUcontext> context_stack;

int device_count() {
  const char* count = std::getenv("GPU_DOUBLES_DEVICES");
  return count != nullptr ? std::atoi(count) : 8;
}

CUresult check_device(CUdevice device) {
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  return device >= 0 && device < device_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

bool gated(CUstream stream) { return reinterpret_cast<uintptr_t>(stream) == kGatedStream; }

CUstream_st& resolve(CUstream stream) {
  if (gated(stream)) return context_stack.back()->gated_stream;
  return stream != nullptr ? *stream : context_stack.back()->default_stream;
}

CUresult query(const std::shared_future<void>& work) {
  bool done = !work.valid() || work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult wait(const std::shared_future<void>& work) {
  if (work.valid()) work.wait();
  return CUDA_SUCCESS;
}

CUresult describe(CUresult result, bool as_name, const char** text) {
#define RESULT(name, meaning) \
  {                           \
    name, { #name, meaning }  \
  }
  static const std::map<CUresult, std::pair<const char*, const char*>> known = {
      RESULT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
      RESULT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
      RESULT(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
      RESULT(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
      RESULT(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
      RESULT(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
      RESULT(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
  };
  auto found = known.find(result);
  *text = found == known.end() ? nullptr : as_name ? found->second.first : found->second.second;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

int current_device() {
  return context_stack.empty() ? kHost : context_stack.back()->default_stream.device;
}

int device_of(CUstream stream) { return resolve(stream).device; }

void enqueue(CUstream stream, std::function<void()> work) {
  resolve(stream).enqueue(std::move(work));
}

CUresult enter(const char* call, CUstream stream) {
  if (context_stack.empty() || device_of(stream) != current_device()) {
    violation(std::string(call) + " without the right context");
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  return static_cast<CUresult>(take_fault(call, current_device()));
}

CUresult forbid(const std::string& what) {
  violation(what);
  return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace doubles

using namespace doubles;

CUresult cuInit(unsigned /*flags*/) {
  panel().inits++;
  initialised = device_count() > 0;
  return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult result, const char** name) { return describe(result, true, name); }

CUresult cuGetErrorString(CUresult result, const char** meaning) {
  return describe(result, false, meaning);
}

CUresult cuDeviceGetCount(int* count) {
  *count = device_count();
  return check_device(0);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return check_device(ordinal);
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  std::snprintf(name, capacity, "Test double of a GPU");
  return check_device(device);
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::memset(uuid, device + 1, sizeof *uuid);
  return check_device(device);
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  *bytes = kDeviceBytes;
  return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, CUctx_st>;
  if (CUresult result = check_device(device)) return result;
  std::lock_guard lock(mutex);
  *context = &contexts.try_emplace(device, device).first->second;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context == nullptr) return forbid("pushing no context");
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return forbid("popping no context");
  if (context != nullptr) *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  if (CUresult result = enter("cuStreamCreate")) return result;
  *stream = new CUstream_st(current_device());
  panel().handles++;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  if (CUresult result = enter("cuStreamDestroy", stream)) return result;
  std::thread([stream] { delete stream; }).detach();  // the call does not wait for pending work
  panel().handles--;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  if (CUresult result = enter("cuStreamSynchronize", stream)) return result;
  return wait(resolve(stream).last());
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  if (CUresult result = enter("cuStreamWaitEvent", stream)) return result;
  if (query(event->work) != CUDA_SUCCESS) enqueue(stream, [work = event->work] { wait(work); });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  if (CUresult result = enter("cuEventCreate")) return result;
  *event = new CUevent_st{current_device(), {}};
  panel().handles++;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  panel().handles--;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  if (CUresult result = enter("cuEventRecord", stream)) return result;
  if (event->device != current_device()) return forbid("recording another device's event");
  if (gated(stream)) enqueue(stream, wait_at_gate);
  event->work = resolve(stream).last();
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  auto fault = static_cast<CUresult>(take_fault("cuEventQuery", event->device));
  return fault != CUDA_SUCCESS ? fault : query(event->work);
}
