#include "core/multi.h"

#include <algorithm>
#include <vector>

namespace goc10d {
namespace {

constexpr size_t kScratchBytes = 32 << 20;

// The same range of elements in each member's part. In scratch memory there is a block for each
// member, or just one for an in-place kind, and after those an operand for each local tensor.
class Window {
 public:
  Window(const Step& step, int rank, int size, Buffer& scratch)
      : call_(step.signature),
        tensors_(step.operands),
        rank_(rank),
        own_(step.kind == Kind::kAllGather ? tensors_.src : tensors_.dst),
        blocks_(in_place(step.kind) ? 1 : size * own_.size),
        most_(std::max<size_t>(kScratchBytes / size_of(dtype()) / (blocks_ + own_.size), 1)),
        data_(scratch.reserve(std::min(most_, length()) * size_of(dtype()) * (blocks_ + own_.size),
                              device())),
        count_(std::min(most_, length())) {
    if (reduces(step.kind)) operands_.reserve(locals());
    if (step.op == ReduceOp::kPreMulSum) factors_.assign(locals(), step.factor);
  }

  size_t locals() const { return own_.size; }
  size_t length() const { return own_[0].count; }
  size_t bytes() const { return blocks_ * count_ * size_of(dtype()); }

  bool advance() {
    first_ += count_;
    count_ = std::min(most_, length() - first_);
    return count_ > 0;
  }

  void load() {
    if (call_.kind == Kind::kAllGather) {
      for (size_t i = 0; i < locals(); i++)
        engine_.pack(block(member(i)), part(tensors_.src[i], 0));
    } else if (reduces(call_.kind)) {
      for (size_t i = 0; i < blocks_; i++)
        fold(i, in_place(call_.kind) ? tensors_.dst : tensors_.src);
    } else if (rank_ == call_.root) {
      engine_.pack(block(0), part(tensors_.dst[tensors_.root_index], 0));
    }
    engine_.finish();
  }

  void exchange(Chunker& chunker, Step& step, const WaitContext& ctx) const {
    Tensor all{data_, blocks_ * count_, dtype(), device()};
    Tensor ours = all;
    if (!in_place(call_.kind)) ours = {block(member(0)).data, locals() * count_, dtype(), device()};
    bool gathers = call_.kind == Kind::kAllGather;
    step.operands = {{gathers ? &all : &ours, 1}, {gathers ? &ours : &all, 1}};
    chunker.run(step, ctx);
  }

  void store() {
    for (size_t i = 0; i < locals(); i++) {
      const Tensor& dst = tensors_.dst[i];
      bool is_root = rank_ == call_.root && i == tensors_.root_index;
      if (call_.kind == Kind::kReduceScatter) {
        engine_.unpack(part(dst, 0), block(member(i)));
      } else if (!rooted(call_.kind) || is_root == to_root(call_.kind)) {
        for (size_t each = 0; each < blocks_; each++) engine_.unpack(part(dst, each), block(each));
      }
    }
    engine_.finish();
  }

 private:
  DType dtype() const { return own_[0].dtype; }
  Device device() const { return own_[0].device; }
  size_t member(size_t local) const { return rank_ * locals() + local; }
  device::Place block(size_t i) const { return {data_ + i * count_ * size_of(dtype()), device()}; }
  Slice part(const Tensor& tensor, size_t i) const {
    return {&tensor, i * length() + first_, count_};
  }

  void fold(size_t i, Tensors tensors) {
    operands_.clear();
    for (const Tensor& tensor : tensors) {
      Slice slice = part(tensor, i);
      bool in_reach = slice.direct() && tensor.device == device();
      device::Place room = block(blocks_ + operands_.size());
      if (!in_reach) engine_.pack(room, slice);
      operands_.push_back(in_reach ? slice.data() : room.data);
    }
    std::byte* result = block(i).data;
    engine_.reduce(device(), {dtype(), call_.op, count_, operands_.data(), operands_.size(),
                              &result, 1, factors_.data()});
  }

  const Signature& call_;
  Operands tensors_;  // a copy, since the step gets those of each window
  int rank_;
  Tensors own_;  // the side whose tensors hold one part each
  size_t blocks_;
  size_t most_;
  std::byte* data_;
  size_t first_ = 0;
  size_t count_;
  std::vector<const std::byte*> operands_;
  std::vector<double> factors_;
  CopyEngine engine_;
};

}  // namespace

void run_multi(Chunker& chunker, Buffer& scratch, Step& step, const WaitContext& ctx) {
  Window window(step, chunker.rank(), chunker.size(), scratch);
  step.signature.count = window.length();
  step.signature.digest = window.locals();
  if (step.op == ReduceOp::kPreMulSum) step.op = ReduceOp::kSum;  // the fold has multiplied
  if (reduces(step.kind)) wait_for_kernels(step.operands.dst[0].device, ctx);
  CancelPoller poller(ctx);
  do {
    poller.add(window.bytes());
    window.load();
    window.exchange(chunker, step, ctx);
    window.store();
  } while (window.advance());
}

}  // namespace goc10d
