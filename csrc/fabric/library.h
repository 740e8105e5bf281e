// Finding and loading libfabric.
#pragma once

#include <memory>
#include <string>

#include "third_party/fabric_abi.h"

namespace goc10d::fabric {

struct FreeInfo {
  void operator()(abi::fi_info* info) const;
};
using Info = std::unique_ptr<abi::fi_info, FreeInfo>;

struct Library : abi::Functions {
  std::string description;

  // The provider's connected endpoints at this host's `address`, or at any if that is empty. The
  // caller frees the result.
  abi::fi_info* search(const std::string& address, int port = 0) const;
  // Throws kUnavailable for a negative `code`.
  void check(ssize_t code, const char* function) const;
};

// Loads it on first use. Throws kUnavailable if there is none, or it has no fitting provider.
const Library& library();

}  // namespace goc10d::fabric
