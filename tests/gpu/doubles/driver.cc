// A double of libcuda.so.1 with GPU_DOUBLES_DEVICES devices, 8 unless set: contexts, streams and
// events. It is stricter than the driver, which lets some of what is forbidden here pass.
#include "driver.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <set>
#include <vector>

#include "stream.h"

struct CUctx_st {
  explicit CUctx_st(int device) : device(device), default_stream(this) {
    doubles::panel().contexts++;
  }

  const int device;
  CUstream_st default_stream;

  std::mutex mutex;
  std::list<std::shared_future<void>> work;  // of all its streams, and perhaps unfinished
  std::set<CUcontext> peers;
};

struct CUevent_st {
  CUcontext context;
  std::shared_future<void> work;
};

namespace doubles {
namespace {

std::atomic<bool> initialised;
std::array<std::atomic<int>, 256> synchronizing;  // by device
thread_local std::vector<CUcontext> context_stack;

int device_count() {
  const char* count = std::getenv("GPU_DOUBLES_DEVICES");
  return count != nullptr ? std::atoi(count) : 8;
}

CUresult check_device(CUdevice device) {
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  return device >= 0 && device < device_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// A handle is never used twice, so that one of a destroyed stream is found out.
class Streams {
 public:
  CUstream add(CUcontext context) {
    std::lock_guard lock(mutex_);
    auto handle = reinterpret_cast<CUstream>(next_ += alignof(CUstream_st));
    live_[handle] = new CUstream_st(context);
    return handle;
  }

  CUstream_st* find(CUstream handle) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY) return &current_context()->default_stream;
    std::lock_guard lock(mutex_);
    auto found = live_.find(handle);
    return found != live_.end() ? found->second : nullptr;
  }

  // It does not wait for pending work.
  void remove(CUstream handle) {
    std::lock_guard lock(mutex_);
    std::thread([stream = live_.extract(handle).mapped()] { delete stream; }).detach();
  }

 private:
  std::mutex mutex_;
  uintptr_t next_ = 1 << 20;
  std::map<CUstream, CUstream_st*> live_;
};

Streams& streams = *new Streams;

// The devices form islands of four.
bool can_access_peer(int device, int peer) { return device != peer && device / 4 == peer / 4; }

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
      RESULT(CUDA_ERROR_INVALID_PTX, "a PTX JIT compilation failed"),
      RESULT(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
  };
  auto found = known.find(result);
  *text = found == known.end() ? nullptr : as_name ? found->second.first : found->second.second;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUcontext current_context() { return context_stack.empty() ? nullptr : context_stack.back(); }

CUcontext primary_context(int device) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, CUctx_st>;
  std::lock_guard lock(mutex);
  return &contexts.try_emplace(device, device).first->second;
}

int current_device() { return context_stack.empty() ? kHost : current_context()->device; }
int device_of(CUcontext context) { return context->device; }
int device_of(CUstream stream) { return streams.find(stream)->context->device; }

void enqueue(CUstream handle, std::function<void()> work) {
  CUstream_st* stream = streams.find(handle);
  CUcontext context = stream->context;
  std::lock_guard lock(context->mutex);
  while (!context->work.empty() && query(context->work.front()) == CUDA_SUCCESS) {
    context->work.pop_front();
  }
  context->work.push_back(stream->enqueue(std::move(work)));
}

bool is_launch_blocked(int device) {
  for (int other = 0; other < device_count(); other++) {
    if (other != device && synchronizing.at(other) > 0) return true;
  }
  return false;
}

void synchronize_context() {
  synchronizing.at(current_device())++;
  panel().synchronizing++;
  std::unique_lock lock(current_context()->mutex);
  auto pending = current_context()->work;
  lock.unlock();
  for (const auto& work : pending) wait(work);
  panel().synchronizing--;
  synchronizing.at(current_device())--;
}

bool has_peer_access(CUcontext from, CUcontext to) {
  std::lock_guard lock(from->mutex);
  return from->peers.count(to) != 0;
}

CUresult enter(const char* call, CUstream stream) {
  if (!context_stack.empty() && streams.find(stream) == nullptr) {
    return forbid(std::string(call) + " on a stream that has been destroyed");
  }
  if (context_stack.empty() || streams.find(stream)->context != current_context()) {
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
  if (CUresult result = check_device(device)) return result;
  *context = primary_context(device);
  return CUDA_SUCCESS;
}

// The driver keeps this version for programs that were built before CUDA 13.
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  if (CUresult result = check_device(device)) return result;
  return cuCtxPushCurrent(*context = new CUctx_st(device));
}

CUresult cuDeviceCanAccessPeer(int* possible, CUdevice device, CUdevice peer) {
  *possible = can_access_peer(device, peer);
  return check_device(std::max(device, peer));
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned /*flags*/) {
  if (CUresult result = enter("cuCtxEnablePeerAccess")) return result;
  if (!can_access_peer(current_device(), peer->device)) return forbid("access to no peer");
  std::lock_guard lock(current_context()->mutex);
  bool is_new = current_context()->peers.insert(peer).second;
  return is_new ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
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
  *stream = streams.add(current_context());
  panel().handles++;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  if (CUresult result = enter("cuStreamDestroy", stream)) return result;
  streams.remove(stream);
  panel().handles--;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  if (CUresult result = enter("cuStreamSynchronize", stream)) return result;
  panel().synchronizations++;
  return wait(streams.find(stream)->last());
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  if (CUresult result = enter("cuStreamGetCtx")) return result;
  if (streams.find(stream) == nullptr) return forbid("the context of a destroyed stream");
  *context = streams.find(stream)->context;
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  if (CUresult result = enter("cuLaunchHostFunc", stream)) return result;
  enqueue(stream, [=] { function(argument); });
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  if (CUresult result = enter("cuStreamWaitEvent", stream)) return result;
  if (query(event->work) != CUDA_SUCCESS) enqueue(stream, [work = event->work] { wait(work); });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  if (CUresult result = enter("cuEventCreate")) return result;
  *event = new CUevent_st{current_context(), {}};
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
  if (event->context != current_context()) return forbid("recording another context's event");
  event->work = streams.find(stream)->last();
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  auto fault = static_cast<CUresult>(take_fault("cuEventQuery", event->context->device));
  return fault != CUDA_SUCCESS ? fault : query(event->work);
}

CUresult cuEventSynchronize(CUevent event) { return wait(event->work); }
