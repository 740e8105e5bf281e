// Copies between any devices and layouts, and the memory that they go through.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "core/tensor.h"
#include "core/watch.h"
#include "device/device.h"

namespace goc10d {

// Scratch memory on the host or on a device.
class Buffer {
 public:
  // Returns room for `bytes`, whose earlier contents may be lost. On the host, the memory is pinned
  // if `partner`, the device at the other end of its copies, is not the host.
  std::byte* reserve(size_t bytes, Device device, Device partner = {});

 private:
  struct Release {
    device::Driver* driver;  // null for plain host memory
    bool pinned;
    void operator()(std::byte* data) const;
  };

  std::unique_ptr<std::byte, Release> data_{nullptr, {}};
  size_t bytes_ = 0;
  Device device_;
  Device::Type pinned_for_ = Device::kCpu;
};

// Queues work on streams that it borrows, one for each device, behind what the tensors' owners have
// queued. All of it is done when finish returns, and none is pending once the Mover is gone.
// Work on the host alone is done at once. One thread at a time may use it.
class Mover {
 public:
  Mover() = default;
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  ~Mover() {
    if (lanes_ != nullptr) give_back();
  }

  // These copy between a slice and adjacent elements. Copies that are queued together may run in
  // any order.
  void pack(device::Place flat, const Slice& slice);
  void unpack(const Slice& slice, device::Place flat);
  void copy(device::Place dst, device::Place src, size_t bytes);

  // Copies between slices of equal dtype and count, and finishes.
  void relay(const Slice& dst, const Slice& src);

  // Makes finish wait for the work that the tensor's owner has queued.
  void follow(const Tensor& tensor);

  device::Stream& stream(Device device);

  // With a watch, it gives up as any other wait does.
  void finish(const Watch* watch = nullptr) {
    if (lanes_ != nullptr) wait_for_lanes(watch);
  }

 private:
  struct Lane;

  Lane& lane(Device device);
  void copy_rows(device::Place dst, device::Place src, size_t bytes, size_t rows);
  void move(const Slice& slice, device::Place flat, bool packing);
  void wait_for_lanes(const Watch* watch);
  void give_back() noexcept;

  Lane* lanes_ = nullptr;  // a linked list, so that a Mover for the host costs nothing
};

}  // namespace goc10d
