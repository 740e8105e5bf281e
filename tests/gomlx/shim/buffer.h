// PJRT's devices and buffers.
#pragma once

#include <pjrt_c_api.h>

#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "platform.h"

struct PJRT_Device {
  int id;       // its place among the client's devices
  int ordinal;  // CUDA's number for it, which differs under the option visible_devices
  std::string name;
};

struct PJRT_Buffer {
 public:
  // With a view, the memory stays the caller's.
  PJRT_Buffer(PJRT_Device* device, PJRT_Buffer_Type type, std::vector<int64_t> dims,
              void* view = nullptr)
      : device(device),
        type(type),
        dims(std::move(dims)),
        bytes(std::accumulate(this->dims.begin(), this->dims.end(), element_bytes(type),
                              std::multiplies<>())),
        is_owner(view == nullptr && bytes > 0),
        address(is_owner ? shim::allocate(device->ordinal, bytes) : view) {
    if (is_owner) spoil();
  }

  ~PJRT_Buffer() {
    if (!is_owner) return;
    spoil();
    shim::release(device->ordinal, address, bytes);
  }

  void upload(const void* host) {
    staged_.assign(static_cast<const char*>(host), bytes);
    if (!shim::kPlatform.uploads_late) finish_upload();
  }

  void download(void* host) {
    finish_upload();
    if (bytes > 0) shim::download(device->ordinal, host, address, bytes);
  }

  // Returns the bytes, for a program to read or write.
  void* contents() {
    finish_upload();
    return bytes > 0 ? shim::contents(device->ordinal, address, bytes) : nullptr;
  }

  PJRT_Device* const device;
  const PJRT_Buffer_Type type;
  const std::vector<int64_t> dims;
  const size_t bytes;
  const bool is_owner;
  void* const address;  // null if there are no bytes

 private:
  static size_t element_bytes(PJRT_Buffer_Type type) {
    // From PJRT_Buffer_Type_PRED on, as TYPES in server.py.
    static constexpr size_t kBytes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 8, 16};
    if (type < PJRT_Buffer_Type_PRED || type > PJRT_Buffer_Type_C128) {
      throw std::runtime_error("the shim lacks element type " + std::to_string(type));
    }
    return kBytes[type - PJRT_Buffer_Type_PRED];
  }

  // Whoever uses the pointer too early or too late reads NaNs.
  void spoil() { std::memset(shim::contents(device->ordinal, address, bytes), 0xff, bytes); }

  void finish_upload() {
    std::lock_guard lock(mutex_);
    if (staged_.empty()) return;
    shim::upload(device->ordinal, address, staged_.data(), bytes);
    std::string().swap(staged_);
  }

  std::mutex mutex_;
  std::string staged_;
};
