#include "core/tensor.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "core/copy_engine.h"
#include "core/rows.h"
#include "core/stream_events.h"
#include "kernels/copy.h"

namespace goc10d {
namespace {

// A constant size turns each memcpy into one move.
template <size_t kSize>
void copy_each(std::byte* dst, size_t dst_step, const std::byte* src, size_t src_step, size_t n) {
#pragma GCC unroll 8
  for (size_t i = 0; i < n; i++) std::memcpy(dst + i * dst_step, src + i * src_step, kSize);
}

// Up to this, a call of memcpy takes longer than the copy.
constexpr size_t kShortRunBytes = 256;
constexpr size_t kVectorBytes = 16;

// A run's last vector may overlap the one before.
void copy_in_vectors(std::byte* dst, size_t dst_step, const std::byte* src, size_t src_step,
                     size_t n, size_t bytes) {
  size_t last = bytes - kVectorBytes;
  for (; n > 0; n--, dst += dst_step, src += src_step) {
#pragma GCC unroll 4
    for (size_t at = 0; at < last; at += kVectorBytes)
      std::memcpy(dst + at, src + at, kVectorBytes);
    std::memcpy(dst + last, src + last, kVectorBytes);
  }
}

// Copies n runs of `bytes`, which lie a step apart on each side.
void copy_runs(std::byte* dst, size_t dst_step, const std::byte* src, size_t src_step, size_t n,
               size_t bytes) {
  if (dst_step == bytes && src_step == bytes) return copy_bytes(dst, src, n * bytes);
  switch (bytes) {
    case 1:
      return copy_each<1>(dst, dst_step, src, src_step, n);
    case 2:
      return copy_each<2>(dst, dst_step, src, src_step, n);
    case 4:
      return copy_each<4>(dst, dst_step, src, src_step, n);
    case 8:
      return copy_each<8>(dst, dst_step, src, src_step, n);
    case 16:
      return copy_each<16>(dst, dst_step, src, src_step, n);
    default:
      if (bytes > kVectorBytes && bytes <= kShortRunBytes)
        return copy_in_vectors(dst, dst_step, src, src_step, n, bytes);
      for (size_t i = 0; i < n; i++) copy_bytes(dst + i * dst_step, src + i * src_step, bytes);
  }
}

// Copies between flat memory and a slice whose every element stands for a run of `bytes`.
void copy_rows(const Slice& slice, std::byte* flat, size_t bytes, bool packing) {
  for_each_row(slice, [&](std::byte* row, size_t step, size_t done, size_t n) {
    packing ? copy_runs(flat + done * bytes, bytes, row, step, n, bytes)
            : copy_runs(row, step, flat + done * bytes, bytes, n, bytes);
  });
}

// Whole contiguous rows count as the elements of a tensor with one dimension less, because walking
// from row to row costs more than copying a short one.
void copy_on_host(const Slice& slice, std::byte* flat, bool packing) {
  const Tensor& tensor = *slice.tensor;
  size_t size = size_of(tensor.dtype);
  int last = tensor.dims - 1;
  if (slice.count == 0 || last == 0 || tensor.strides[last] != 1)
    return copy_rows(slice, flat, size, packing);

  size_t length = tensor.shape[last];
  size_t head = std::min(slice.count, (length - slice.first % length) % length);
  size_t rows = (slice.count - head) / length;
  size_t tail = head + rows * length;  // where it starts
  Tensor of_rows = tensor;
  of_rows.dims = last;
  of_rows.count /= length;
  copy_rows({&tensor, slice.first, head}, flat, size, packing);
  copy_rows({&of_rows, (slice.first + head) / length, rows}, flat + head * size, length * size,
            packing);
  copy_rows({&tensor, slice.first + tail, slice.count - tail}, flat + tail * size, size, packing);
}

void copy_with_host(const Slice& slice, std::byte* flat, bool packing) {
  Tensor host{flat, slice.count, slice.tensor->dtype, {}};
  Slice all{&host, 0, slice.count};
  CopyEngine().copy_staged(packing ? all : slice, packing ? slice : all);
}

// The null ones are passed over.
void wait_for_streams(std::initializer_list<const Tensor*> tensors) {
  StreamEvents queued;
  for (const Tensor* tensor : tensors) {
    if (tensor != nullptr) queued.record(*tensor);
  }
  queued.synchronize();
}

void prepare_kernel(const Tensor& first, std::initializer_list<const Tensor*> all) {
  for (const Tensor* tensor : all) {
    if (tensor == nullptr) continue;
    require(tensor->count == first.count, "the tensors differ in length");
    require(tensor->device == first.device && has_kernels(*tensor),
            "the tensors must be on one device that has kernels, and contiguous on the host");
  }
  wait_for_streams(all);
}

// A tensor's elements as one array that a kernel can take: its own memory if that is one, and else
// scratch memory on its device. The tensor may be null.
class Array {
 public:
  explicit Array(const Tensor* tensor, size_t alignment = 1) : tensor_(tensor) {
    if (tensor == nullptr) return;
    staged_ = !tensor->device.host() && tensor->count > 0 &&
              (!tensor->direct() || reinterpret_cast<uintptr_t>(tensor->data) % alignment != 0);
    data_ = staged_ ? scratch_.reserve(tensor->bytes(), tensor->device) : tensor->data;
  }

