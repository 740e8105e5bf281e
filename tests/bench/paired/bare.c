//go:build paired && linux

// A yardstick, not a design: two ranks, one ring for each direction, and one cgo call per call.
// A sender runs ahead until the ring is full. A receiver compares the call before it copies.
// It has no tags, timeout, sleeping or flight record.
#include "bare.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kRing = 2 << 20, kChunk = 8 << 10 /* floats */, kLine = 64 };

typedef struct {
  _Atomic uint64_t signature;  // 0 until the frame is written
  float payload[];
} Frame;

typedef struct {
  _Alignas(128) _Atomic long freed;
  _Alignas(128) _Atomic long ball;
  _Alignas(4096) char bytes[kRing + 8 * kChunk];
} Ring;

static Ring *out, *in;
static long written, known_freed, taken, announced, rallies;
static int rank;

long bare_bytes(void) { return 2 * sizeof(Ring); }

void bare_start(void* shared, int my_rank) {
  rank = my_rank;
  out = (Ring*)shared + rank;
  in = (Ring*)shared + 1 - rank;
  memset(out, 0, sizeof *out);  // so that no turn pays for its pages
}

// A frame may overhang the end of the ring, and the next then starts a new lap.
static long after(long at, int floats) {
  long end = at + (sizeof(Frame) + 4L * floats + kLine - 1) / kLine * kLine;
  return end / kRing > at / kRing ? end / kRing * kRing : end;
}

static Frame* frame(Ring* ring, long at) { return (Frame*)(ring->bytes + at % kRing); }

static void put(uint64_t signature, const float* src, int floats) {
  long next = after(written, floats);
  while (next + kLine - known_freed > kRing) known_freed = out->freed;
  Frame* f = frame(out, written);
  atomic_store_explicit(&frame(out, next)->signature, 0, memory_order_relaxed);
  memcpy(f->payload, src, 4L * floats);
  atomic_store_explicit(&f->signature, signature, memory_order_release);
  written = next;
}

static void take(uint64_t signature, float* dst, const float* addend, int floats) {
  Frame* f = frame(in, taken);
  uint64_t theirs;
  while ((theirs = atomic_load_explicit(&f->signature, memory_order_acquire)) == 0) {
  }
  if (theirs != signature) abort();
  if (addend == NULL) {
    memcpy(dst, f->payload, 4L * floats);
  } else {
#pragma GCC ivdep
    for (int i = 0; i < floats; i++) dst[i] = addend[i] + f->payload[i];
  }
  taken = after(taken, floats);
  if (taken - announced > kRing / 16) {
    atomic_store_explicit(&in->freed, announced = taken, memory_order_release);
  }
}

// Sends src and receives into dst, chunk by chunk. Either may be NULL.
static void move(int op, float* dst, const float* addend, const float* src, int count) {
  uint64_t signature = (uint64_t)count << 8 | (op + 1);
  int at = 0;
  do {
    int floats = count - at < kChunk ? count - at : kChunk;
    if (src) put(signature, src + at, floats);
    if (dst) take(signature, dst + at, addend ? addend + at : NULL, floats);
    at += kChunk;
  } while (at < count);
}

void bare_call(int op, float* dst, float* src, int count) {
  int half = count / 2, mine = rank * half, theirs = half - mine, root = rank == 0;
  switch (op) {
    case kAllReduce:
      move(op, src, src, src, count);
      break;
    case kReduceScatter:
      move(op, dst, src + mine, src + theirs, half);
      break;
    case kAllGather:
      move(op, dst + theirs, NULL, src, half);
      memcpy(dst + mine, src, 4L * half);
      break;
    case kAllToAll:
      move(op, dst + theirs, NULL, src + theirs, half);
      memcpy(dst + mine, src + mine, 4L * half);
      break;
    case kBroadcast:
      move(op, root ? NULL : src, NULL, root ? src : NULL, count);
      break;
    case kReduce:
      move(op, root ? src : NULL, src, root ? NULL : src, count);
      break;
    case kGather:
      if (root) memcpy(dst, src, 4L * half);
      move(op, root ? dst + half : NULL, NULL, root ? NULL : src, half);
      break;
    case kScatter:
      move(op, root ? NULL : dst, NULL, root ? src + half : NULL, half);
      if (root) memcpy(dst, src, 4L * half);
      break;
    case kBarrier:
      move(op, src, NULL, src, 0);
      break;
    case kSendRecv:
      move(op, dst, NULL, src, count);
      break;
    case kPingPong:
      move(op, root ? NULL : src, NULL, root ? src : NULL, count);
      move(op, root ? src : NULL, NULL, root ? NULL : src, count);
  }
}

double bare_line_micros(void) {
  struct timespec from, to;
  for (int i = -20; i < 200; i++) {
    if (i == 0) clock_gettime(CLOCK_MONOTONIC, &from);
    rallies++;
    if (rank == 0) out->ball = rallies;
    while (in->ball < rallies) {
    }
    if (rank == 1) out->ball = rallies;
  }
  clock_gettime(CLOCK_MONOTONIC, &to);
  return ((to.tv_sec - from.tv_sec) * 1e6 + (to.tv_nsec - from.tv_nsec) / 1e3) / 400;
}
