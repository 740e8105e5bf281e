// Copies between any devices and layouts, and the memory that they go through.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "core/tensor.h"
#include "core/wait.h"
#include "device/device.h"

namespace goc10d {

// Scratch memory: one block for each place that it is asked for, kept for the next time.
class Buffer {
 public:
  // Returns room for `bytes` on the device, which moves only if it must grow. On the host, it is
  // pinned for `partner`, the device at the other end of its copies.
  std::byte* reserve(size_t bytes, Device device, Device partner = {});

 private:
  struct Block {
    Device device;
    Device::Type pinned_for;
    size_t bytes;
    std::shared_ptr<std::byte> data;
  };

  std::vector<Block> blocks_;
};

// Queues work on streams that it borrows, one for each device. All of it is done when finish
// returns, and no copy is pending once the CopyEngine is gone. Work on the host alone is done at
// once. One thread at a time may use it.
class CopyEngine {
 public:
  CopyEngine() = default;
  CopyEngine(const CopyEngine&) = delete;
  CopyEngine& operator=(const CopyEngine&) = delete;
  ~CopyEngine() {
    if (slots_ != nullptr) release_slots();
  }

  // Copies that are queued together may run in any order.
  void pack(device::Place flat, const Slice& slice) { move(slice, flat, true); }
  void unpack(const Slice& slice, device::Place flat) { move(slice, flat, false); }
  void copy(device::Place dst, device::Place src, size_t bytes);
  void zero(device::Place dst, size_t bytes) { stream(dst.device).zero(dst.data, bytes); }

  // These come after all earlier work, and are done when they return.
  void copy_staged(const Slice& dst, const Slice& src);  // of equal dtype and count
  void reduce(Device device, const Reduction& reduction);
  void convert(Device device, const Conversion& conversion);
  void update(Device device, const Update& update);
  double sum_of_squares(Device device, const std::byte* data, DType dtype, size_t count);
  void checksums(Device device, const Checksums& checksums);  // not for the host

  void finish() {
    if (slots_ != nullptr) wait_for_slots();
  }

 private:
  struct StreamSlot;
  class Pool;

  StreamSlot& slot(Device device);
  device::Stream& stream(Device device);
  void move(const Slice& slice, device::Place flat, bool packing);
  void wait_for_slots();
  void release_slots() noexcept;

  StreamSlot* slots_ = nullptr;  // a linked list, so that a CopyEngine for the host costs nothing
};

// Comes before a call reduces on a device, so that its deadline bounds the loading of the kernels.
void wait_for_kernels(Device device, const WaitContext& ctx);

}  // namespace goc10d
