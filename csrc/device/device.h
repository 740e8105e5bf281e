// The interface that each kind of device implements, in drivers/.
//
// Any thread may use a Driver, and one at a time a Stream or an Event. None relies on what is
// current in a thread, or changes it. Failures are thrown as Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "kernels/reduce.h"

namespace goc10d {

struct Device {
  enum Type : uint8_t { kCpu, kCuda, kVirtual };

  Type type = kCpu;
  int index = 0;

  bool host() const { return type == kCpu; }
  bool operator==(const Device& other) const { return type == other.type && index == other.index; }
  bool operator!=(const Device& other) const { return !(*this == other); }
};

// For example "cuda:1".
std::string describe(Device device);

namespace device {

// One end of a copy.
struct Place {
  std::byte* data;
  Device device;
  size_t pitch = 0;  // bytes from one row to the next
};

// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;

  // Whether the work before it has finished. Throws if that failed.
  virtual bool done() = 0;
};

// Work for one device, which runs in order at some time before synchronize returns.
class Stream {
 public:
  virtual ~Stream() = default;

  // Copies `rows` rows of `bytes` each. One end is on this stream's device, and the other on the
  // host or on any device of the same type.
  virtual void copy(Place dst, Place src, size_t bytes, size_t rows) = 0;

  // These take only memory of this stream's device.
  virtual void zero(std::byte* data, size_t bytes) = 0;
  virtual void reduce(const Reduction& reduction) = 0;

  // Holds later work back until what the caller has so far queued on its own stream is done.
  virtual void wait_stream(void* callers_stream) = 0;

  virtual std::unique_ptr<Event> record() = 0;
  virtual void synchronize() = 0;

  // The CUstream of a CUDA device.
  virtual void* native() const = 0;
};

// One device.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual std::string model() const = 0;
  virtual size_t memory_bytes() const = 0;

  // The memory is not cleared. Throws kUnavailable when there is none left.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual void free(std::byte* data) noexcept = 0;

  // Host memory that all devices of this type copy to and from at full speed.
  virtual std::byte* allocate_pinned(size_t bytes) = 0;
  virtual void free_pinned(std::byte* data) noexcept = 0;

  // Throws kInvalid unless the memory is on this device.
  virtual void check(const std::byte* data, size_t bytes) const = 0;

  virtual std::unique_ptr<Stream> new_stream() = 0;
};

// How many devices of a type there are. Throws kUnavailable, with the reason, for none.
int count(Device::Type type);

// The driver of a device other than the host, which lasts as long as the process.
Driver& open(Device device);

}  // namespace device
}  // namespace goc10d
