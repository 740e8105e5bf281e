#include "panel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace doubles {
namespace {

Panel* map_panel() {
  const char* path = std::getenv("GPU_DOUBLES_PANEL");
  if (path == nullptr) return new Panel();
  int file = open(path, O_RDWR | O_CLOEXEC);
  void* memory = mmap(nullptr, sizeof(Panel), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) {
    std::perror(path);
    std::abort();
  }
  close(file);
  return static_cast<Panel*>(memory);
}

}  // namespace

Panel& panel() {
  static Panel* mapped = map_panel();
  return *mapped;
}

int64_t take_fault(const char* call, int device) {
  Panel& state = panel();
  bool fits =
      state.fault != 0 && state.fault_device == device && std::strcmp(state.fault_call, call) == 0;
  return fits ? state.fault.exchange(0) : 0;
}

void wait_at_gate() {
  while (panel().gate_closed != 0) usleep(1000);
}

void violation(const std::string& what) {
  std::fprintf(stderr, "GPU doubles: %s\n", what.c_str());
  panel().violations++;
}

}  // namespace doubles
