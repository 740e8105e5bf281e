//go:build gloo

#include "gloo/connection.h"

#include <gloo/config.h>
#include <gloo/transport/tcp/device.h>

#include <cstdlib>
#include <utility>

#include "core/os.h"
#include "core/text.h"
#include "gloo/backend.h"
#include "gloo/batch_policy_linux.h"

namespace goc10d::gloo {
namespace {

// Gloo cannot be interrupted while it links two ranks. Both are known to be there by then, so
// only a firewall or a sudden death makes it wait this long.
constexpr std::chrono::seconds kLinkTimeout{30};

class StoreAdapter final : public ::gloo::rendezvous::Store {
 public:
  StoreAdapter(goc10d::Store& store, const std::string& prefix) : store_(store, prefix) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    store_.set(key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    std::string value = store_.get(key);
    return {value.begin(), value.end()};
  }
  // Gloo waits only for keys that it then gets, which waits as well.
  void wait(const std::vector<std::string>& /*keys*/) override {}
  void wait(const std::vector<std::string>& /*keys*/,
            const std::chrono::milliseconds& /*timeout*/) override {}

 private:
  PrefixStore store_;
};

}  // namespace

bool built() { return true; }

std::string version() {
  return text(
      "Gloo ", GLOO_VERSION_MAJOR, ".", GLOO_VERSION_MINOR, ".", GLOO_VERSION_PATCH,
      kCurrentGloo ? ", the generation of PyTorch 2.14" : ", the generation of PyTorch 1.13");
}

Device open_device(const std::string& address) {
  const char* variable = std::getenv("GLOO_SOCKET_IFNAME");  // NOLINT(concurrency-mt-unsafe)
  std::string names = variable != nullptr ? variable : "";
  size_t start = std::min(names.find_first_not_of(" \t\r\n"), names.size());
  ::gloo::transport::tcp::attr attr;
  attr.iface = names.substr(start, names.find_first_of(", \t\r\n", start) - start);
  attr.hostname = address;
  try {
    SignalsBlocked blocked;
    BatchPolicy batch;
    return ::gloo::transport::tcp::CreateDevice(attr);
  } catch (const std::exception& error) {
    std::string where = attr.iface.empty()
                            ? text("address \"", address, "\" (set GLOO_SOCKET_IFNAME)")
                            : text("GLOO_SOCKET_IFNAME=", attr.iface);
    throw Error(Code::kUnavailable, text("Gloo cannot listen on ", where, ": ", error.what()));
  }
}

Context connect(const Membership& membership, Device device, const std::string& prefix) {
  auto context = std::make_shared<::gloo::rendezvous::Context>(membership.rank, membership.size);
  context->setTimeout(std::chrono::ceil<std::chrono::milliseconds>(
      std::min<Clock::duration>(membership.watch.timeout(), kLinkTimeout)));
  auto store = std::make_shared<StoreAdapter>(membership.store, prefix);
  try {
#ifdef GLOO_SHARED_STORE
    context->connectFullMesh(store, device);
#else
    context->connectFullMesh(*store, device);
#endif
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(Code::kPeerLost,
                text("Gloo could not link the ranks; check the firewall and GLOO_SOCKET_IFNAME: ",
                     error.what()));
  }
  return context;
}

Ticker::Ticker() {
  SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
}

Ticker::~Ticker() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Ticker::run() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, Watch::kTick, [&] { return stopping_; })) {
    if (tick_) {
      tick_();
    } else {
      resting_ = true;
      changed_.wait(lock, [&] { return stopping_ || !resting_; });
    }
  }
}

Ticker::Subscription::Subscription(Ticker& ticker, std::function<void()> tick) : ticker_(ticker) {
  std::lock_guard lock(ticker_.mutex_);
  ticker_.tick_ = std::move(tick);
  if (std::exchange(ticker_.resting_, false)) ticker_.changed_.notify_one();
}

Ticker::Subscription::~Subscription() {
  std::lock_guard lock(ticker_.mutex_);
  ticker_.tick_ = nullptr;
}

}  // namespace goc10d::gloo
