// Opening and finding descriptors, so that no child process inherits one.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "core/os.h"

namespace goc10d::platform {

std::vector<int> open_descriptors();

// Libraries open descriptors that a child process would inherit, and do not give them out. A child
// that kept a rank's sockets open would hide its death. Go and this library open none such.
class NewDescriptors {
 public:
  NewDescriptors() : before_(inheritable()) {}

  // Applies to the inheritable descriptors that were opened since construction and pass `filter`.
  void close_on_exec(const std::function<bool(int)>& filter) const;

 private:
  static std::set<int> inheritable();

  std::set<int> before_;
};

bool is_socket(int fd);

// The bytes of the sockaddr that a TCP socket is connecting to, or "" once that host has answered.
std::string connecting_to(int fd);

// The descriptor is negative after a failure.
Descriptor open_socket(int family, int type);

// A descriptor that is readable for good once it has been set.
class Latch {
 public:
  Latch();

  int fd() const { return read_end_.get(); }
  void set();

 private:
  Descriptor read_end_;
  Descriptor write_end_;  // unless one descriptor serves as both
};

// The folder that has an entry for each open descriptor.
extern const char* const kDescriptorFolder;

}  // namespace goc10d::platform
