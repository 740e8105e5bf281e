// Cuts calls into the bounded, contiguous steps that backends take.
//
// Step k covers the same range of elements in every part. The range depends only on what the ranks
// agree on, so one rank may pass a strided view and another a plain array, on any devices. Views,
// and tensors on a device that the backend does not reach, go through scratch memory a step at a
// time; everything else is used where it lies.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/call.h"
#include "core/copy_engine.h"
#include "core/process_group.h"
#include "core/worker_thread.h"

namespace goc10d {

// The device on which a backend works on a tensor's elements.
inline Device workplace(const ProcessGroup& backend, const Tensor& tensor) {
  return tensor.device.host() || backend.reaches(tensor.device) ? tensor.device : Device();
}

// Whether a backend can work on the elements where they lie.
inline bool in_reach(const ProcessGroup& backend, const Tensor& tensor) {
  return tensor.direct() && workplace(backend, tensor) == tensor.device;
}

class Chunker {
 public:
  Chunker(ProcessGroup& backend, int rank, int size)
      : backend_(backend), rank_(rank), size_(size) {}

  int rank() const { return rank_; }
  int size() const { return size_; }

  // The backend for a call whose signature is complete.
  ProcessGroup& choose(const Step& step, const WaitContext& ctx) {
    chosen_ = &backend_.choose(step, ctx);
    return *chosen_;
  }

  // One of two, which are free between calls.
  Buffer& buffer(size_t i) { return scratch_[i].buffer; }
  // Fills or empties one of them while the backend works on the other.
  WorkerThread& copy_thread() { return copy_thread_; }

  // Runs a checked call of form kFlat or kList, or one window of a call of form kMulti.
  void run(Step& step, const WaitContext& ctx);

 private:
  // The caller's tensors on one side of a call.
  struct Side {
    Tensors tensors;  // none on a rank that has no such side
    int parts;
    size_t part_count;  // when one tensor holds all the parts

    Slice part(int i) const;
    Slice window(int i, size_t first, size_t most) const;
  };

  struct Scratch {
    Buffer buffer;
    std::vector<Span> spans;
  };

  void run_in_general(Step& step, const WaitContext& ctx);
  uint64_t sent_to(int peer, const Side& src, const Step& step) const;
  uint64_t expected_from(int peer, const Side& dst, const Step& step) const;
  size_t agree_on_lengths(const Side& dst, const Side& src, const Step& step,
                          const WaitContext& ctx);
  Error find_mismatch(const Side& dst, const Side& src, const Step& step, const WaitContext& ctx);
  const uint64_t* exchange_words(Kind kind, uint64_t* ours, size_t count, const Step& step,
                                 const WaitContext& ctx);
  void run_windows(const Side& dst, const Side& src, size_t longest, Step& step,
                   const WaitContext& ctx);
  Parts stage(const Side& side, size_t first, size_t count, Scratch& scratch, bool fill,
              Step& step) const;
  void unstage(const Side& side, size_t first, size_t count, const Parts& parts) const;

  ProcessGroup& backend_;
  ProcessGroup* chosen_ = &backend_;  // for the running call
  int rank_;
  int size_;
  std::array<Scratch, 2> scratch_;
  std::vector<uint64_t> words_;
  WorkerThread copy_thread_;
};

// Counts the bytes of a long call, to notice cancellation even though no peer keeps it waiting.
class CancelPoller {
 public:
  explicit CancelPoller(const WaitContext& ctx) : ctx_(ctx) {}
  void add(size_t bytes);

 private:
  static constexpr size_t kBytesPerPoll = size_t{64} << 20;

  const WaitContext& ctx_;
  size_t bytes_ = 0;
};

}  // namespace goc10d
