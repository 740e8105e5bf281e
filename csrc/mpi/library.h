// Finding and loading the MPI library that goes with the launcher.
#pragma once

#include <array>
#include <csignal>
#include <string>

#include "core/shared_library.h"
#include "third_party/mpi_abi.h"

namespace goc10d::mpi {

struct Library : Functions, Constants {
  SharedLibrary file;
  std::string description;

  // Throws unless `code` is success.
  void check(int code, const char* function) const;
  // Follows MPI_Finalize. No function may be called afterwards.
  void run_exit_handlers() const;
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
