#include "mpi_calls.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { kRoot = 0 };

static int rank, ranks;
static int *shares, *starts;  // of each rank's part, for the calls that take lists

static void all_reduce(float* dst, float* src, int count) {
  MPI_Allreduce(MPI_IN_PLACE, src, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}
static void broadcast(float* dst, float* src, int count) {
  MPI_Bcast(src, count, MPI_FLOAT, kRoot, MPI_COMM_WORLD);
}
static void reduce(float* dst, float* src, int count) {
  MPI_Reduce(rank == kRoot ? MPI_IN_PLACE : src, rank == kRoot ? src : NULL, count, MPI_FLOAT,
             MPI_SUM, kRoot, MPI_COMM_WORLD);
}
static void all_gather(float* dst, float* src, int share) {
  MPI_Allgather(src, share, MPI_FLOAT, dst, share, MPI_FLOAT, MPI_COMM_WORLD);
}
static void gather(float* dst, float* src, int share) {
  MPI_Gather(src, share, MPI_FLOAT, dst, share, MPI_FLOAT, kRoot, MPI_COMM_WORLD);
}
static void scatter(float* dst, float* src, int share) {
  MPI_Scatter(src, share, MPI_FLOAT, dst, share, MPI_FLOAT, kRoot, MPI_COMM_WORLD);
}
static void reduce_scatter(float* dst, float* src, int share) {
  MPI_Reduce_scatter_block(src, dst, share, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}
static void all_to_all(float* dst, float* src, int share) {
  MPI_Alltoall(src, share, MPI_FLOAT, dst, share, MPI_FLOAT, MPI_COMM_WORLD);
}
static void barrier(float* dst, float* src, int count) { MPI_Barrier(MPI_COMM_WORLD); }
static void ping_pong(float* dst, float* src, int count) {
  int peer = rank ^ 1;
  for (int sender = 0; sender < 2 && peer < ranks; sender++) {
    if (rank % 2 == sender) {
      MPI_Send(src, count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD);
    } else {
      MPI_Recv(src, count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
  }
}
static void exchange(float* dst, float* src, int count) {
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Isend(src, count, MPI_FLOAT, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(dst, count, MPI_FLOAT, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Waitall(2, requests, statuses);
}
static void send_recv(float* dst, float* src, int count) {
  MPI_Sendrecv(src, count, MPI_FLOAT, (rank + 1) % ranks, 0, dst, count, MPI_FLOAT,
               (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void all_reduce_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Iallreduce(MPI_IN_PLACE, src, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void broadcast_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Ibcast(src, count, MPI_FLOAT, kRoot, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void reduce_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Ireduce(rank == kRoot ? MPI_IN_PLACE : src, rank == kRoot ? src : NULL, count, MPI_FLOAT,
              MPI_SUM, kRoot, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void all_gather_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Iallgather(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void gather_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Igather(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, kRoot, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void scatter_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Iscatter(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, kRoot, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void reduce_scatter_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Ireduce_scatter_block(src, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void all_to_all_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Ialltoall(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void barrier_async(float* dst, float* src, int count) {
  MPI_Request request;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void all_gather_list(float* dst, float* src, int count) {
  MPI_Allgatherv(src, count, MPI_FLOAT, dst, shares, starts, MPI_FLOAT, MPI_COMM_WORLD);
}
static void gather_list(float* dst, float* src, int count) {
  MPI_Gatherv(src, count, MPI_FLOAT, dst, shares, starts, MPI_FLOAT, kRoot, MPI_COMM_WORLD);
}
static void scatter_list(float* dst, float* src, int count) {
  MPI_Scatterv(src, shares, starts, MPI_FLOAT, dst, count, MPI_FLOAT, kRoot, MPI_COMM_WORLD);
}
static void reduce_scatter_list(float* dst, float* src, int count) {
  MPI_Reduce_scatter(src, dst, shares, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}
static void all_to_all_list(float* dst, float* src, int count) {
  MPI_Alltoallv(src, shares, starts, MPI_FLOAT, dst, shares, starts, MPI_FLOAT, MPI_COMM_WORLD);
}

static const struct Op kOps[] = {
    {"all_reduce", all_reduce, kNone, kWhole, kWhole},
    {"all_reduce_async", all_reduce_async, kNone, kWhole, kWhole},
    {"broadcast", broadcast, kNone, kWhole, kWhole},
    {"broadcast_async", broadcast_async, kNone, kWhole, kWhole},
    {"reduce", reduce, kNone, kWhole, kWhole},
    {"reduce_async", reduce_async, kNone, kWhole, kWhole},
    {"all_gather", all_gather, kWhole, kPart, kPart},
    {"all_gather_async", all_gather_async, kWhole, kPart, kPart},
    {"all_gather_list", all_gather_list, kWhole, kPart, kPart},
    {"gather", gather, kWhole, kPart, kPart},
    {"gather_async", gather_async, kWhole, kPart, kPart},
    {"gather_list", gather_list, kWhole, kPart, kPart},
    {"scatter", scatter, kPart, kWhole, kPart},
    {"scatter_async", scatter_async, kPart, kWhole, kPart},
    {"scatter_list", scatter_list, kPart, kWhole, kPart},
    {"reduce_scatter", reduce_scatter, kPart, kWhole, kPart},
    {"reduce_scatter_async", reduce_scatter_async, kPart, kWhole, kPart},
    {"reduce_scatter_list", reduce_scatter_list, kPart, kWhole, kPart},
    {"all_to_all", all_to_all, kWhole, kWhole, kPart},
    {"all_to_all_async", all_to_all_async, kWhole, kWhole, kPart},
    {"all_to_all_list", all_to_all_list, kWhole, kWhole, kPart},
    {"barrier", barrier, kNone, kWhole, kWhole},
    {"barrier_async", barrier_async, kNone, kWhole, kWhole},
    {"ping_pong", ping_pong, kNone, kWhole, kWhole},
    {"exchange", exchange, kWhole, kWhole, kWhole},
    {"send_recv", send_recv, kWhole, kWhole, kWhole},
};

void mpi_start(int* my_rank, int* size) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  shares = calloc(ranks, sizeof(int));
  starts = calloc(ranks, sizeof(int));
  *my_rank = rank;
  *size = ranks;
}

const struct Op* mpi_find(const char* name) {
  for (size_t i = 0; i < sizeof kOps / sizeof *kOps; i++) {
    if (strcmp(kOps[i].name, name) == 0) return &kOps[i];
  }
  return NULL;
}

void mpi_repeat(const struct Op* op, float* dst, float* src, int count, int calls) {
  int share = count / ranks;
  for (int i = 0; i < ranks; i++) {
    shares[i] = share;
    starts[i] = i * share;
  }
  while (calls-- > 0) op->call(dst, src, op->passed == kPart ? share : count);
}

void mpi_meet(void) { MPI_Barrier(MPI_COMM_WORLD); }

double mpi_greatest(double mine) {
  MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return mine;
}

void mpi_stop(void) { MPI_Finalize(); }
