#include "core/copy_engine.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "core/errors.h"
#include "core/rows.h"
#include "core/text.h"

namespace goc10d {
namespace {

using device::Place;

// Long enough to hide the cost of a copy, and short enough to stay in cache.
constexpr size_t kStagingBytes = 1 << 20;

// Whether one stream can copy from one to the other.
bool linked(Device a, Device b) { return a.host() || b.host() || a.type == b.type; }

}  // namespace

std::byte* Buffer::reserve(size_t bytes, Device device, Device partner) {
  Device::Type pinned_for = device.host() ? partner.type : Device::kCpu;
  auto block = std::find_if(blocks_.begin(), blocks_.end(), [&](const Block& each) {
    return each.device == device && each.pinned_for == pinned_for;
  });
  if (block == blocks_.end()) block = blocks_.insert(block, {device, pinned_for, 0, nullptr});
  if (block->bytes >= bytes) return block->data.get();

  block->data.reset();
  block->bytes = 0;
  try {
    if (device.host() && partner.host()) {
      block->data.reset(new std::byte[bytes], [](const std::byte* data) { delete[] data; });
    } else {
      Device owner = device.host() ? partner : device;
      block->data = device::open(owner).allocate_scratch(bytes, device.host());
    }
  } catch (const Error& error) {
    // Not kUnavailable, which promises that the call never started.
    throw Error(Code::kInternal, text("no scratch memory: ", error.what()));
  }
  block->bytes = bytes;
  return block->data.get();
}

struct CopyEngine::StreamSlot {
  Device device;
  std::unique_ptr<device::Stream> stream;
  Buffer staging;
  StreamSlot* next = nullptr;
  bool busy = false;
};

// Idle slots, because making a stream or pinning memory takes far longer than a small copy.
class CopyEngine::Pool {
 public:
  static Pool& instance() {
    static auto* pool = new Pool();  // never destroyed: threads may outlive main
    return *pool;
  }

  StreamSlot* take(Device device) {
    std::lock_guard lock(mutex_);
    for (StreamSlot** link = &idle_; *link != nullptr; link = &(*link)->next) {
      if ((*link)->device == device) return std::exchange(*link, (*link)->next);
    }
    return new StreamSlot{device, nullptr, {}};
  }

  void put(StreamSlot* slot) {
    std::lock_guard lock(mutex_);
    slot->next = std::exchange(idle_, slot);
  }

 private:
  std::mutex mutex_;
  StreamSlot* idle_ = nullptr;
};

CopyEngine::StreamSlot& CopyEngine::slot(Device device) {
  StreamSlot* slot = slots_;
  while (slot != nullptr && slot->device != device) slot = slot->next;
  if (slot == nullptr) {
    slot = Pool::instance().take(device);
    slot->next = std::exchange(slots_, slot);
  }
  if (!slot->stream) slot->stream = device::open(device).new_stream();
  return *slot;
}

device::Stream& CopyEngine::stream(Device device) {
  StreamSlot& used = slot(device);
  used.busy = true;
  return *used.stream;
}

void CopyEngine::copy(Place dst, Place src, size_t bytes) {
  if (dst.data == src.data && dst.device == src.device) return;
  Tensor from{src.data, bytes, DType::kUint8, src.device};
  pack(dst, {&from, 0, bytes});
}

void CopyEngine::move(const Slice& slice, Place flat, bool packing) {
  if (slice.count == 0) return;
  Device device = slice.tensor->device;
  if (device.host() && flat.device.host()) {
    return packing ? slice.pack(flat.data) : slice.unpack(flat.data);
  }
  if (!linked(device, flat.device)) {
    Tensor contiguous{flat.data, slice.count, slice.tensor->dtype, flat.device};
    Slice all{&contiguous, 0, slice.count};
    return packing ? copy_staged(all, slice) : copy_staged(slice, all);
  }
  device::Stream& queue = stream(device.host() ? flat.device : device);
  for_each_grid(slice, [&](const Grid& grid) {
    Place view{grid.data, device, grid.pitch};
    flat.pitch = grid.bytes;
    queue.copy(packing ? flat : view, packing ? view : flat, grid.bytes, grid.rows);
    flat.data += grid.bytes * grid.rows;
  });
}

void CopyEngine::copy_staged(const Slice& dst, const Slice& src) {
  finish();
  Device to = dst.tensor->device;
  Device from = src.tensor->device;
  if (to.type == from.type && dst.direct()) {
    pack({dst.data(), to}, src);
    return finish();
  }
  if (to.type == from.type && src.direct()) {
    unpack(dst, {src.data(), from});
    return finish();
  }

  Device partner = from.host() ? to : from;
  Buffer plain;
  Place between{partner.host() ? plain.reserve(std::min(src.bytes(), kStagingBytes), {})
                               : slot(partner).staging.reserve(kStagingBytes, {}, partner),
                {}};
  size_t chunk = kStagingBytes / size_of(src.tensor->dtype);
  for (size_t at = 0; at < src.count; at += chunk) {
    size_t count = std::min(chunk, src.count - at);
    pack(between, {src.tensor, src.first + at, count});
    finish();
    unpack({dst.tensor, dst.first + at, count}, between);
    finish();
  }
}

void CopyEngine::reduce(Device device, const Reduction& reduction) {
  finish();
  if (reduction.count == 0) return;
  if (device.host()) return goc10d::reduce(reduction);
  stream(device).reduce(reduction);
  finish();
}

void CopyEngine::convert(Device device, const Conversion& c) {
  finish();
  if (device.host()) return void(goc10d::convert(c.dst, c.to, c.src, c.from, c.count));
  if (c.count > 0) stream(device).convert(c);
  finish();
}

void CopyEngine::update(Device device, const Update& update) {
  finish();
  if (update.count == 0) return;
  if (device.host()) return goc10d::update(update);
  stream(device).update(update);
  finish();
}

double CopyEngine::sum_of_squares(Device device, const std::byte* data, DType dtype, size_t count) {
  finish();
  if (device.host()) return goc10d::sum_of_squares(data, dtype, count);
  return count == 0 ? 0 : stream(device).sum_of_squares(data, dtype, count);
}

void CopyEngine::checksums(Device device, const Checksums& checksums) {
  finish();
  if (checksums.bytes > 0) stream(device).checksums(checksums);
  finish();
}

void CopyEngine::wait_for_slots() {
  for (StreamSlot* slot = slots_; slot != nullptr; slot = slot->next) {
    if (slot->busy) slot->stream->synchronize();
    slot->busy = false;
  }
}

void CopyEngine::release_slots() noexcept {
  while (slots_ != nullptr) {
    StreamSlot* slot = std::exchange(slots_, slots_->next);
    try {
      if (std::exchange(slot->busy, false)) slot->stream->synchronize();
    } catch (...) {
      slot->stream.reset();  // an earlier error is on its way
    }
    Pool::instance().put(slot);
  }
}

void wait_for_kernels(Device device, const WaitContext& ctx) {
  if (device.host()) return;
  device::Driver& driver = device::open(device);
  wait_or_throw(
      ctx, [&] { return driver.poll_kernels(); },
      [&] { return text("waiting for the kernels to load on ", describe(device)); });
}

}  // namespace goc10d
