// Chooses the algorithm of a step, and runs the long ones.
//
// A part is reduced only by the member that takes it, in rank order and with our kernels, which
// covers every dtype and op. With P members, L = ceil(log2 P) and a tensor of n bytes, a member
// sends:
//
//                                            messages    bytes
//   any short call (bruck.h)                 L           at most nP
//   a short call with a root, running ahead  0 to L      at most nP
//   all-reduce in short shards               2L          n(L/2 + 1)
//   long all-reduce and reduce, in shards    2(P - 1)    2n(P - 1)/P
//   long broadcast, down a binary tree       2 a chunk   2n
//   any other long call, to each directly    P - 1       n(P - 1)/P
#pragma once

#include <cstddef>
#include <vector>

#include "remote/bruck.h"
#include "remote/bulk_exchange.h"
#include "remote/dissemination.h"

namespace goc10d::remote {

// One thread at a time uses it.
class Exchanger {
 public:
  Exchanger(ControlPlane& control, Dissemination& dissemination)
      : control_(control), dissemination_(dissemination) {}

  // The step's root and parts go by the members' positions. A short step compares the members'
  // signatures in any case, and a long one if `compare` says so.
  void run(const Team& team, const Step& step, bool compare);

 private:
  bool is_short(const Team& team, const Step& step) const;
  bool needs_shards(const Team& team, const Step& step) const;
  Step scatter_shards(const Team& team, const Step& step);
  void share_factors(const Team& team, const Step& step);
  void run_short(const Team& team, const Step& step);
  void run_long(const Team& team, const Step& step);
  void broadcast_down_tree(const Team& team, const Step& step);
  void reduce_parts(const Step& step, Span dst);

  ControlPlane& control_;
  Dissemination& dissemination_;
  Bruck bruck_{dissemination_};
  BulkExchange bulk_{control_};

  std::vector<std::byte> incoming_;
  std::vector<std::byte> own_shard_;
  std::vector<Span> shards_;
  std::vector<const std::byte*> srcs_;
  std::vector<double> factors_;
};

// Turns a sum of 32-bit or 64-bit floats, or of complex numbers, into the mean of `count` terms.
void divide(Span sum, DType dtype, int count);

}  // namespace goc10d::remote
