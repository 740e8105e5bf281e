#include "core/coalesced.h"

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include "core/buckets.h"
#include "core/stepper.h"

namespace goc10d {
namespace {

// Below this, copying a buffer takes less time than starting a thread to do it.
constexpr size_t kHelperBytes = 256 << 10;

// What one buffer carries.
struct Load {
  std::vector<Slice> slices;
  size_t bytes = 0;

  bool direct() const { return slices.size() == 1 && slices[0].direct(); }
  size_t buffered_bytes() const { return direct() ? 0 : bytes; }
};

std::vector<Load> plan_loads(Tensors tensors, const std::vector<Bucket>& buckets, size_t limit) {
  std::vector<Load> loads;
  for (const Bucket& bucket : buckets) {
    size_t room = 0;  // elements that the last load still takes
    for (size_t index : bucket) {
      const Tensor& tensor = tensors[index];
      for (size_t first = 0; first < tensor.count;) {
        if (room == 0) {
          loads.emplace_back();
          room = std::max<size_t>(limit / size_of(tensor.dtype), 1);
        }
        Slice slice{&tensor, first, std::min(room, tensor.count - first)};
        loads.back().slices.push_back(slice);
        loads.back().bytes += slice.bytes();
        first += slice.count;
        room -= slice.count;
      }
    }
  }
  return loads;
}

// FNV-1a over everything that decides which element lands where.
uint32_t digest(Tensors tensors, const std::vector<Bucket>& buckets, size_t limit) {
  uint64_t hash = 0xcbf29ce484222325;
  auto mix = [&](uint64_t value) { hash = (hash ^ value) * 0x100000001b3; };
  mix(limit);
  for (const Bucket& bucket : buckets) {
    mix(bucket.size());
    for (size_t index : bucket) {
      mix(index);
      mix(tensors[index].count);
      mix(static_cast<uint64_t>(tensors[index].dtype));
    }
  }
  return static_cast<uint32_t>(hash ^ (hash >> 32));
}

// Calls copy(slice, its place in the buffer) for each slice of a load that is not direct.
template <class Copy>
void for_each_buffered(const Load& load, std::byte* buffer, Copy copy) {
  if (load.direct()) return;
  for (const Slice& slice : load.slices) {
    copy(slice, buffer);
    buffer += slice.bytes();
  }
}

// Joins its thread on every way out, so that a failed call has let go of the tensors.
class Helper {
 public:
  template <class Job>
  Helper(Job job, bool worth_a_thread) {
    if (worth_a_thread) {
      thread_ = std::thread(job);
    } else {
      job();
    }
  }
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() {
    if (thread_.joinable()) thread_.join();
  }

 private:
  std::thread thread_;
};

}  // namespace

void run_coalesced(ProcessGroup& backend, int rank, const Call& call, Step& step,
                   const Watch& watch) {
  size_t limit = std::min(call.buffer_bytes, backend.step_bytes());
  std::vector<Bucket> buckets = assign_buckets(call.dst, {call.buffer_bytes});
  std::vector<Load> loads = plan_loads(call.dst, buckets, limit);
  step.signature.count = call.dst.size;
  step.signature.digest = digest(call.dst, buckets, limit);
  if (loads.empty()) {
    step.kind = Kind::kBarrier;  // the ranks still compare their calls
    return backend.run(step, watch);
  }

  std::array<std::vector<std::byte>, 2> buffers;
  std::array<size_t, 2> buffer_bytes{};
  for (size_t i = 0; i < loads.size(); i++) {
    buffer_bytes[i % 2] = std::max(buffer_bytes[i % 2], loads[i].buffered_bytes());
  }
  for (size_t i = 0; i < 2; i++) buffers[i].resize(buffer_bytes[i]);

  bool reads = step.gives(rank);
  bool writes = step.kind != Kind::kBroadcast || rank != step.root;
  auto fill = [&](size_t i) {
    if (!reads || i >= loads.size()) return;
    for_each_buffered(loads[i], buffers[i % 2].data(),
                      [](const Slice& slice, std::byte* flat) { slice.pack(flat); });
  };
  auto drain = [&](size_t i) {
    if (!writes) return;
    for_each_buffered(loads[i], buffers[i % 2].data(),
                      [](const Slice& slice, std::byte* flat) { slice.unpack(flat); });
  };

  Odometer odometer(watch);
  fill(0);
  for (size_t i = 0; i < loads.size(); i++) {
    size_t to_copy = (writes && i > 0 ? loads[i - 1].buffered_bytes() : 0) +
                     (reads && i + 1 < loads.size() ? loads[i + 1].buffered_bytes() : 0);
    Helper other_buffer(
        [&, i] {
          if (i > 0) drain(i - 1);
          fill(i + 1);
        },
        to_copy >= kHelperBytes);
    const Load& load = loads[i];
    std::byte* data = load.direct() ? load.slices[0].data() : buffers[i % 2].data();
    step.dtype = load.slices[0].tensor->dtype;
    step.longest = load.bytes;
    step.dst = step.src = Parts({data, load.bytes}, 0);
    odometer.add(load.bytes);
    backend.run(step, watch);
  }
  drain(loads.size() - 1);
}

}  // namespace goc10d
