// Cuts calls into the bounded, contiguous steps that backends take.
//
// Step k covers the same range of elements in every part. The range depends only on what the ranks
// agree on, so one rank may pass a strided view and another a plain array. Views go through scratch
// memory, a step at a time; everything else is used where it lies.
#pragma once

#include <cstddef>
#include <vector>

#include "core/call.h"
#include "core/process_group.h"

namespace goc10d {

class Stepper {
 public:
  Stepper(ProcessGroup& backend, int rank, int size)
      : backend_(backend), rank_(rank), size_(size), step_bytes_(backend.step_bytes()) {}

  // Runs a checked call of form kFlat or kList. `step` comes with the call's kind, op and root.
  void run(const Call& call, Step& step, const Watch& watch);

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
    std::vector<std::byte> bytes;
    std::vector<Span> spans;
  };

  size_t agree_on_lengths(const Side& dst, const Side& src, const Step& step, const Watch& watch);
  void run_windows(const Side& dst, const Side& src, size_t longest, Step& step,
                   const Watch& watch);
  static Parts stage(const Side& side, size_t first, size_t count, Scratch& scratch, bool fill);
  static void unstage(const Side& side, size_t first, size_t count, const Parts& parts);

  ProcessGroup& backend_;
  int rank_;
  int size_;
  size_t step_bytes_;
  Scratch dst_scratch_;
  Scratch src_scratch_;
};

// Counts the bytes of a long call, to notice cancellation even though no peer keeps it waiting.
class Odometer {
 public:
  explicit Odometer(const Watch& watch) : watch_(watch) {}
  void add(size_t bytes);

 private:
  static constexpr size_t kBytesPerPoll = size_t{64} << 20;

  const Watch& watch_;
  size_t bytes_ = 0;
};

}  // namespace goc10d
