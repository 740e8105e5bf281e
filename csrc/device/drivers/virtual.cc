#include "device/drivers/virtual.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "core/text.h"

namespace goc10d::device {
namespace {

// Keeps its allocation alive, so that work that is queued on freed memory harms nothing else.
using Backing = std::shared_ptr<std::byte>;

size_t host_bytes() {
  static size_t bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return bytes;
}

Error exhausted(Device device, size_t bytes) {
  return {Code::kUnavailable, text(describe(device), " is out of memory for ", bytes, " bytes")};
}

// The memory of all virtual devices. No address is given out twice.
class AddressSpace {
 public:
  static AddressSpace& instance() {
    static auto* space = new AddressSpace();  // never destroyed: threads may outlive main
    return *space;
  }

  std::byte* allocate(Device device, size_t bytes) {
    std::lock_guard lock(mutex_);
    void* memory = bytes <= host_bytes() - used_ ? std::malloc(bytes + 1) : nullptr;
    if (memory == nullptr) throw exhausted(device, bytes);
    uintptr_t address = next_;
    blocks_[address] = {device, bytes, {static_cast<std::byte*>(memory), std::free}};
    next_ += (bytes / kAlignment + 2) * kAlignment;  // the gap catches an overrun
    used_ += bytes;
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void free(std::byte* data) {
    std::lock_guard lock(mutex_);
    auto block = blocks_.extract(reinterpret_cast<uintptr_t>(data));
    if (block) used_ -= block.mapped().bytes;
  }

  // The host memory behind `bytes` at `data`, which must be on the device.
  Backing resolve(const std::byte* data, size_t bytes, Device device) {
    auto address = reinterpret_cast<uintptr_t>(data);
    if (device.host() && address < kFirst) return {Backing(), const_cast<std::byte*>(data)};
    std::lock_guard lock(mutex_);
    auto after = blocks_.upper_bound(address);
    if (after != blocks_.begin()) {
      const auto& [start, block] = *std::prev(after);
      size_t offset = address - start;
      if (offset <= block.bytes && bytes <= block.bytes - offset) {
        if (block.device == device) return {block.memory, block.memory.get() + offset};
        throw Error(Code::kInvalid, text("memory that must be on ", describe(device), " is on ",
                                         describe(block.device)));
      }
    }
    throw Error(Code::kInvalid,
                text(bytes, " bytes do not lie within an allocation on ", describe(device)));
  }

 private:
  // Above all that a process maps, and below the bits that some processors ignore.
  static constexpr uintptr_t kFirst = uintptr_t{1} << 55;
  static constexpr size_t kAlignment = 256;

  struct Block {
    Device device;
    size_t bytes;
    Backing memory;
  };

  std::mutex mutex_;
  std::map<uintptr_t, Block> blocks_;
  uintptr_t next_ = kFirst;
  size_t used_ = 0;
};

Backing resolve(const std::byte* data, size_t bytes, Device device) {
  return AddressSpace::instance().resolve(data, bytes, device);
}

struct Queue {
  void run() {
    for (const auto& job : std::exchange(jobs, {})) job();
  }

  std::vector<std::function<void()>> jobs;
};

class VirtualEvent final : public Event {
 public:
  explicit VirtualEvent(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}

  bool done() override {
    synchronize();
    return true;
  }
  void synchronize() override { queue_->run(); }

 private:
  std::shared_ptr<Queue> queue_;
};

class VirtualStream final : public Stream {
 public:
  explicit VirtualStream(Device device) : device_(device) {}

  void copy(Place dst, Place src, size_t bytes, size_t rows) override {
    require(dst.device == device_ || src.device == device_,
            "neither end of a copy is on the stream's device");
    if (bytes == 0 || rows == 0) return;
    Backing to = resolve(dst.data, (rows - 1) * dst.pitch + bytes, dst.device);
    Backing from = resolve(src.data, (rows - 1) * src.pitch + bytes, src.device);
    queue_->jobs.emplace_back([=] {
      for (size_t row = 0; row < rows; row++) {
        std::memcpy(to.get() + row * dst.pitch, from.get() + row * src.pitch, bytes);
      }
    });
  }

  void zero(std::byte* data, size_t bytes) override {
    queue_->jobs.emplace_back(
        [bytes, memory = resolve(data, bytes, device_)] { std::memset(memory.get(), 0, bytes); });
  }

