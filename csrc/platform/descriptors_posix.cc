//go:build !linux || goc10d_posix

// A process that another thread starts between the opening of a descriptor and fcntl inherits it.
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "core/errors.h"
#include "platform/descriptors.h"

namespace goc10d::platform {

const char* const kDescriptorFolder = "/dev/fd";

Descriptor open_socket(int family, int type) {
  Descriptor opened(socket(family, type, 0));
  if (opened.get() >= 0) fcntl(opened.get(), F_SETFD, FD_CLOEXEC);
  return opened;
}

// Only the backends that need Linux ask.
std::string connecting_to(int /*fd*/) { return ""; }

Latch::Latch() {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw os_error("pipe");
  for (int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  read_end_ = Descriptor(ends[0]);
  write_end_ = Descriptor(ends[1]);
}

void Latch::set() { write_end_ = Descriptor(); }

}  // namespace goc10d::platform
