#include "shm/peer_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <random>

#include "core/errors.h"
#include "core/text.h"

namespace goc10d::shm {
namespace {

// An abstract name starts with a zero byte.
constexpr socklen_t kNameOffset = offsetof(sockaddr_un, sun_path) + 1;

struct Address {
  explicit Address(const std::string& name)
      : length(kNameOffset + name.copy(&un.sun_path[1], sizeof un.sun_path - 1)) {}

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&un); }

  sockaddr_un un{AF_UNIX, {}};
  socklen_t length;
};

// A one-byte datagram, with room for credentials and one descriptor.
struct Envelope {
  Envelope(sockaddr_un& address, socklen_t length) {
    header.msg_name = &address;
    header.msg_namelen = length;
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

Descriptor open_socket() {
  Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket.get() < 0) throw os_error("opening a Unix socket");
  return socket;
}

std::string random_name() {
  std::random_device random;
  return text("goc10d-", random(), "-", random(), "-", random());
}

}  // namespace

PeerSocket::PeerSocket() : name_(random_name()), socket_(open_socket()), probe_(open_socket()) {
  int on = 1;
  Address address(name_);
  if (setsockopt(socket_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      bind(socket_.get(), address.get(), address.length) != 0) {
    throw os_error("binding a Unix socket");
  }
}

bool PeerSocket::reaches(const std::string& name) const {
  Address address(name);
  return connect(probe_.get(), address.get(), address.length) == 0 || errno != ECONNREFUSED;
}

bool PeerSocket::send(const std::string& name, int fd) const {
  Address address(name);
  Envelope envelope(address.un, address.length);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof fd);
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  envelope.header.msg_controllen = fd < 0 ? 0 : CMSG_SPACE(sizeof fd);
  if (sendmsg(socket_.get(), &envelope.header, MSG_NOSIGNAL) >= 0) return true;
  if (errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS || errno == ECONNREFUSED) {
    return false;
  }
  throw os_error("sending on a Unix socket");
}

std::optional<PeerSocket::Message> PeerSocket::receive(std::chrono::milliseconds most) const {
  pollfd readable{socket_.get(), POLLIN, 0};
  poll(&readable, 1, static_cast<int>(most.count()));
  sockaddr_un from{};
  Envelope envelope(from, sizeof from);
  msghdr& header = envelope.header;
  if (recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC) < 0) {
    if (errno == EAGAIN || errno == EINTR) return std::nullopt;
    throw os_error("receiving on a Unix socket");
  }

  Message message{"", false, Descriptor()};
  if (header.msg_namelen > kNameOffset && from.sun_path[0] == 0) {
    message.sender.assign(&from.sun_path[1], header.msg_namelen - kNameOffset);
  }
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_type == SCM_CREDENTIALS) {
      ucred credentials{};
      std::memcpy(&credentials, CMSG_DATA(part), sizeof credentials);
      message.same_user = credentials.uid == getuid();
    } else if (part->cmsg_type == SCM_RIGHTS) {
      // Padding leaves room for a second descriptor, which must not leak.
      for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
        int fd = -1;
        std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
        message.file = Descriptor(fd);
      }
    }
  }
  return message;
}

}  // namespace goc10d::shm
