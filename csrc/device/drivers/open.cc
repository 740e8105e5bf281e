// Finds the driver of a device.
#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "core/errors.h"
#include "core/text.h"
#include "device/drivers/cuda.h"
#include "device/drivers/virtual.h"

namespace goc10d {

std::string describe(Device device) {
  if (device.host()) return "cpu";
  return text(device.type == Device::kCuda ? "cuda:" : "virtual:", device.index);
}

namespace device {
namespace {

constexpr int kMaxDevices = 256;  // of one type

}  // namespace

int count(Device::Type type) {
  if (type == Device::kCuda) return std::min(count_cuda(), kMaxDevices);
  return type == Device::kVirtual ? kVirtualDevices : 1;
}

Driver& open(Device device) {
  static std::array<std::array<std::atomic<Driver*>, kMaxDevices>, 2> drivers;
  static std::mutex opening;

  require(!device.host(), "the host has no driver");
  if (device.index < 0) throw Error(Code::kInvalid, describe(device) + " has a negative index");
  bool cuda = device.type == Device::kCuda;
  auto& slots = drivers[cuda ? 0 : 1];
  if (device.index < kMaxDevices && slots[device.index] != nullptr) return *slots[device.index];

  if (int present = count(device.type); device.index >= present) {
    throw Error(Code::kUnavailable, text("there is no ", describe(device), "; the last is ",
                                         describe({device.type, present - 1})));
  }
  std::lock_guard lock(opening);
  if (slots[device.index] == nullptr) {
    slots[device.index] = (cuda ? open_cuda(device.index) : open_virtual(device.index)).release();
  }
  return *slots[device.index];
}

}  // namespace device
}  // namespace goc10d
