// Devices that keep their memory on the host, but are as strict as real ones.
//
// Their addresses cannot be dereferenced, a kernel takes only its own device's memory, and queued
// work does not run until someone waits for it, so that a missing wait fails every time.
#pragma once

#include <memory>

#include "device/device.h"

namespace goc10d::device {

constexpr int kVirtualDevices = 16;

std::unique_ptr<Driver> open_virtual(int index);

}  // namespace goc10d::device