  std::byte* data() const { return data_; }
  std::byte* load() const {
    if (staged_) {
      CopyEngine engine;
      engine.pack({data_, tensor_->device}, {tensor_, 0, tensor_->count});
      engine.finish();
    }
    return data_;
  }
  void store() const {
    if (!staged_) return;
    CopyEngine engine;
    engine.unpack({tensor_, 0, tensor_->count}, {data_, tensor_->device});
    engine.finish();
  }

 private:
  const Tensor* tensor_;
  bool staged_ = false;
  Buffer scratch_;
  std::byte* data_ = nullptr;
};

bool is_float(DType dtype) { return dtype >= DType::kFloat16 && dtype <= DType::kFloat64; }

}  // namespace

void Slice::pack_view(std::byte* flat) const {
  (tensor->device.host() ? copy_on_host : copy_with_host)(*this, flat, true);
}

void Slice::unpack_view(const std::byte* flat) const {
  (tensor->device.host() ? copy_on_host : copy_with_host)(*this, const_cast<std::byte*>(flat),
                                                          false);
}

void copy(const Tensor& dst, const Tensor& src) {
  wait_for_streams({&dst, &src});
  CopyEngine().copy_staged({&dst, 0, dst.count}, {&src, 0, src.count});
}

void zero(const Tensor& tensor) {
  require(!tensor.device.host(), "the tensor must be on a device");
  if (tensor.count == 0) return;
  wait_for_streams({&tensor});
  Array array(&tensor);
  CopyEngine engine;
  engine.zero({array.data(), tensor.device}, tensor.bytes());
  engine.finish();
  array.store();
}

bool has_kernels(const Tensor& tensor) {
  return tensor.device.host() ? tensor.contiguous() : device::open(tensor.device).has_kernels();
}

void convert(const Tensor& dst, const Tensor& src) {
  require(is_float(dst.dtype) && is_float(src.dtype),
          "dst and src differ in dtype, and cannot be converted");
  prepare_kernel(dst, {&dst, &src});
  Array to(&dst), from(&src);
  CopyEngine().convert(dst.device, {to.data(), dst.dtype, from.load(), src.dtype, dst.count});
  to.store();
}

void update(Update update, const Tensor& value, const Tensor& grad, const Tensor* master,
            const Tensor* first, const Tensor* second) {
  require(second == nullptr || first != nullptr, "second needs first");
  require(grad.dtype == value.dtype, "the value and the gradient differ in dtype");
  for (const Tensor* state : {master, first, second}) {
    require(state == nullptr || state->dtype == state_dtype(value.dtype),
            "the state must be float32 for a 16-bit value, and else of the value's dtype");
  }
  prepare_kernel(value, {&value, &grad, master, first, second});
  update.dtype = value.dtype;
  update.count = value.count;
  Array values(&value), grads(&grad), masters(master), firsts(first), seconds(second);
  update.value = values.load();
  update.grad = grads.load();
  update.master = masters.load();
  update.first = firsts.load();
  update.second = seconds.load();
  CopyEngine().update(value.device, update);
  for (const Array* changed : {&values, &masters, &firsts, &seconds}) changed->store();
}

double sum_of_squares(const Tensor& tensor) {
  prepare_kernel(tensor, {&tensor});
  Array array(&tensor, size_of(tensor.dtype));
  return CopyEngine().sum_of_squares(tensor.device, array.load(), tensor.dtype, tensor.count);
}

void checksums(uint32_t* dst, size_t dst_len, const Tensor& tensor) {
  require(!tensor.device.host(), "the tensor must be on a device");
  Checksums job{nullptr, nullptr, tensor.bytes()};
  require(dst_len == job.blocks() && (dst != nullptr || dst_len == 0),
          "there must be room for one checksum for each block");
  prepare_kernel(tensor, {&tensor});
  Array array(&tensor);
  Buffer scratch;
  std::byte* sums = scratch.reserve(dst_len * sizeof *dst, tensor.device);
  job.dst = reinterpret_cast<uint32_t*>(sums);
  job.src = array.load();
  CopyEngine engine;
  engine.checksums(tensor.device, job);
  engine.copy({reinterpret_cast<std::byte*>(dst), {}}, {sums, tensor.device},
              dst_len * sizeof *dst);
  engine.finish();
}

}  // namespace goc10d
