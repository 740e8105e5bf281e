// The system calls behind Bell, Mapping and CoreSet.
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "core/text.h"
#include "local/bell.h"
#include "local/segment.h"

namespace goc10d::local {

void Bell::sleep(uint32_t word, std::chrono::nanoseconds most) {
  constexpr int64_t kBillion = 1'000'000'000;
  timespec timeout{most.count() / kBillion, most.count() % kBillion};
  syscall(SYS_futex, &word_, FUTEX_WAIT, word, &timeout, nullptr, 0);
}

void Bell::wake_all() { syscall(SYS_futex, &word_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0); }

Mapping::Mapping(size_t bytes, int fd) : bytes_(bytes) {
  int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (data == MAP_FAILED) throw os_error(text("mapping ", bytes, " bytes for the group"));
  data_ = static_cast<std::byte*>(data);
  madvise(data, bytes, MADV_NOHUGEPAGE);  // most of it is never touched, and should cost nothing
}

Mapping::~Mapping() { munmap(data_, bytes_); }

CoreSet usable_cores() {
  CoreSet cores;
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cores.set();
  for (size_t core = 0; core < cores.size(); core++) cores[core] = CPU_ISSET(core, &set);
  return cores;
}

}  // namespace goc10d::local
