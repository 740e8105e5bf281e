// The bare loop of two ranks. It takes its buffers as MPI's calls do, and the root is rank 0.
#pragma once

enum {
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kBroadcast,
  kReduce,
  kGather,
  kScatter,
  kBarrier,
  kSendRecv,
  kPingPong
};

// The zeroed memory that the two ranks must share.
long bare_bytes(void);
// The ranks must meet after this, before they call anything else.
void bare_start(void* shared, int rank);
void bare_call(int op, float* dst, float* src, int count);
// The time in which a cache line passes from one rank to the other.
double bare_line_micros(void);
