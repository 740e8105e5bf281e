// The address at which a rank listens for the ranks of other hosts.
#pragma once

#include <string>

#include "core/process_group.h"

namespace goc10d::remote {

struct OwnAddress {
  std::string ip;
  bool spans_hosts = false;  // whether the group does
};

// Returns one that the others can reach, or else that of loopback. All ranks call it.
OwnAddress find_address(const Membership& membership);
// The same, but it throws if there is none. `variable` is the one in which users name an interface
// instead.
OwnAddress choose_address(const Membership& membership, const char* variable);

bool is_loopback(const std::string& address);

// The first of the interfaces that the variable lists, or "".
std::string named_interface(const char* variable);
// An address of that interface, IPv4 if it has one, or "".
std::string interface_address(const std::string& name);

// The address to which the descriptor is bound, or "" if it is no such socket.
std::string local_address(int fd);

// Says that connecting to the sockaddr with these bytes has failed with that errno.
std::string failed_connection(const std::string& bytes, int error);

}  // namespace goc10d::remote
