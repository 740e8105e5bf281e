// The address at which a rank listens for the ranks of other hosts.
#pragma once

#include <string>

#include "core/process_group.h"

namespace goc10d::remote {

// Returns one that the others can reach. All ranks call it. `variable` is the one in which users
// name an interface instead, and if that is set the address may be empty.
std::string choose_address(const Membership& membership, const char* variable);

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
