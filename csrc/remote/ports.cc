#include "remote/ports.h"

#include <charconv>
#include <random>

#include "core/errors.h"
#include "core/os.h"
#include "core/text.h"

namespace goc10d::remote {
namespace {

constexpr const char* kLowVariable = "FI_TCP_PORT_LOW_RANGE";
constexpr const char* kHighVariable = "FI_TCP_PORT_HIGH_RANGE";
constexpr int kHighestPort = 65535;

// How often a range is tried. Two processes that listen on a port at once can both fail.
constexpr int kPasses = 3;

// Drops what files of variables leave around a value.
std::string trimmed(const char* name) {
  constexpr const char* kAround = " \t\r\n\"'";
  std::string value = variable(name);
  value.erase(0, value.find_first_not_of(kAround));
  return value.erase(value.find_last_not_of(kAround) + 1);
}

int read_port(const char* name, int lowest) {
  std::string value = trimmed(name);
  const char* end = value.data() + value.size();
  int port = 0;
  if (std::from_chars(value.data(), end, port).ptr != end || port < lowest || port > kHighestPort) {
    throw Error(Code::kInvalid,
                text(kLowVariable, " and ", kHighVariable, " give no range of ports: ", name, "=\"",
                     value, "\": want a whole number from ", lowest, " to ", kHighestPort));
  }
  return port;
}

}  // namespace

std::string PortRange::describe() const {
  return text(kLowVariable, "=", low, " to ", kHighVariable, "=", high);
}

std::optional<PortRange> port_range() {
  if (trimmed(kLowVariable).empty() && trimmed(kHighVariable).empty()) return std::nullopt;
  int low = read_port(kLowVariable, 1);
  return PortRange{low, read_port(kHighVariable, low)};
}

void listen_on_free_port(const std::function<bool(int port)>& listen) {
  std::optional<PortRange> range = port_range();
  if (!range) {
    if (listen(0)) return;
    throw Error(Code::kUnavailable, "this host has no free port left");
  }
  int size = range->high - range->low + 1;
  std::random_device source;  // so that ranks which start together seldom try the same port
  int first = std::uniform_int_distribution(0, size - 1)(source);
  for (int i = 0; i < kPasses * size; i++) {
    if (listen(range->low + (first + i) % size)) return;
  }
  throw Error(Code::kUnavailable,
              text("every port from ", range->describe(),
                   " is in use: a host needs two for each of its ranks, four in an elastic job, "
                   "and one for the store"));
}

}  // namespace goc10d::remote
