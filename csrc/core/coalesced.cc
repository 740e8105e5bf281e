#include "core/coalesced.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/buckets.h"
#include "core/group.h"
#include "core/stream_events.h"

namespace goc10d {
namespace {

// Below this, copying a buffer takes less time than waking a thread to do it.
constexpr size_t kOverlapBytes = 256 << 10;

// The slices that travel together in one step.
struct FusedBuffer {
  const Slice* slices = nullptr;
  size_t slice_count = 0;
  size_t bytes = 0;
  size_t buffered_bytes = 0;  // 0 if the backend works on the tensor itself
  Span span;                  // what the backend works on

  const Tensor& first() const { return *slices->tensor; }
};

// Cuts the buckets into fused buffers of at most `limit` bytes. A tensor of `alone_bytes` or more
// shares none with others, and follows the smaller ones of its bucket.
class Plan {
 public:
  Plan(Tensors tensors, const std::vector<Bucket>& buckets, size_t limit, size_t alone_bytes)
      : limit_(limit) {
    slices_.reserve(tensors.size);
    auto alone = [&](size_t index) { return tensors[index].bytes() >= alone_bytes; };
    for (const Bucket& bucket : buckets) {
      room_ = 0;
      for (size_t index : bucket) {
        if (!alone(index)) add(tensors[index]);
      }
      for (size_t index : bucket) {
        room_ = 0;
        if (alone(index)) add(tensors[index]);
      }
    }
    const Slice* next = slices_.data();  // only now has it stopped moving
    for (FusedBuffer& fused : buffers_)
      fused.slices = std::exchange(next, next + fused.slice_count);
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  std::vector<FusedBuffer>& buffers() { return buffers_; }

 private:
  void add(const Tensor& tensor) {
    for (size_t first = 0; first < tensor.count;) {
      if (room_ == 0) {
        buffers_.emplace_back();
        room_ = std::max<size_t>(limit_ / size_of(tensor.dtype), 1);
      }
      size_t count = std::min(room_, tensor.count - first);
      slices_.emplace_back() = {&tensor, first, count};  // push_back would stall on its copy
      buffers_.back().slice_count++;
      buffers_.back().bytes += count * size_of(tensor.dtype);
      first += count;
      room_ -= count;
    }
  }

  size_t limit_;
  size_t room_ = 0;            // for elements in the last buffer
  std::vector<Slice> slices_;  // of all buffers, since an allocation costs more than a small copy
  std::vector<FusedBuffer> buffers_;
};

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

// Fused buffers alternate between the chunker's two buffers.
void place_buffers(std::vector<FusedBuffer>& buffers, const ProcessGroup& backend,
                   Chunker& chunker) {
  for (FusedBuffer& fused : buffers) {
    bool direct = fused.slice_count == 1 && in_reach(backend, fused.first());
    fused.buffered_bytes = direct ? 0 : fused.bytes;
    fused.span = {fused.slices[0].data(), fused.bytes, workplace(backend, fused.first())};
  }
  // A buffer may move as it grows, so only the second pass has the final addresses.
  for (int pass = 0; pass < 2; pass++) {
    for (size_t i = 0; i < buffers.size(); i++) {
      FusedBuffer& fused = buffers[i];
      if (fused.buffered_bytes == 0) continue;
      fused.span.data =
          chunker.buffer(i % 2).reserve(fused.bytes, fused.span.device, fused.first().device);
    }
  }
}

// Fills or empties a fused buffer's scratch memory, if it has one.
void copy_fused(const FusedBuffer& fused, bool filling) {
  if (fused.buffered_bytes == 0) return;
  CopyEngine engine;
  bool on_host = fused.first().device.host();  // where the engine costs more than a small copy
  std::byte* flat = fused.span.data;
  for (size_t i = 0; i < fused.slice_count; i++) {
    const Slice& slice = fused.slices[i];
    if (on_host) {
      filling ? slice.pack(flat) : slice.unpack(flat);
    } else {
      device::Place place{flat, fused.span.device};
      filling ? engine.pack(place, slice) : engine.unpack(slice, place);
    }
    flat += slice.bytes();
  }
  engine.finish();
}

void check_replicas(Tensors tensors, size_t replicas) {
  require(tensors.size % replicas == 0, "the replicas need equal numbers of tensors");
  for (size_t i = 0; i < tensors.size; i++) {
    const Tensor& first = tensors[i % (tensors.size / replicas)];
    require(tensors[i].dtype == first.dtype && tensors[i].count == first.count,
            "a replica's tensor differs from the first replica's in dtype or length");
    check(tensors[i]);
  }
}

// Copies the first replica's tensors to the others, all devices at once.
void replicate(Tensors tensors, size_t replicas, const WaitContext& ctx) {
  if (replicas == 1) return;
  StreamEvents queued;
  for (const Tensor& tensor : tensors) queued.record(tensor);
  queued.wait(ctx);
  CopyEngine engine;
  size_t each = tensors.size / replicas;
  for (size_t i = each; i < tensors.size; i++) {
    Slice dst{&tensors[i], 0, tensors[i].count};
    Slice src{&tensors[i % each], 0, dst.count};
    src.direct() ? engine.unpack(dst, {src.data(), src.tensor->device})
                 : engine.copy_staged(dst, src);
  }
  engine.finish();
}

}  // namespace

void run_coalesced(Chunker& chunker, Step& step, const WaitContext& ctx) {
  Tensors tensors = step.operands.dst;
  size_t buffer_bytes = step.operands.buffer_bytes;
  std::vector<Bucket> buckets = assign_buckets(tensors, {buffer_bytes});
  step.signature.count = tensors.size;
  step.signature.digest = digest(tensors, buckets, buffer_bytes);
  ProcessGroup& backend = chunker.choose(step, ctx);
  Plan plan(tensors, buckets, std::min(buffer_bytes, backend.step_bytes()), backend.alone_bytes());
  std::vector<FusedBuffer>& buffers = plan.buffers();
  if (buffers.empty()) {
    step.kind = Kind::kBarrier;  // the ranks still compare their calls
    return backend.run(step, ctx);
  }
  place_buffers(buffers, backend, chunker);

  bool reads = step.gives(chunker.rank());
  bool writes = step.kind != Kind::kBroadcast || chunker.rank() != step.root;
  CancelPoller poller(ctx);
  if (reads) copy_fused(buffers.front(), true);
  for (size_t i = 0; i < buffers.size(); i++) {
    const FusedBuffer* last = writes && i > 0 ? &buffers[i - 1] : nullptr;
    const FusedBuffer* next = reads && i + 1 < buffers.size() ? &buffers[i + 1] : nullptr;
    auto copy_others = [=] {
      if (last) copy_fused(*last, false);
      if (next) copy_fused(*next, true);
    };
    const FusedBuffer& fused = buffers[i];
    step.dtype = fused.first().dtype;
    step.longest = fused.bytes;
    step.device = fused.span.device;
    step.dst = step.src = Parts(fused.span, 0);
    poller.add(fused.bytes);
    if ((last ? last->buffered_bytes : 0) + (next ? next->buffered_bytes : 0) >= kOverlapBytes) {
      chunker.copy_thread().overlap(copy_others, [&] { backend.run(step, ctx); });
    } else {
      copy_others();
      backend.run(step, ctx);
    }
  }
  if (writes) copy_fused(buffers.back(), false);
}

void sync_params(Group& group, const Replicas& replicas, size_t buffer_bytes, Interrupt interrupt) {
  require(replicas.count > 0, "at least one replica is needed");
  check_replicas(replicas.params, replicas.count);
  check_replicas(replicas.buffers, replicas.count);
  WaitContext ctx = group.wait_context(interrupt);
  ctx.throw_if_aborted();
  // This comes first because the backend may yet refuse it, and a refused call changes nothing.
  if (replicas.buffers.size > 0) {
    Operands& first = group.describe(Kind::kBroadcast, Form::kCoalesced);
    first.dst = {replicas.buffers.data, replicas.buffers.size / replicas.count};
    first.buffer_bytes = buffer_bytes;
    group.run(interrupt);
  }
  try {
    replicate(replicas.params, replicas.count, ctx);
    replicate(replicas.buffers, replicas.count, ctx);
  } catch (...) {
    group.abort(current_error());
    throw;
  }
}

}  // namespace goc10d
