#include "hybrid/backend.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/text.h"
#include "fabric/backend.h"
#include "gloo/backend.h"
#include "hybrid/hybrid_group.h"
#include "mpi/backend.h"
#include "platform/host.h"
#include "remote/address.h"
#include "remote/remote_group.h"
#include "shm/shm.h"

namespace goc10d::hybrid {
namespace {

using remote::RemoteGroup;

// The ranks of other hosts that run on the same kernel as the host `own`.
int count_competitors(const std::vector<std::string>& ids, const std::string& own) {
  std::string kernel = own.substr(0, own.find('/') + 1);
  return static_cast<int>(std::count_if(ids.begin(), ids.end(), [&](const std::string& id) {
    return id != own && id.rfind(kernel, 0) == 0;
  }));
}

Hosts find_hosts(const std::vector<std::string>& ids) {
  std::map<std::string, size_t> numbers;
  Hosts hosts;
  for (int rank = 0; rank < static_cast<int>(ids.size()); rank++) {
    auto [number, is_new] = numbers.emplace(ids[rank], hosts.size());
    if (is_new) hosts.emplace_back();
    hosts[number->second].push_back(rank);
  }
  return hosts;
}

bool has_fabric() {
  try {
    return !fabric::version().empty();
  } catch (const Error&) {
    return false;
  }
}

// A user who has chosen an interface for Gloo alone does not want the traffic on another.
bool is_set_up_for_gloo() {
  return !remote::named_interface("GLOO_SOCKET_IFNAME").empty() &&
         remote::named_interface("FI_TCP_IFACE").empty();
}

// MPI serves a job that has no network address, and so found each other through it, or that was
// built without Gloo. Otherwise libfabric is loaded, and preferred for being faster than Gloo.
std::unique_ptr<RemoteGroup> join_remote(const Membership& membership, const Hosts& hosts) {
  auto share = [&](const char* key, const std::string& letters) {
    return all_gather(membership.store, key, membership.rank, membership.size, letters);
  };
  auto all_have = [](const std::vector<std::string>& all, char letter) {
    return std::all_of(all.begin(), all.end(), [&](const std::string& theirs) {
      return theirs.find(letter) != std::string::npos;
    });
  };
  std::vector<std::string> all =
      share("engines", text(gloo::built() ? "g" : "", mpi::usable() ? "m" : "",
                            membership.address.empty() ? "" : "a"));
  bool with_gloo = all_have(all, 'g');
  if (all_have(all, 'm') && !(with_gloo && all_have(all, 'a'))) return mpi::join(membership);
  if (with_gloo &&
      !all_have(share("libfabric", !is_set_up_for_gloo() && has_fabric() ? "f" : "-"), 'f')) {
    return gloo::join(membership);
  }
  try {
    fabric::version();
  } catch (const Error& error) {
    throw Error(Code::kUnavailable,
                text("the job spans ", hosts.size(), " hosts (rank ", hosts[1][0],
                     " is not on rank 0's), which needs libfabric on each: ", error.what()));
  }
  return fabric::join(membership);
}

}  // namespace

std::unique_ptr<ProcessGroup> join(const Membership& membership) {
  std::vector<std::string> ids =
      all_gather(membership.store, "hosts", membership.rank, membership.size, platform::host_id());
  Hosts hosts = find_hosts(ids);
  if (hosts.size() == 1) return shm::join(membership);
  std::unique_ptr<RemoteGroup> remote = join_remote(membership, hosts);
  if (hosts.size() == static_cast<size_t>(membership.size)) return remote;
  return std::make_unique<HybridGroup>(std::move(remote), std::move(hosts),
                                       count_competitors(ids, ids[membership.rank]), membership);
}

}  // namespace goc10d::hybrid
