// The address by which a rank reached the store is one that the other hosts can reach too, except
// on the store's own host, where it may be loopback: Debian maps a host's name to 127.0.1.1.
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "core/os.h"
#include "core/text.h"
#include "platform/descriptors.h"
#include "platform/host.h"
#include "remote/address.h"

namespace goc10d::remote {
namespace {

constexpr const char* kLoopback = "127.0.0.1";

bool is_ipv6(const std::string& address) { return address.find(':') != std::string::npos; }

std::string to_text(const sockaddr* address, socklen_t length) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address, length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

// The source address of this host's route to the peer, or "". Connecting UDP sends nothing.
std::string address_towards(const std::string& peer) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(peer.c_str(), "9", &hints, &found) != 0) return "";
  std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, &freeaddrinfo);
  Descriptor probe = platform::open_socket(found->ai_family, SOCK_DGRAM);
  bool routed = ::connect(probe.get(), found->ai_addr, found->ai_addrlen) == 0;
  return routed ? local_address(probe.get()) : "";
}

// The first address of that family on an interface that `fits`, or "".
template <class Fits>
std::string first_address(int family, Fits fits) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return "";
  std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, &freeifaddrs);
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr != nullptr && each->ifa_addr->sa_family == family && fits(*each)) {
      return to_text(each->ifa_addr,
                     family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    }
  }
  return "";
}

std::string first_outward_address() {
  return first_address(AF_INET, [](const ifaddrs& each) {
    return (each.ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
  });
}

}  // namespace

bool is_loopback(const std::string& address) {
  return address.rfind("127.", 0) == 0 || address == "::1";
}

std::string named_interface(const char* variable) {
  std::string names = goc10d::variable(variable);
  size_t start = std::min(names.find_first_not_of(" \t\r\n"), names.size());
  return names.substr(start, names.find_first_of(", \t\r\n", start) - start);
}

std::string interface_address(const std::string& name) {
  auto named = [&](const ifaddrs& each) { return each.ifa_name == name; };
  std::string ipv4 = first_address(AF_INET, named);
  return ipv4.empty() ? first_address(AF_INET6, named) : ipv4;
}

std::string local_address(int fd) {
  sockaddr_storage storage{};
  auto* local = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  return getsockname(fd, local, &length) == 0 ? to_text(local, length) : "";
}

std::string failed_connection(const std::string& bytes, int error) {
  sockaddr_storage storage{};
  auto length =
      static_cast<socklen_t>(bytes.copy(reinterpret_cast<char*>(&storage), sizeof storage));
  const auto* address = reinterpret_cast<const sockaddr*>(&storage);
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, length, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV);
  std::string host = to_text(address, length);
  return text("connecting to ", is_ipv6(host) ? "[" + host + "]" : host, ":", port.data(),
              " failed: ", std::generic_category().message(error));
}

OwnAddress find_address(const Membership& membership) {
  std::string host = platform::host_id() + " ";
  const std::string& known = membership.address;
  std::string guess = known.empty() ? first_outward_address() : known;
  std::vector<std::string> all =
      all_gather(membership.store, "address", membership.rank, membership.size, host + guess);
  auto is_near = [&](const std::string& entry) { return entry.rfind(host, 0) == 0; };
  auto address_of = [](const std::string& entry) { return entry.substr(entry.find(' ') + 1); };

  // Only addresses of one family can be connected, so one rank's address settles it for all.
  if (std::all_of(all.begin(), all.end(), is_near)) {
    if (known.empty()) return {kLoopback, false};
    std::string first = address_of(all[0]);
    return {is_ipv6(first) == is_ipv6(known) ? known : first, false};
  }
  auto lead = std::find_if(all.begin(), all.end(), [&](const std::string& entry) {
    return !address_of(entry).empty() && !is_loopback(address_of(entry));
  });
  std::string chosen;
  if (lead != all.end()) {
    bool fits =
        !known.empty() && !is_loopback(known) && is_ipv6(known) == is_ipv6(address_of(*lead));
    chosen = fits ? known : address_towards(address_of(*lead));
  }
  return {chosen.empty() ? kLoopback : chosen, true};
}

OwnAddress choose_address(const Membership& membership, const char* variable) {
  OwnAddress chosen = find_address(membership);
  if (std::string interface = named_interface(variable); !interface.empty()) {
    chosen.ip = interface_address(interface);
    if (chosen.ip.empty()) {
      throw Error(Code::kUnavailable,
                  text(variable, "=", interface, " names no interface with an address"));
    }
  } else if (chosen.spans_hosts && chosen.ip == kLoopback) {
    throw Error(
        Code::kUnavailable,
        text("the job spans hosts, but this one has no address that the others can reach: set ",
             variable, ", or MASTER_ADDR to an address other than loopback"));
  }
  return chosen;
}

}  // namespace goc10d::remote
