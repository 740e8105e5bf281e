#include "local/buffer_writer.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "core/wait.h"

namespace goc10d::local {
namespace {

constexpr double kMargin = 2;  // streaming also sends the reader to memory
constexpr int kMostVotes = 2;  // so that one disturbed timing does not change the choice
// Both are odd, so that the timings take turns among the buffers.
constexpr int kSureInterval = 61;
constexpr int kUnsureInterval = 3;

double time_per_byte(std::byte* dst, const std::byte* src, size_t bytes, Stores stores) {
  Clock::time_point start = Clock::now();
  copy_long(dst, src, bytes, stores);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // the stores may still be under way
  return std::chrono::duration<double>(Clock::now() - start).count() / static_cast<double>(bytes);
}

// It does not depend on where the reader is.
double streaming_time_per_byte() {
  constexpr size_t kBytes = 32 << 10;
  std::vector<std::byte> memory(2 * kBytes);
  double least = 1;
  for (int i = 0; i < 4; i++) {
    least =
        std::min(least, time_per_byte(memory.data(), &memory[kBytes], kBytes, Stores::kStreaming));
  }
  return least;
}

}  // namespace

void BufferWriter::copy_and_vote(std::byte* dst, const std::byte* src, size_t bytes) {
  static const double streaming = streaming_time_per_byte();
  bool slow = time_per_byte(dst, src, bytes, Stores::kCached) > kMargin * streaming;
  votes_ = std::clamp(votes_ + (slow ? 1 : -1), 1 - kMostVotes, kMostVotes);
  countdown_ = votes_ == kMostVotes || votes_ == 1 - kMostVotes ? kSureInterval : kUnsureInterval;
}

}  // namespace goc10d::local
