#include "fabric/library.h"

#include <cstdlib>
#include <cstring>
#include <sstream>
#include <vector>

#include "core/os.h"
#include "core/shared_library.h"
#include "fabric/backend.h"
#include "platform/host.h"
#include "remote/registration_cache.h"

namespace goc10d::fabric {
namespace {

SharedLibrary open_file() {
  std::vector<std::string> candidates{"libfabric.so.1"};
  if (std::string conda = variable("CONDA_PREFIX"); !conda.empty()) {
    candidates.push_back(conda + "/lib/libfabric.so.1");
  }
  if (std::string chosen = variable("C10D_FABRIC_LIBRARY"); !chosen.empty()) candidates = {chosen};
  try {
    return SharedLibrary(candidates);
  } catch (const Error& error) {
    throw Error(Code::kUnavailable, text(kHowToInstall, ": ", error.what()));
  }
}

// The settings of tcp apply to net too, which reads them under other names.
void pass_settings_to_net() {
  for (const char* name : {"IFACE", "STAGING_SBUF_SIZE"}) {
    std::string value = variable(text("FI_TCP_", name).c_str());
    if (value.empty()) continue;
    setenv(text("FI_NET_", name).c_str(), value.c_str(), 0);  // NOLINT(concurrency-mt-unsafe)
  }
}

// The engine that is tcp from 1.18 on is called net in 1.17. The older tcp there wakes its own
// queue for each completion, which costs several system calls for each message.
bool prefers_net(const Library& library) { return library.fi_version() == (1 << 16 | 17); }

// Before 1.12 fi_connect blocks, so a host that drops packets would freeze all groups for minutes.
void require_recent(uint32_t version, const SharedLibrary& file) {
  if (version >= (1 << 16 | 12)) return;
  throw Error(
      Code::kUnavailable,
      text(file.name(), " is libfabric ", version >> 16, ".", version & 0xffff,
           ", and goc10d needs 1.12 or later: install conda-forge's libfabric, and name its "
           "libfabric.so.1 in C10D_FABRIC_LIBRARY"));
}

// That value is meant for NCCL's plug-in, which compares it with exactly this, so it has to stay.
bool is_for_nccl(const std::string& provider) {
  std::string word;
  std::istringstream(provider) >> word;
  return word == "efa";
}

Library load() {
  platform::require_linux("fabric");
  HandlersKept handlers;
  remote::disable_registration_caches();
  // With this buffer, tcp completes a send whose last bytes have yet to reach the kernel, and they
  // are lost if the process then ends.
  setenv("FI_TCP_STAGING_SBUF_SIZE", "0", 0);  // NOLINT(concurrency-mt-unsafe)
  pass_settings_to_net();
  // libfabric would take an empty list to allow no provider.
  if (variable("FI_PROVIDER").empty()) unsetenv("FI_PROVIDER");  // NOLINT(concurrency-mt-unsafe)
  require_descriptors(4);  // or the library would seem to be missing
  SharedLibrary file = open_file();
  Library library{};
  file.load_with(platform::find_symbol, library.fi_version, "fi_version", abi::kOtherSymbols);
  uint32_t version = library.fi_version();
  require_recent(version, file);
  file.load_with(platform::find_symbol, library.fi_strerror, "fi_strerror", abi::kOtherSymbols);
  file.load_with(platform::find_symbol, library.fi_getinfo, "fi_getinfo", abi::kInfoSymbols);
  file.load_with(platform::find_symbol, library.fi_dupinfo, "fi_dupinfo", abi::kInfoSymbols);
  file.load_with(platform::find_symbol, library.fi_freeinfo, "fi_freeinfo", abi::kInfoSymbols);
  file.load_with(platform::find_symbol, library.fi_fabric, "fi_fabric", abi::kFabricSymbol);

  // The first search starts the providers, which may replace handlers too.
  abi::fi_info* found = library.search("");
  library.description = text("libfabric ", version >> 16, ".", version & 0xffff, ", provider ",
                             found->fabric_attr->prov_name, " (", file.name(), ")");
  library.fi_freeinfo(found);
  return library;
}

}  // namespace

const Library& library() {
  static const auto* loaded = new Library(load());  // never destroyed: threads may outlive main
  return *loaded;
}

void FreeInfo::operator()(abi::fi_info* info) const { library().fi_freeinfo(info); }

// The hints offer no mode, so a provider that needs memory to be registered does not answer.
abi::fi_info* Library::search(const std::string& address, int port) const {
  std::string provider = variable("FI_PROVIDER");  // which libfabric applies itself
  bool ignored = is_for_nccl(provider);
  uint64_t flags = ignored ? abi::kHiddenProviders : 0;
  abi::fi_info* hints = fi_dupinfo(nullptr);
  if (hints == nullptr) throw std::bad_alloc();
  hints->caps = abi::kMsg;
  hints->ep_attr->type = abi::kEpMsg;
  abi::fi_info* found = nullptr;
  auto ask_for = [&](const char* name) {
    std::free(hints->fabric_attr->prov_name);
    hints->fabric_attr->prov_name = provider.empty() || ignored ? strdup(name) : nullptr;
    return address.empty() ? fi_getinfo(abi::kVersion, nullptr, nullptr, flags, hints, &found)
                           : fi_getinfo(abi::kVersion, address.c_str(), text(port).c_str(),
                                        flags | abi::kSource, hints, &found);
  };
  int code = prefers_net(*this) && ask_for("net") == 0 ? 0 : ask_for("tcp");
  fi_freeinfo(hints);
  if (code == 0) return found;
  throw Error(Code::kUnavailable,
              text("libfabric has no connected endpoints",
                   provider.empty() ? " of its tcp provider" : " with FI_PROVIDER=" + provider,
                   address.empty() ? "" : " at " + address, ": ", fi_strerror(-code),
                   provider.empty() ? "" : "; unset it"));
}

void Library::check(ssize_t code, const char* function) const {
  if (code >= 0) return;
  throw Error(Code::kUnavailable,
              text(function, " failed: ", fi_strerror(static_cast<int>(-code))));
}

}  // namespace goc10d::fabric
