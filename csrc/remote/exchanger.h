// Collectives as one or two rounds in which every member sends straight to every other.
//
// Each byte crosses the network once, or twice in an all-reduce, and the owner of a part reduces it
// in rank order with our kernels, which covers every dtype and op. With P members and n bytes:
//
//   reduce-scatter, all-gather, all-to-all   1 round,  n(P - 1)/P bytes each way
//   short all-reduce, reduce, broadcast      1 round,  n(P - 1) bytes at the busiest member
//   long all-reduce, reduce, broadcast       2 rounds, at most 2n bytes each way
#pragma once

#include <cstddef>
#include <vector>

#include "remote/transport.h"

namespace goc10d::remote {

class Exchanger {
 public:
  Exchanger(Transport& transport, int rank) : transport_(transport), rank_(rank) {}

  // The step's root and parts go by the members' positions in `members`.
  void run(const Members& members, const Step& step, const AbortCheck& abort_check);

 private:
  template <class Give, class Take>
  void round(Give give, Take take);
  template <class Give>
  void reduce_round(const Step& step, Give give, Span dst);
  void move(const Step& step);
  void run_in_shards(const Step& step);
  void share_factors(const Step& step);

  Transport& transport_;
  int rank_;

  // Of the running step.
  const Members* members_ = nullptr;
  const AbortCheck* abort_check_ = nullptr;
  int self_ = 0;
  int size_ = 0;

  std::vector<PeerBuffer> sends_;
  std::vector<PeerBuffer> receives_;
  std::vector<std::byte> incoming_;
  std::vector<std::byte> shard_;
  std::vector<const std::byte*> srcs_;
  std::vector<double> factors_;
};

// Turns a sum of 32-bit or 64-bit floats, or of complex numbers, into the mean of `count` terms.
void divide(Span sum, DType dtype, int count);

}  // namespace goc10d::remote
