// The streams and events of a GPU.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "device/drivers/cuda_gpu.h"

namespace goc10d::device {
namespace {

// An event can be recorded only on a stream of its own context.
class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cuda::Context context) : context_(context) {
    CudaScope scope(context_);
    succeed(cuda_driver().event_create(&handle_, cuda::kEventDisableTiming), "cuEventCreate");
  }
  ~CudaEvent() override {
    quietly_in(context_, [&](const cuda::Driver& api) { api.event_destroy(handle_); });
  }

  static std::unique_ptr<Event> record(cuda::Context context, cuda::StreamHandle stream) {
    auto event = std::make_unique<CudaEvent>(context);
    CudaScope scope(context);
    succeed(cuda_driver().event_record(event->handle_, stream), "cuEventRecord");
    return event;
  }

  bool done() override {
    CudaScope scope(context_);
    cuda::Result result = cuda_driver().event_query(handle_);
    if (result != cuda::kNotReady) succeed(result, "cuEventQuery");
    return result == cuda::kSuccess;
  }

  void synchronize() override {
    CudaScope scope(context_);
    succeed(cuda_driver().event_synchronize(handle_), "cuEventSynchronize");
  }

 private:
  cuda::Context context_;
  cuda::EventHandle handle_ = nullptr;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(Gpu& gpu) : gpu_(gpu), device_(gpu.device()) {
    CudaScope scope(device_);
    succeed(api_.stream_create(&handle_, cuda::kStreamNonBlocking), "cuStreamCreate");
  }
  ~CudaStream() override {
    quietly_in(device_, [&](const cuda::Driver& api) { api.stream_destroy(handle_); });
  }

  void copy(Place dst, Place src, size_t bytes, size_t rows) override {
    if (bytes == 0) return;
    cuda::Context to = nullptr;
    cuda::Context from = nullptr;
    if (dst.device != src.device && dst.device.type == src.device.type) {
      Gpu& receiver = Gpu::of(dst.device);
      Gpu& sender = Gpu::of(src.device);
      receiver.enable_peer_access(sender);
      sender.enable_peer_access(receiver);
      to = receiver.context_of(dst.data);
      from = sender.context_of(src.data);
    }
    CudaScope scope(device_);
    if (rows > 1 && copy_2d(dst, to, src, from, bytes, rows)) return;
    for (size_t row = 0; row < rows; row++) {
      cuda::Address out = address(dst.data + row * dst.pitch);
      cuda::Address in = address(src.data + row * src.pitch);
      if (to != nullptr) {
        succeed(api_.memcpy_peer_async(out, to, in, from, bytes, handle_), "cuMemcpyPeerAsync");
      } else {
        succeed(api_.memcpy_async(out, in, bytes, handle_), "cuMemcpyAsync");
      }
    }
  }

  void zero(std::byte* data, size_t bytes) override {
    CudaScope scope(device_);
    succeed(api_.memset_d8_async(address(data), 0, bytes, handle_), "cuMemsetD8Async");
  }

  void reduce(const Reduction& reduction) override {
    if (!gpu_.has_kernels()) return reduce_on_host(reduction);
    size_t threads = vectors(reduction.count, reduction.dtype) / kReducedVectors;
    const CudaKernels& kernels = gpu_.kernels();
    launch(size_of(reduction.dtype) == 1 ? kernels.reduce_bytes : kernels.reduce, threads,
           upload(reduction));
  }

  void convert(const Conversion& conversion) override {
    launch(gpu_.kernels().convert, vectors(conversion.count, DType::kFloat16), conversion);
  }

  void update(const Update& update) override {
    launch(gpu_.kernels().update, vectors(update.count, update.dtype), update);
  }

  void checksums(const Checksums& checksums) override {
    launch(gpu_.kernels().checksum, checksums.blocks(), checksums);
  }

  double sum_of_squares(const std::byte* data, DType dtype, size_t count) override {
    BlockSums level{nullptr, data, dtype, count, true};
    // All later levels together are shorter than the first.
    std::shared_ptr<std::byte> scratch =
        gpu_.allocate_scratch(2 * level.dst_count() * sizeof(double), false);
    std::byte* sums = scratch.get();
    for (;;) {
      level.dst = reinterpret_cast<double*>(sums);
      launch(gpu_.kernels().sum, level.dst_count(), level);
      if (level.count <= kSquareBlock) break;
      level = {nullptr, sums, DType::kFloat64, level.dst_count(), false};
      sums += level.count * sizeof(double);
    }
    std::array<double, kSquareSums> top{};
    copy({reinterpret_cast<std::byte*>(top.data()), {}}, {sums, device_}, sizeof top, 1);
    synchronize();
    return std::accumulate(top.begin(), top.end(), 0.0);
  }

  std::unique_ptr<Event> record() override {
    return CudaEvent::record(gpu_.primary_context(), handle_);
  }

  void synchronize() override {
    CudaScope scope(device_);
    succeed(api_.stream_synchronize(handle_), "cuStreamSynchronize");
  }

  void* native() const override { return handle_; }

 private:
  static constexpr size_t kPinnedBytes = 4 << 20;
  static constexpr size_t kUploadBytes = 64 << 10;

  template <class Grid>
  static Grid grid_of(Place dst, Place src, size_t bytes, size_t rows) {
    Grid grid;
    grid.dst.address = address(dst.data);
    grid.dst.pitch = dst.pitch;
    grid.src.address = address(src.data);
    grid.src.pitch = src.pitch;
    grid.width_bytes = bytes;
    grid.height = rows;
    return grid;
  }

