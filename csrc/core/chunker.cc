#include "core/chunker.h"

#include <algorithm>

#include "core/text.h"

namespace goc10d {
namespace {

// The finaliser of SplitMix64, which is one-to-one.
uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Two lengths of one part never have the same digest, so a single mismatch always shows in a sum
// of digests. Several cancel with a chance of 2^-64.
uint64_t part_digest(uint64_t from, uint64_t to, uint64_t length) {
  return mix(mix(from << 32 | to) + length);
}

Tensor over(uint64_t* words, size_t count) {
  return {reinterpret_cast<std::byte*>(words), count, DType::kUint64, {}};
}

}  // namespace

Slice Chunker::Side::part(int i) const {
  if (tensors.size == 1) return {&tensors[0], parts == 1 ? 0 : i * part_count, part_count};
  return {&tensors[i], 0, tensors[i].count};
}

Slice Chunker::Side::window(int i, size_t first, size_t most) const {
  Slice whole = part(i);
  first = std::min(first, whole.count);
  return {whole.tensor, whole.first + first, std::min(most, whole.count - first)};
}

void Chunker::run(Step& step, const WaitContext& ctx) {
  // A small call on the host is one step as it stands. A side that this rank ignores may be absent.
  if (step.signature.form == Form::kList) return run_in_general(step, ctx);
  Kind kind = step.kind;
  const Operands& all = step.operands;
  const Tensor& dst = kind != Kind::kGather || rank_ == step.root ? all.dst[0] : all.src[0];
  const Tensor& src = !in_place(kind) && step.gives(rank_) ? all.src[0] : dst;
  const Tensor& part = dst_per_rank(kind) ? src : dst;
  // All ranks must cut a call alike, so this goes by the whole, which only the root may have.
  size_t bytes = part.bytes() * (in_place(kind) || kind == Kind::kAllToAll ? 1 : size_);
  if (bytes > kAlwaysOneStep || !dst.is_plain() || !src.is_plain())
    return run_in_general(step, ctx);

  step.dtype = step.signature.dtype = part.dtype;
  // A step has few elements, and a narrow division is faster.
  size_t count = kind == Kind::kAllToAll ? static_cast<uint32_t>(part.count) / size_ : part.count;
  if (step.signature.form == Form::kFlat) step.signature.count = count;
  step.longest = count * size_of(part.dtype);
  step.dst.assign(dst.data, step.longest, dst_per_rank(kind) ? step.longest : 0);
  step.src.assign(src.data, step.longest, src_per_rank(kind) ? step.longest : 0);
  choose(step, ctx).run(step, ctx);
}

void Chunker::run_in_general(Step& step, const WaitContext& ctx) {
  auto side = [&](Tensors tensors, bool used, bool per_rank) -> Side {
    if (!per_rank) return {tensors, 1, tensors[0].count};
    return used ? Side{tensors, size_, tensors[0].count / size_} : Side{{}, 0, 0};
  };
  Kind kind = step.kind;
  Side dst = side(step.operands.dst, step.takes(rank_), dst_per_rank(kind));
  Side src = in_place(kind) ? dst : side(step.operands.src, step.gives(rank_), src_per_rank(kind));
  const Side& own = dst_per_rank(kind) ? src : dst;

  step.dtype = step.signature.dtype = own.tensors[0].dtype;
  if (step.signature.form == Form::kFlat) step.signature.count = own.part_count;
  choose(step, ctx);
  size_t longest =
      step.signature.form == Form::kList ? agree_on_lengths(dst, src, step, ctx) : own.part_count;
  run_windows(dst, src, longest, step, ctx);
}

uint64_t Chunker::sent_to(int peer, const Side& src, const Step& step) const {
  return step.gives(rank_) && step.takes(peer) ? src.part(peer).count : 0;
}

uint64_t Chunker::expected_from(int peer, const Side& dst, const Step& step) const {
  return step.gives(peer) && step.takes(rank_) ? dst.part(peer).count : 0;
}

// Returns the longest part of any rank. Each rank shares two words: its own longest, and the
// digests of what it sends less those of what it expects. If the lists fit, those sum to zero.
size_t Chunker::agree_on_lengths(const Side& dst, const Side& src, const Step& step,
                                 const WaitContext& ctx) {
  uint64_t longest = 0;
  uint64_t balance = 0;
  for (int peer = 0; peer < size_; peer++) {
    uint64_t sent = sent_to(peer, src, step);
    uint64_t expected = expected_from(peer, dst, step);
    longest = std::max({longest, sent, expected});
    balance += part_digest(rank_, peer, sent) - part_digest(peer, rank_, expected);
  }
  std::array ours{longest, balance};
  const uint64_t* all = exchange_words(Kind::kAllGather, ours.data(), ours.size(), step, ctx);
  balance = 0;
  for (int peer = 0; peer < size_; peer++, all += ours.size()) {
    longest = std::max(longest, all[0]);
    balance += all[1];
  }
  if (balance != 0) throw find_mismatch(dst, src, step, ctx);
  return longest;
}

// Each rank finds the first sender that does not fit its list, and all report the first of those.
Error Chunker::find_mismatch(const Side& dst, const Side& src, const Step& step,
                             const WaitContext& ctx) {
  std::vector<uint64_t> sent(size_);
  for (int peer = 0; peer < size_; peer++) sent[peer] = sent_to(peer, src, step);
  const uint64_t* coming = exchange_words(Kind::kAllToAll, sent.data(), 1, step, ctx);
  int from = 0;
  while (from < size_ && coming[from] == expected_from(from, dst, step)) from++;
  std::array<uint64_t, 3> ours{static_cast<uint64_t>(from)};  // the sender, its length and ours
  if (from < size_) ours = {ours[0], coming[from], expected_from(from, dst, step)};

  const uint64_t* all = exchange_words(Kind::kAllGather, ours.data(), ours.size(), step, ctx);
  auto finding = [&](int rank) { return all + rank * ours.size(); };
  int to = 0;
  for (int peer = 1; peer < size_; peer++) {
    if (finding(peer)[0] < finding(to)[0]) to = peer;
  }
  from = static_cast<int>(finding(to)[0]);
  return {Code::kMismatch,
          text("in ", describe(step.signature), ", rank ", from, " sends ", finding(to)[1],
               " elements to rank ", to, ", which expects ", finding(to)[2]),
          from == rank_ ? to : from};
}

// All-gathers, or exchanges all to all, `count` words for each rank, as a part of the step's call.
// The result lasts until the next exchange.
const uint64_t* Chunker::exchange_words(Kind kind, uint64_t* ours, size_t count, const Step& step,
                                        const WaitContext& ctx) {
  int parts = src_per_rank(kind) ? size_ : 1;
  words_.resize(count * size_);
  Tensor dst = over(words_.data(), words_.size());
  Tensor src = over(ours, count * parts);
  Step exchange;
  exchange.signature = step.signature;
  exchange.kind = kind;
  exchange.dtype = DType::kUint64;
  run_windows({{&dst, 1}, size_, count}, {{&src, 1}, parts, count}, count, exchange, ctx);
  return words_.data();
}

void Chunker::run_windows(const Side& dst, const Side& src, size_t longest, Step& step,
                          const WaitContext& ctx) {
  bool shared = in_place(step.kind);
  size_t size = size_of(step.dtype);
  size_t index_bytes = shared ? size : size * size_;  // of one element from every part
  size_t step_bytes = chosen_->step_bytes();
  if (longest * index_bytes > step_bytes) {
    const Side& own = dst_per_rank(step.kind) ? src : dst;
    step_bytes = chosen_->long_step_bytes(own.tensors[0].device, step, ctx);
  }
  size_t window =
      longest * index_bytes <= step_bytes ? longest : std::max<size_t>(step_bytes / index_bytes, 1);
  bool written = step.takes(rank_) && !(step.kind == Kind::kBroadcast && rank_ == step.root);
  // Scratch memory is read again at once, so it should stay in the cache.
  bool staged = std::any_of(dst.tensors.begin(), dst.tensors.end(),
                            [&](const Tensor& tensor) { return !in_reach(*chosen_, tensor); });
  step.stores = staged ? Stores::kCached : stores_for(longest * size * dst.parts);
  CancelPoller poller(ctx);
  for (size_t first = 0;; first += window) {
    size_t count = std::min(window, longest - first);
    step.longest = count * size;
    step.device = {};
    step.src = stage(src, first, count, scratch_[0], step.gives(rank_), step);
    step.dst = shared ? step.src : stage(dst, first, count, scratch_[1], false, step);
    chosen_->run(step, ctx);
    if (written && staged) unstage(dst, first, count, step.dst);
    if (first + count == longest) return;
    poller.add(count * index_bytes);
  }
}

// Finds contiguous memory for a window of each part. With `fill`, scratch gets the elements.
Parts Chunker::stage(const Side& side, size_t first, size_t count, Scratch& scratch, bool fill,
                     Step& step) const {
  if (side.parts == 0) return {};
  size_t size = size_of(side.tensors[0].dtype);
  if (side.tensors.size == 1 && in_reach(*chosen_, side.tensors[0])) {
    Slice window = side.window(0, first, count);
    Span span{window.data(), window.bytes(), window.tensor->device};
    if (step.device.host()) step.device = span.device;
    return {span, side.parts == 1 ? 0 : side.part_count * size};
  }
  CopyEngine engine;
  scratch.spans.resize(side.parts);
  for (int i = 0; i < side.parts; i++) {
    Slice window = side.window(i, first, count);
    const Tensor& tensor = *window.tensor;
    Span& span = scratch.spans[i] = {window.data(), window.bytes(), workplace(*chosen_, tensor)};
    if (step.device.host()) step.device = span.device;
    if (in_reach(*chosen_, tensor)) continue;
    span.data = scratch.buffer.reserve(side.parts * count * size, span.device, tensor.device) +
                i * count * size;
    if (fill) engine.pack({span.data, span.device}, window);
  }
  engine.finish();
  return side.parts == 1 ? Parts(scratch.spans[0], 0) : Parts(scratch.spans.data());
}

void Chunker::unstage(const Side& side, size_t first, size_t count, const Parts& parts) const {
  CopyEngine engine;
  for (int i = 0; i < side.parts; i++) {
    Slice window = side.window(i, first, count);
    if (!in_reach(*chosen_, *window.tensor))
      engine.unpack(window, {parts[i].data, parts[i].device});
  }
  engine.finish();
}

void CancelPoller::add(size_t bytes) {
  bytes_ += bytes;
  if (bytes_ < kBytesPerPoll) return;
  bytes_ = 0;
  if (Code why = ctx_.interrupted(); why != Code::kOk) {
    throw Error(why, "in the middle of the transfer");
  }
}

}  // namespace goc10d
