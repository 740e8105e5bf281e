// MPI's calls on float32 data, for mpi_bench.c and ../paired. Only mpi_calls.c needs MPI's header.
#pragma once

// The length of a buffer. An op that splits the whole is passed the length of a part.
typedef enum { kNone, kWhole, kPart } Extent;

struct Op {
  const char* name;
  void (*call)(float* dst, float* src, int count);
  Extent dst, src, passed;
};

void mpi_start(int* rank, int* ranks);
void mpi_stop(void);

// Returns null if MPI has no such call.
const struct Op* mpi_find(const char* name);
// Takes the length of the whole buffer.
void mpi_repeat(const struct Op* op, float* dst, float* src, int count, int calls);

void mpi_meet(void);
double mpi_greatest(double mine);
