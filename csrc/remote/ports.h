// The ports on which a rank may listen. The Go side reads them in
// internal/membership/rendezvous/ports.go.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace goc10d::remote {

struct PortRange {
  int low;
  int high;  // included

  // As the user has set it.
  std::string describe() const;
};

// What FI_TCP_PORT_LOW_RANGE and FI_TCP_PORT_HIGH_RANGE give. Throws kInvalid if only one is set or
// they make no range, where libfabric would go on with any port.
std::optional<PortRange> port_range();

// Calls `listen` with ports of the range until it returns true, or with 0 if there is no range.
// It returns false for a port that is in use. Throws kUnavailable if all are.
void listen_on_free_port(const std::function<bool(int port)>& listen);

}  // namespace goc10d::remote
