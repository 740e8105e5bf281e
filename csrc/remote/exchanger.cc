#include "remote/exchanger.h"

#include <algorithm>
#include <cstring>

#include "kernels/copy.h"
#include "kernels/reduce.h"

namespace goc10d::remote {
namespace {

// About what a link carries in the time of one more round.
constexpr size_t kBytesPerRound = 128 << 10;

Span room(std::vector<std::byte>& scratch, size_t bytes) {
  if (scratch.size() < bytes) scratch = std::vector<std::byte>(bytes);
  return {scratch.data(), bytes};
}

template <class Real>
void divide_as(Span sum, int count) {
  auto* values = reinterpret_cast<Real*>(sum.data);
  for (size_t i = 0; i < sum.bytes / sizeof(Real); i++) values[i] /= static_cast<Real>(count);
}

}  // namespace

void divide(Span sum, DType dtype, int count) {
  bool single = dtype == DType::kFloat32 || dtype == DType::kComplex64;
  single ? divide_as<float>(sum, count) : divide_as<double>(sum, count);
}

// Sends give(member) to each other member and receives take(member) from it, unless empty.
template <class Give, class Take>
void Exchanger::round(Give give, Take take) {
  sends_.clear();
  receives_.clear();
  // Each starts with its own neighbour, so that not all send to one member at once.
  for (int distance = 1; distance < size_; distance++) {
    int to = (self_ + distance) % size_;
    int from = (self_ + size_ - distance) % size_;
    if (Span span = give(to); span.bytes != 0) sends_.push_back({(*members_)[to], span});
    if (Span span = take(from); span.bytes != 0) receives_.push_back({(*members_)[from], span});
  }
  transport_.exchange(sends_, receives_, *abort_check_);
}

// Sends give(member) to each other member, and reduces what all give to this one into dst.
template <class Give>
void Exchanger::reduce_round(const Step& step, Give give, Span dst) {
  Span incoming = room(incoming_, (size_ - 1) * dst.bytes);
  auto from = [&](int member) {
    return incoming.cut((member - (member > self_ ? 1 : 0)) * dst.bytes, dst.bytes);
  };
  round(give, from);
  if (dst.bytes == 0) return;
  srcs_.resize(size_);
  for (int member = 0; member < size_; member++) {
    srcs_[member] = member == self_ ? give(self_).data : from(member).data;
  }
  reduce({step.dtype, step.op, dst.bytes / size_of(step.dtype), srcs_.data(), srcs_.size(),
          &dst.data, 1, factors_.data()});
}

void Exchanger::run(const Members& members, const Step& step, const AbortCheck& abort_check) {
  members_ = &members;
  abort_check_ = &abort_check;
  size_ = static_cast<int>(members.size());
  self_ = static_cast<int>(std::find(members.begin(), members.end(), rank_) - members.begin());
  if (step.op == ReduceOp::kPreMulSum) share_factors(step);

  bool is_long = step.longest * (size_ - 1) > kBytesPerRound;
  if (in_place(step.kind) && is_long && (size_ > 2 || step.kind == Kind::kAllReduce)) {
    return run_in_shards(step);
  }
  if (!reduces(step.kind)) return move(step);
  reduce_round(
      step, [&](int member) { return step.takes(member) ? step.src[member] : Span(); },
      step.takes(self_) ? step.dst[self_] : Span());
}

void Exchanger::share_factors(const Step& step) {
  factors_.assign(size_, step.factor);
  auto factor = [&](int member) {
    return Span{reinterpret_cast<std::byte*>(&factors_[member]), sizeof(double)};
  };
  round([&](int) { return factor(self_); }, factor);
}

void Exchanger::move(const Step& step) {
  bool gives = step.gives(self_);
  bool takes = step.takes(self_);
  round([&](int member) { return gives && step.takes(member) ? step.src[member] : Span(); },
        [&](int member) { return takes && step.gives(member) ? step.dst[member] : Span(); });
  if (!gives || !takes) return;
  Span dst = step.dst[self_];
  Span src = step.src[self_];
  if (dst.data != src.data) copy_bytes(dst.data, src.data, dst.bytes);
}

// Each member first gets its shard, reduced or from the root, and then passes it on.
void Exchanger::run_in_shards(const Step& step) {
  Span whole = step.dst[self_];
  size_t bytes = shard_bytes(whole.bytes, size_);
  auto shard = [&](int member) { return whole.cut(member * bytes, bytes); };
  bool broadcast = step.kind == Kind::kBroadcast;
  auto wants = [&](int member) { return broadcast ? member != step.root : step.takes(member); };

  Span ours = step.takes(self_) ? shard(self_) : room(shard_, shard(self_).bytes);
  if (broadcast) {
    round([&](int member) { return self_ == step.root ? shard(member) : Span(); },
          [&](int member) { return member == step.root ? ours : Span(); });
  } else {
    reduce_round(step, shard, ours);
  }
  round([&](int member) { return wants(member) ? ours : Span(); },
        [&](int member) { return wants(self_) ? shard(member) : Span(); });
}

}  // namespace goc10d::remote
