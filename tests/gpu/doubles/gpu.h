// What the double of NCCL uses of the double of the driver.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>

namespace doubles {

constexpr int kHost = -1;

// The device of this thread's current context, or kHost.
int current_device();

int device_of(CUstream stream);
void enqueue(CUstream stream, std::function<void()> work);

// Whether a call is waiting for all work on another GPU, which blocks this process's launches.
bool is_launch_blocked(int device);

// The memory behind a range of device addresses, for a kernel in the device's primary context.
// Null, and a violation, unless they are all in one live allocation that it can reach. Work on a
// stream asks when it runs, to catch an early free.
std::byte* reach(const void* address, size_t bytes, int device);

}  // namespace doubles
