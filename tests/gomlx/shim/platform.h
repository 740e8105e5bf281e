// What differs between the two plug-ins: cpu.cc and cuda.cc each define all of this.
#pragma once

#include <cstddef>
#include <string_view>

namespace shim {

struct Platform {
  std::string_view name;
  // PJRT promises only that an upload has finished with the host's bytes. If this is set, they
  // reach the device as late as PJRT allows, so that whoever takes the buffer's pointer at once
  // finds garbage.
  bool uploads_late;
};
extern const Platform kPlatform;

// Devices are named by their ordinals, which go up to this count.
int count_devices();

// These never get an empty buffer. As in XLA, releasing waits for nothing.
void* allocate(int ordinal, size_t bytes);
void release(int ordinal, void* address, size_t bytes);

// These copy between the host and a device, and count on the doubles' panel.
void upload(int ordinal, void* address, const void* host, size_t bytes);
void download(int ordinal, void* host, const void* address, size_t bytes);

// Returns the bytes at an address as a kernel sees them, which is no copy to the host.
void* contents(int ordinal, void* address, size_t bytes);

}  // namespace shim
