// The backend for NVIDIA GPUs.
//
// NCCL moves data between GPUs and does nothing else: it does not compare calls, and cannot say
// which rank is late or dead. So it runs beside a group that works on the host, which does both,
// carries the unique ids, and serves the tensors that are not on a GPU.
#pragma once

#include <memory>
#include <string>

#include "core/process_group.h"

namespace goc10d::nccl {

// For example "NCCL 2.29.3". Throws kUnavailable, with the reason, if NCCL cannot run here.
std::string version();

// A group whose CUDA tensors all go through NCCL. Throws kUnavailable on every rank if one cannot.
std::unique_ptr<ProcessGroup> join(std::unique_ptr<ProcessGroup> host,
                                   const Membership& membership);

// A group that hands NCCL the collectives that suit it, or `host` itself if some rank has no NCCL.
// CUDA stays uninitialised until a call brings a CUDA tensor.
std::unique_ptr<ProcessGroup> accelerate(std::unique_ptr<ProcessGroup> host,
                                         const Membership& membership);

}  // namespace goc10d::nccl
