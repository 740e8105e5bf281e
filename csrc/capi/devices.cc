// Devices, their memory and their streams.

#include "capi/convert.h"
#include "core/copy_engine.h"
#include "core/stream_events.h"

using namespace goc10d;        // NOLINT(google-build-using-namespace): C functions are global
using namespace goc10d::capi;  // NOLINT(google-build-using-namespace)

goc10d_error* goc10d_device_count(int32_t device_type, int32_t* count) {
  return guarded([&] {
    required(count, "count") = 0;
    *count = device::count(to_device(device_type, 0).type);
  });
}

goc10d_error* goc10d_device_describe(int32_t device_type, int32_t device_index,
                                     goc10d_device_info* info) {
  return guarded([&] {
    goc10d_device_info& result = required(info, "info") = {};
    const device::Driver& driver = device::open(to_device(device_type, device_index));
    driver.model().copy(result.model, sizeof result.model - 1);
    result.memory_bytes = static_cast<int64_t>(driver.memory_bytes());
  });
}

goc10d_error* goc10d_device_allocate(int32_t device_type, int32_t device_index, int64_t bytes,
                                     void** data) {
  return guarded([&] {
    required(data, "data") = nullptr;
    require(bytes >= 0, "bytes is negative");
    Device where = to_device(device_type, device_index);
    device::Driver& driver = device::open(where);
    std::byte* memory = driver.allocate(bytes);
    try {
      CopyEngine engine;
      engine.zero({memory, where}, bytes);
      engine.finish();
    } catch (...) {
      driver.free(memory);
      throw;
    }
    *data = memory;
  });
}

goc10d_error* goc10d_device_free(int32_t device_type, int32_t device_index, void* data) {
  return guarded([&] {
    if (data == nullptr) return;
    device::open(to_device(device_type, device_index)).free(static_cast<std::byte*>(data));
  });
}

goc10d_error* goc10d_events_record(const goc10d_tensor* tensors, size_t tensors_len,
                                   uintptr_t* events) {
  return guarded([&] {
    required(events, "events") = 0;
    auto recorded = std::make_unique<StreamEvents>();
    std::vector<Tensor> storage;
    for (const Tensor& tensor : to_tensors(tensors, tensors_len, storage)) recorded->record(tensor);
    *events = reinterpret_cast<uintptr_t>(recorded.release()->handle());
  });
}

void goc10d_events_destroy(uintptr_t events) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  delete StreamEvents::from_handle(reinterpret_cast<void*>(events));
}

goc10d_error* goc10d_has_kernels(const goc10d_tensor* tensor, int32_t* yes) {
  return guarded(
      [&] { required(yes, "yes") = has_kernels(to_tensor(required(tensor, "tensor"))); });
}

goc10d_error* goc10d_zero(const goc10d_tensor* tensor) {
  return guarded([&] {
    Tensor described = to_tensor(required(tensor, "tensor"));
    check(described);
    zero(described);
  });
}

goc10d_error* goc10d_checksums(const goc10d_tensor* tensor, uint32_t* sums, size_t sums_len) {
  return guarded([&] {
    Tensor described = to_tensor(required(tensor, "tensor"));
    check(described);
    checksums(sums, sums_len, described);
  });
}
