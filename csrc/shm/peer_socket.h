// A rank's Unix datagram socket, under a random abstract name.
//
// It carries file descriptors between ranks, and it shows that the rank lives: the kernel drops the
// name when the process ends. So a group needs two descriptors per rank, whatever its size.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "core/os.h"

namespace goc10d::shm {

class PeerSocket {
 public:
  // The kernel vouches for the sender's name and user.
  struct Message {
    std::string sender;
    bool same_user;
    Descriptor file;
  };

  PeerSocket();

  const std::string& name() const { return name_; }

  // Whether a socket of that name exists. Any thread may ask.
  bool reaches(const std::string& name) const;

  // Sends a message, with `fd` unless that is negative. Returns false if it could not go now.
  bool send(const std::string& name, int fd) const;

  std::optional<Message> receive(std::chrono::milliseconds most) const;

 private:
  std::string name_;
  Descriptor socket_;
  Descriptor probe_;
};

}  // namespace goc10d::shm
