// The backend on MPI, which is loaded at run time.
#pragma once

#include <memory>
#include <string>

#include "remote/remote_group.h"

namespace goc10d::mpi {

// The library's name and version. Throws kUnavailable if there is none.
std::string version();

// Whether an MPI launcher started this process, and its library loads.
bool usable();

// Joins a group of any ranks of the MPI job, on a communicator of its own.
std::unique_ptr<remote::RemoteGroup> join(const Membership& membership);

// Joins a group of all ranks of the MPI job, which needs no store.
std::unique_ptr<remote::RemoteGroup> join_world(const Membership& membership);

// See goc10d_mpi_finalize.
void finalize(Clock::duration timeout);

}  // namespace goc10d::mpi
