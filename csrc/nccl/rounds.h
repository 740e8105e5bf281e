// Small collectives over the host, in which ranks settle things before NCCL runs.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "core/process_group.h"

namespace goc10d::nccl {

class Rounds {
 public:
  Rounds(ProcessGroup& host, int size) : host_(host), size_(size) {}

  // Returns every rank's value. The host compares the signatures, and names late and dead ranks.
  template <class T>
  std::vector<T> all_gather(T ours, const Signature& signature, const WaitContext& ctx) const {
    std::vector<T> all(size_);
    Step step = step_of(Kind::kAllGather, ours, signature);
    step.dst = {span_of(all[0]), sizeof(T)};
    run(step, ctx);
    return all;
  }

  // Returns rank 0's value.
  template <class T>
  T broadcast(T value, const Signature& signature, const WaitContext& ctx) const {
    run(step_of(Kind::kBroadcast, value, signature), ctx);
    return value;
  }

  // Runs a step that may be too long for the host.
  void run(const Step& step, const WaitContext& ctx) const {
    constexpr size_t kWidestElement = 16;
    size_t most = std::max<size_t>(host_.step_bytes() / size_ / kWidestElement, 1) * kWidestElement;
    if (step.longest <= most) return host_.run(step, ctx);
    std::vector<Span> dst(size_);
    std::vector<Span> src(size_);
    Step piece = step;
    piece.dst = Parts(dst.data());
    piece.src = Parts(src.data());
    for (size_t at = 0; at < step.longest; at += most) {
      for (int peer = 0; peer < size_; peer++) {
        dst[peer] = step.dst[peer].cut(at, most);
        src[peer] = step.src[peer].cut(at, most);
      }
      piece.longest = std::min(most, step.longest - at);
      host_.run(piece, ctx);
    }
  }

 private:
  template <class T>
  static Span span_of(T& value) {
    static_assert(std::has_unique_object_representations_v<T>);
    return {reinterpret_cast<std::byte*>(&value), sizeof value};
  }

  template <class T>
  static Step step_of(Kind kind, T& value, const Signature& signature) {
    Step step;
    step.signature = signature;
    step.kind = kind;
    step.longest = sizeof value;
    step.dst = step.src = {span_of(value), 0};
    return step;
  }

  ProcessGroup& host_;
  int size_;
};

}  // namespace goc10d::nccl