  void reduce(const Reduction& reduction) override {
    size_t bytes = reduction.count * size_of(reduction.dtype);
    std::vector<Backing> arrays;  // the sources, and then the destinations
    for (size_t i = 0; i < reduction.src_len + reduction.dst_len; i++) {
      bool source = i < reduction.src_len;
      const std::byte* data = source ? reduction.srcs[i] : reduction.dsts[i - reduction.src_len];
      arrays.push_back(resolve(data, bytes, device_));
    }
    std::vector<double> factors;
    if (reduction.op == ReduceOp::kPreMulSum) {
      factors.assign(reduction.factors, reduction.factors + reduction.src_len);
    }
    queue_->jobs.emplace_back([on_host = reduction, arrays, factors]() mutable {
      std::vector<std::byte*> pointers(arrays.size());
      for (size_t i = 0; i < arrays.size(); i++) pointers[i] = arrays[i].get();
      on_host.srcs = pointers.data();
      on_host.dsts = pointers.data() + on_host.src_len;
      on_host.factors = factors.data();
      goc10d::reduce(on_host);
    });
  }

  void convert(const Conversion& c) override {
    Backing dst = resolve(c.dst, c.count * size_of(c.to), device_);
    Backing src = resolve(c.src, c.count * size_of(c.from), device_);
    queue_->jobs.emplace_back(
        [=] { goc10d::convert(dst.get(), c.to, src.get(), c.from, c.count); });
  }

  void update(const Update& update) override {
    std::vector<Backing> arrays;
    auto on_host = [&](const std::byte* data, DType dtype) -> std::byte* {
      if (data == nullptr) return nullptr;
      return arrays.emplace_back(resolve(data, update.count * size_of(dtype), device_)).get();
    };
    Update resolved = update;
    resolved.value = on_host(update.value, update.dtype);
    resolved.grad = on_host(update.grad, update.dtype);
    for (std::byte** state : {&resolved.master, &resolved.first, &resolved.second}) {
      *state = on_host(*state, state_dtype(update.dtype));
    }
    queue_->jobs.emplace_back([resolved, arrays] { goc10d::update(resolved); });
  }

  void checksums(const Checksums& c) override {
    Backing dst = resolve(reinterpret_cast<std::byte*>(c.dst), c.blocks() * sizeof *c.dst, device_);
    Backing src = resolve(c.src, c.bytes, device_);
    queue_->jobs.emplace_back([=] {
      Checksums resolved{reinterpret_cast<uint32_t*>(dst.get()), src.get(), c.bytes};
      for (size_t block = 0; block < c.blocks(); block++) resolved.compute(block);
    });
  }

  double sum_of_squares(const std::byte* data, DType dtype, size_t count) override {
    Backing array = resolve(data, count * size_of(dtype), device_);
    synchronize();
    return goc10d::sum_of_squares(array.get(), dtype, count);
  }

  std::unique_ptr<Event> record() override { return std::make_unique<VirtualEvent>(queue_); }
  void synchronize() override { queue_->run(); }
  void* native() const override { return nullptr; }

 private:
  Device device_;
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

class VirtualDriver final : public Driver {
 public:
  explicit VirtualDriver(int index) : device_{Device::kVirtual, index} {}

  std::string model() const override { return "virtual device"; }
  size_t memory_bytes() const override { return host_bytes(); }

  std::byte* allocate(size_t bytes) override {
    return AddressSpace::instance().allocate(device_, bytes);
  }
  void free(std::byte* data) noexcept override { AddressSpace::instance().free(data); }

  std::shared_ptr<std::byte> allocate_scratch(size_t bytes, bool pinned) override {
    if (!pinned) return {allocate(bytes), [this](std::byte* data) { free(data); }};
    void* memory = std::malloc(bytes + 1);
    if (memory == nullptr) throw exhausted({}, bytes);
    return {static_cast<std::byte*>(memory), std::free};
  }

  bool has_kernels() override { return true; }

  void check(const std::byte* data, size_t bytes) const override { resolve(data, bytes, device_); }

  std::unique_ptr<Stream> new_stream() override { return std::make_unique<VirtualStream>(device_); }

 private:
  Device device_;
};

}  // namespace

std::unique_ptr<Driver> open_virtual(int index) { return std::make_unique<VirtualDriver>(index); }

}  // namespace goc10d::device
