// What a launch of the NCCL double does on its stream.
#pragma once

#include <optional>
#include <vector>

#include "network.h"

namespace doubles {

// One NCCL call.
struct Task {
  enum Kind { kBroadcast, kAllReduce, kReduce, kAllGather, kReduceScatter, kSend, kRecv };

  Kind kind;
  const void* src;
  void* dst;
  size_t count;
  ncclDataType_t type;
  int root = 0;  // or the peer
  ncclRedOp_t op = ncclSum;
  std::optional<double> factor = {};
};

size_t size_of(ncclDataType_t type);
double read_scalar(const void* scalar, ncclDataType_t type);

struct Membership {
  int rank;
  int size;
  int device;
};

// Runs the tasks of one group together. Ranks whose tasks differ get a violation.
void run_kernel(const std::vector<Task>& tasks, const Membership& membership,
                const Network& network);

}  // namespace doubles
