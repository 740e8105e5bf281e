// The CPU plug-in's one device, whose memory is the heap.
#include <cstring>
#include <new>

#include "panel.h"
#include "platform.h"

namespace shim {

constexpr std::align_val_t kAlignment{64};

const Platform kPlatform{"cpu", false};

int count_devices() { return 1; }

void* allocate(int /*ordinal*/, size_t bytes) { return operator new(bytes, kAlignment); }

void release(int /*ordinal*/, void* address, size_t /*bytes*/) {
  operator delete(address, kAlignment);
}

void upload(int /*ordinal*/, void* address, const void* host, size_t bytes) {
  std::memcpy(address, host, bytes);
  doubles::panel().bytes_to_device += bytes;
}

void download(int /*ordinal*/, void* host, const void* address, size_t bytes) {
  std::memcpy(host, address, bytes);
  doubles::panel().bytes_to_host += bytes;
}

void* contents(int /*ordinal*/, void* address, size_t /*bytes*/) { return address; }

}  // namespace shim
