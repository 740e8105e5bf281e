//go:build gloo && linux && !goc10d_posix

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/reduce.h>
#include <gloo/scatter.h>

#include <array>
#include <cstring>

#include "core/text.h"
#include "gloo/pytorch.h"
#include "kernels/reduce.h"
#include "remote/exchanger.h"

namespace goc10d::gloo::pytorch {
namespace {

// PyTorch passes complex numbers as pairs of reals.
DType as_real(DType dtype) {
  if (dtype == DType::kComplex64) return DType::kFloat32;
  return dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

bool offers(DType dtype, ReduceOp op) {
  if (op == ReduceOp::kPreMulSum) return false;
  if (op == ReduceOp::kAvg) {
    return kTalksToPyTorch2 &&
           (as_real(dtype) == DType::kFloat32 || as_real(dtype) == DType::kFloat64);
  }
  switch (dtype) {
    case DType::kInt16:
    case DType::kUint16:
    case DType::kUint32:
    case DType::kUint64:
      return false;
    case DType::kBool:
    case DType::kBFloat16:
      return kTalksToPyTorch2;
    default:
      return as_real(dtype) == dtype || op == ReduceOp::kSum;
  }
}

// Gloo cuts a reduction into segments by the size of its elements, and needs no more of their type.
template <size_t kSize, class Options>
void set_output(Options& options, Span span) {
  using Element = std::array<std::byte, kSize>;
  options.setOutput(reinterpret_cast<Element*>(span.data), span.bytes / kSize);
}

class Collective {
 public:
  Collective(const Context& context, const Step& step, uint32_t tag)
      : context_(context), step_(step), tag_(tag), whole_(step.longest * context->size) {}

  void barrier() {
    auto options = make<::gloo::BarrierOptions>();
    ::gloo::barrier(*options);
  }

  void broadcast() {
    auto options = make<::gloo::BroadcastOptions>();
    options->setRoot(step_.root);
    options->setOutput(step_.dst[0].data, step_.longest);
    ::gloo::broadcast(*options);
  }

  void all_reduce(Span span) {
    ::gloo::allreduce(*make_reduction<::gloo::AllreduceOptions>(span));
    finish_reduction(span);
  }

  // Off the root, Gloo leaves partial results in the buffer.
  void reduce() {
    bool root = step_.takes(context_->rank);
    Span span = root ? step_.dst[0] : copy_of(step_.src[0].data, step_.longest);
    auto options = make_reduction<::gloo::ReduceOptions>(span);
    options->setRoot(step_.root);
    ::gloo::reduce(*options);
    if (root) finish_reduction(span);
  }

  // PyTorch's reduce_scatter_tensor reduces all the parts on every rank.
  void reduce_scatter() {
    Span all = copy_of(step_.src[0].data, whole_);
    all_reduce(all);
    std::copy_n(all.data + step_.longest * context_->rank, step_.longest, step_.dst[0].data);
  }

  void all_gather() {
    auto options = make<::gloo::AllgatherOptions>();
    bool in_place = step_.src[0].data == step_.dst[context_->rank].data;
    if (!in_place) options->setInput(step_.src[0].data, step_.longest);
    options->setOutput(step_.dst[0].data, whole_);
    ::gloo::allgather(*options);
  }

  void gather() {
    auto options = make<::gloo::GatherOptions>();
    options->setRoot(step_.root);
    options->setInput(step_.src[0].data, step_.longest);
    if (step_.takes(context_->rank)) options->setOutput(step_.dst[0].data, whole_);
    ::gloo::gather(*options);
  }

  void scatter() {
    auto options = make<::gloo::ScatterOptions>();
    options->setRoot(step_.root);
    if (step_.gives(context_->rank)) {
      std::vector<std::byte*> parts(context_->size);
      for (int peer = 0; peer < context_->size; peer++) parts[peer] = step_.src[peer].data;
      options->setInputs(parts, step_.longest);
    }
    options->setOutput(step_.dst[0].data, step_.longest);
    ::gloo::scatter(*options);
  }

  void all_to_all() {
    auto options = make<::gloo::AlltoallOptions>();
    options->setInput(step_.src[0].data, whole_);
    options->setOutput(step_.dst[0].data, whole_);
    ::gloo::alltoall(*options);
  }

 private:
  template <class Options>
  std::unique_ptr<Options> make() const {
    auto options = std::make_unique<Options>(context_);
    options->setTag(tag_);
    return options;
  }

  template <class Options>
  std::unique_ptr<Options> make_reduction(Span span) const {
    auto options = make<Options>();
    DType dtype = as_real(step_.dtype);
    size_t size = size_of(dtype);
    if (size == 1) set_output<1>(*options, span);
    if (size == 2) set_output<2>(*options, span);
    if (size == 4) set_output<4>(*options, span);
    if (size == 8) set_output<8>(*options, span);
    ReduceOp op = step_.op == ReduceOp::kAvg ? ReduceOp::kSum : step_.op;
    options->setReduceFunction([dtype, op](void* out, const void* a, const void* b, size_t count) {
      std::array srcs{static_cast<const std::byte*>(a), static_cast<const std::byte*>(b)};
      auto* dst = static_cast<std::byte*>(out);
      goc10d::reduce({dtype, op, count, srcs.data(), srcs.size(), &dst, 1, nullptr});
    });
    return options;
  }

  void finish_reduction(Span span) const {
    if (step_.op == ReduceOp::kAvg) remote::divide(span, as_real(step_.dtype), context_->size);
    if (step_.dtype != DType::kBool) return;
    // PyTorch's sum leaves counts in its share of the bytes.
    for (size_t i = 0; i < span.bytes; i++) span.data[i] = std::min(span.data[i], std::byte{1});
  }

  Span copy_of(const std::byte* data, size_t bytes) {
    scratch_.assign(data, data + bytes);
    return {scratch_.data(), bytes};
  }

  const Context& context_;
  const Step& step_;
  uint32_t tag_;
  size_t whole_;  // bytes in the parts of all ranks
  std::vector<std::byte> scratch_;
};

}  // namespace

void validate(const Step& step) {
  if (step.kind == Kind::kBarrier) return;
  require(step.signature.form == Form::kFlat,
          "a PyTorch group takes no lists of tensors: use the call that takes one on each side");
  require(step.kind != Kind::kReduceScatter || kTalksToPyTorch2,
          "PyTorch 1.13 has no reduce-scatter on Gloo: use AllReduce");
  if (reduces(step.kind) && !offers(step.operands.dst[0].dtype, step.op)) {
    throw Error(Code::kInvalid, text("this PyTorch group does not offer ", name_of(step.op), " on ",
                                     name_of(step.operands.dst[0].dtype)));
  }
}

void perform(const Context& context, const Step& step, uint32_t tag) {
  Collective collective(context, step, tag);
  switch (step.kind) {
    case Kind::kBarrier:
      return collective.barrier();
    case Kind::kBroadcast:
      return collective.broadcast();
    case Kind::kAllReduce:
      return collective.all_reduce(step.dst[0]);
    case Kind::kReduce:
      return collective.reduce();
    case Kind::kAllGather:
      return collective.all_gather();
    case Kind::kGather:
      return collective.gather();
    case Kind::kScatter:
      return collective.scatter();
    case Kind::kReduceScatter:
      return collective.reduce_scatter();
    case Kind::kAllToAll:
      return collective.all_to_all();
  }
}

}  // namespace goc10d::gloo::pytorch
