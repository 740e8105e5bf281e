// The interface that each kind of device implements, in drivers/.
//
// Any thread may use a Driver or an Event, and one at a time a Stream. None relies on what is
// current in a thread, or changes it. Failures are thrown as Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "kernels/checksum.h"
#include "kernels/optimizer.h"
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
  virtual void synchronize() = 0;
};

// Work for one device, which runs in order at some time before synchronize returns.
class Stream {
 public:
  virtual ~Stream() = default;

  // Copies `rows` rows of `bytes` each. One end is on this stream's device, and the other on the
  // host or on any device of the same type.
  virtual void copy(Place dst, Place src, size_t bytes, size_t rows) = 0;

  // These take only memory of this stream's device that is not foreign. Those after reduce need
  // Driver::has_kernels.
  virtual void zero(std::byte* data, size_t bytes) = 0;
  virtual void reduce(const Reduction& reduction) = 0;
  virtual void convert(const Conversion& conversion) = 0;
  virtual void update(const Update& update) = 0;
  virtual void checksums(const Checksums& checksums) = 0;
  // Waits for the result. The array is aligned to its elements.
  virtual double sum_of_squares(const std::byte* data, DType dtype, size_t count) = 0;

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

  // The memory is not cleared. Throws kUnavailable when there is none left. Freeing may wait for
  // all work on the device, the caller's included.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual void free(std::byte* data) noexcept = 0;

  // The same for the library's own use, where letting go never waits. Pinned memory is the host's,
  // and all devices of this type copy to and from it at full speed.
  virtual std::shared_ptr<std::byte> allocate_scratch(size_t bytes, bool pinned) = 0;

  // Throws kInvalid unless the memory is on this device.
  virtual void check(const std::byte* data, size_t bytes) const = 0;

  // The context of foreign memory, and null for any other. Memory is foreign if it lies on this
  // device in a context other than ours: copies reach it, and kernels need not.
  virtual void* foreign_context(const std::byte* /*data*/) const { return nullptr; }

  // Marks what the caller has so far queued on a stream of its own. `context` comes from
  // foreign_context, and says whose default stream is meant. Null if there is nothing to wait for.
  virtual std::unique_ptr<Event> record(void* /*callers_stream*/, void* /*context*/) {
    return nullptr;
  }

  // Without kernels, a stream reduces on the host. Loading them, at their first use or to answer
  // this, may wait for all work on the device.
  virtual bool has_kernels() = 0;
  // Starts that loading, and returns whether it has ended.
  virtual bool poll_kernels() { return true; }

  virtual std::unique_ptr<Stream> new_stream() = 0;
};

// How many devices of a type there are. Throws kUnavailable, with the reason, for none.
int count(Device::Type type);

// The driver of a device other than the host, which lasts as long as the process.
Driver& open(Device device);

}  // namespace device
}  // namespace goc10d
