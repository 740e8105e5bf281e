// The system calls behind EventCount, Mapping, Region and CoreSet.
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstring>

#include "core/text.h"
#include "local/event_count.h"
#include "local/region.h"
#include "local/segment.h"

namespace goc10d::local {

void EventCount::sleep(uint32_t word, std::chrono::nanoseconds most) {
  constexpr int64_t kBillion = 1'000'000'000;
  timespec timeout{most.count() / kBillion, most.count() % kBillion};
  syscall(SYS_futex, &word_, FUTEX_WAIT, word, &timeout, nullptr, 0);
}

void EventCount::wake_all() {
  syscall(SYS_futex, &word_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

Mapping::Mapping(size_t bytes, int fd) : bytes_(bytes) {
  int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (data == MAP_FAILED) throw os_error(text("mapping ", bytes, " bytes for the group"));
  data_ = static_cast<std::byte*>(data);
  madvise(data, bytes, MADV_NOHUGEPAGE);  // most of it is never touched, and should cost nothing
}

Mapping::~Mapping() { munmap(data_, bytes_); }

size_t Region::part_bytes(size_t bytes) {
  auto page = static_cast<size_t>(getpagesize());
  return (bytes + page - 1) / page * page;
}

Region::Region(const Descriptor& file, uint64_t id, size_t part_bytes, int rank, int size)
    : mapping_(part_bytes * size, file.get()), id_(id), part_bytes_(part_bytes), rank_(rank) {
  // The kernel would answer a hopeless request by killing some process.
  struct sysinfo machine {};
  if (sysinfo(&machine) == 0 &&
      part_bytes * size / machine.mem_unit > machine.totalram + machine.totalswap) {
    throw Error(Code::kUnavailable, "the ranks ask for more memory than the host has");
  }
  auto length = static_cast<off_t>(part_bytes);
  while (fallocate(file.get(), 0, rank * length, length) != 0) {
    if (errno != EINTR) throw os_error(text("reserving ", part_bytes, " bytes of shared memory"));
  }
}

// The pages go now, although the file lasts until all ranks have let go of it.
Region::~Region() { madvise(own(), part_bytes_, MADV_REMOVE); }

void Region::cut_off(Span span) {
  size_t before = reinterpret_cast<uintptr_t>(span.data) % getpagesize();
  std::byte* start = span.data - before;
  size_t bytes = part_bytes(before + span.bytes);
  void* copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const char* what = "cutting a stopped peer off from shared memory";
  if (copy == MAP_FAILED) throw os_error(what);
  std::memcpy(copy, start, bytes);
  if (mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED) return;
  Error failure = os_error(what);
  munmap(copy, bytes);
  throw Error(failure);
}

int current_core() { return sched_getcpu(); }

void leave_core(int core) {
  cpu_set_t all;
  if (core < 0 || sched_getaffinity(0, sizeof all, &all) != 0) return;
  cpu_set_t others = all;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof all, &all);
}

CoreSet usable_cores() {
  CoreSet cores;
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cores.set();
  for (size_t core = 0; core < cores.size(); core++) cores[core] = CPU_ISSET(core, &set);
  return cores;
}

}  // namespace goc10d::local
