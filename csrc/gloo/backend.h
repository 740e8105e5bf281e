// The backends on Gloo. Without the library, absent.cc stands in for the other files.
#pragma once

#include <memory>
#include <string>

#include "remote/remote_group.h"

namespace goc10d::gloo {

constexpr const char* kHowToBuild = "install libgloo-dev and build with -tags gloo";

bool built();

// The rest throw kUnavailable unless built.
std::string version();

std::unique_ptr<remote::RemoteGroup> join(const Membership& membership);

// Throws kUnavailable unless that major version of PyTorch goes with our generation of Gloo.
std::string version_for_pytorch(int major_version);

// Joins a Gloo group of PyTorch.
std::unique_ptr<ProcessGroup> join_pytorch(const Membership& membership, int major_version);

}  // namespace goc10d::gloo
