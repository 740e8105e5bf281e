// Finding and loading the MPI library that goes with the launcher.
#pragma once

#include <array>
#include <csignal>
#include <string>

#include "third_party/mpi_abi.h"

namespace goc10d::mpi {

struct Library : Functions, Constants {
  std::string description;

  // Throws unless `code` is success.
  void check(int code, const char* function) const;
};

// Loads it on first use. Throws kUnavailable if there is none.
const Library& library();

bool launched_by_mpi();

// Puts back the signal handlers that are replaced during its life. UCX, which MPI libraries load,
// takes SIGSEGV and others, and Go could no longer recover from a nil dereference.
class HandlersKept {
 public:
  HandlersKept();
  HandlersKept(const HandlersKept&) = delete;
  HandlersKept& operator=(const HandlersKept&) = delete;
  ~HandlersKept();

 private:
  std::array<struct sigaction, NSIG> before_{};
};

}  // namespace goc10d::mpi
