//go:build !goc10d_posix

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "core/errors.h"
#include "platform/descriptors.h"

namespace goc10d::platform {

const char* const kDescriptorFolder = "/proc/self/fd";

Descriptor open_socket(int family, int type) {
  return Descriptor(socket(family, type | SOCK_CLOEXEC, 0));
}

// Unlike getpeername, SO_PEERNAME works before the connection is made. It wants the exact length.
std::string connecting_to(int fd) {
  tcp_info info{};
  socklen_t bytes = sizeof info;
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &bytes) != 0) return "";
  if (info.tcpi_state != TCP_SYN_SENT) return "";
  std::string address(sizeof(sockaddr_storage), '\0');
  bytes = static_cast<socklen_t>(address.size());
  bool known = getsockname(fd, reinterpret_cast<sockaddr*>(address.data()), &bytes) == 0 &&
               getsockopt(fd, SOL_SOCKET, SO_PEERNAME, address.data(), &bytes) == 0;
  return known ? address.substr(0, bytes) : "";
}

Latch::Latch() : read_end_(eventfd(0, EFD_CLOEXEC)) {
  if (read_end_.get() < 0) throw os_error("eventfd");
}

void Latch::set() { eventfd_write(read_end_.get(), 1); }

}  // namespace goc10d::platform