  // Returns false for a pitch that the driver refuses, as it may for one that it did not choose.
  // The contexts are set between two GPUs, where only a peer call is sure to reach memory from a
  // pool or from cuMemMap.
  bool copy_2d(Place dst, cuda::Context to, Place src, cuda::Context from, size_t bytes,
               size_t rows) {
    cuda::Result result = cuda::kSuccess;
    if (to != nullptr) {
      auto grid = grid_of<cuda::Copy3DPeer>(dst, src, bytes, rows);
      grid.dst.context = to;
      grid.src.context = from;
      result = api_.memcpy_3d_peer_async(&grid, handle_);
    } else {
      auto grid = grid_of<cuda::Copy2D>(dst, src, bytes, rows);
      result = api_.memcpy_2d_async(&grid, handle_);
    }
    if (result != cuda::kInvalidValue)
      succeed(result, to != nullptr ? "cuMemcpy3DPeerAsync" : "cuMemcpy2DAsync");
    return result == cuda::kSuccess;
  }

  static size_t vectors(size_t count, DType dtype) {
    constexpr size_t kVectorBytes = 16;
    return count * size_of(dtype) / kVectorBytes;
  }

  // Starts about that many threads, up to a number that keeps any GPU busy. Every kernel covers its
  // arrays with any number.
  template <class Parameter>
  void launch(cuda::Kernel kernel, size_t threads, Parameter parameter) {
    constexpr unsigned kBlockThreads = 256;
    constexpr size_t kMostBlocks = 4096;
    auto blocks = static_cast<unsigned>(std::min(threads / kBlockThreads + 1, kMostBlocks));
    void* parameters = &parameter;
    CudaScope scope(device_);
    succeed(api_.launch_kernel(kernel, blocks, 1, 1, kBlockThreads, 1, 1, 0, handle_, &parameters,
                               nullptr),
            "cuLaunchKernel");
  }

  // Copies a reduction and its lists to the GPU, since they are too long to be parameters.
  const std::byte* upload(Reduction reduction) {
    if (uploaded_ == nullptr) {
      to_upload_ = gpu_.allocate_scratch(kUploadBytes, true);
      uploaded_ = gpu_.allocate_scratch(kUploadBytes, false);
    }
    synchronize();  // the last upload may be under way
    size_t bytes = sizeof reduction;
    auto append = [&](auto*& list, size_t length) {
      require(length <= (kUploadBytes - bytes) / sizeof *list, "a reduction has too many operands");
      std::memcpy(to_upload_.get() + bytes, list, length * sizeof *list);
      list = reinterpret_cast<decltype(+list)>(uploaded_.get() + bytes);
      bytes += length * sizeof *list;
    };
    append(reduction.srcs, reduction.src_len);
    append(reduction.dsts, reduction.dst_len);
    if (reduction.op == ReduceOp::kPreMulSum) append(reduction.factors, reduction.src_len);
    std::memcpy(to_upload_.get(), &reduction, sizeof reduction);
    copy({uploaded_.get(), device_}, {to_upload_.get(), {}}, bytes, 1);
    return uploaded_.get();
  }

  void reduce_on_host(const Reduction& reduction) {
    if (operands_ == nullptr) operands_ = gpu_.allocate_scratch(kPinnedBytes, true);
    size_t size = size_of(reduction.dtype);
    size_t chunk = kPinnedBytes / reduction.src_len / size;
    require(chunk > 0, "a reduction has too many operands");
    std::vector<std::byte*> operands(reduction.src_len);
    Reduction on_host = reduction;
    on_host.srcs = on_host.dsts = operands.data();
    on_host.dst_len = 1;
    for (size_t at = 0; at < reduction.count; at += chunk) {
      on_host.count = std::min(chunk, reduction.count - at);
      size_t bytes = on_host.count * size;
      for (size_t i = 0; i < reduction.src_len; i++) {
        operands[i] = operands_.get() + i * bytes;
        auto* src = const_cast<std::byte*>(reduction.srcs[i]);
        copy({operands[i], {}}, {src + at * size, device_}, bytes, 1);
      }
      synchronize();
      goc10d::reduce(on_host);
      for (size_t i = 0; i < reduction.dst_len; i++) {
        copy({reduction.dsts[i] + at * size, device_}, {operands[0], {}}, bytes, 1);
      }
    }
  }

  const cuda::Driver& api_ = cuda_driver();
  Gpu& gpu_;
  Device device_;
  cuda::StreamHandle handle_ = nullptr;
  std::shared_ptr<std::byte> operands_;   // pinned, for reduce_on_host
  std::shared_ptr<std::byte> to_upload_;  // pinned
  std::shared_ptr<std::byte> uploaded_;
};

}  // namespace

std::unique_ptr<Stream> Gpu::new_stream() { return std::make_unique<CudaStream>(*this); }

// A stream that has a name tells its context, and a default stream tells the current one.
std::unique_ptr<Event> Gpu::record(void* callers_stream, void* context) {
  auto* stream = static_cast<cuda::StreamHandle>(callers_stream);
  CudaScope scope(context != nullptr ? static_cast<cuda::Context>(context) : primary_context());
  cuda::Context owner = nullptr;
  succeed(api_.stream_get_ctx(stream, &owner), "cuStreamGetCtx");
  return CudaEvent::record(owner, stream);
}

}  // namespace goc10d::device
