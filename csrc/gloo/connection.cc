//go:build gloo && linux && !goc10d_posix

#include "gloo/connection.h"

#include <fcntl.h>
#include <gloo/config.h>
#include <gloo/transport/tcp/device.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <set>
#include <stdexcept>
#include <utility>

#include "core/os.h"
#include "core/presence.h"
#include "core/text.h"
#include "gloo/backend.h"
#include "platform/batch_policy_linux.h"
#include "platform/descriptors.h"
#include "remote/address.h"
#include "remote/ports.h"

namespace goc10d::gloo {
namespace {

class StoreAdapter final : public ::gloo::rendezvous::Store {
 public:
  StoreAdapter(goc10d::Store& store, const std::string& prefix) : store_(store, prefix) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    store_.set(key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    linking_ = kNoRank;
    std::string value = store_.get(key);
    int peer = kNoRank;
    std::from_chars(key.data(), key.data() + key.size(), peer);
    linking_ = peer;
    return {value.begin(), value.end()};
  }
  // Gloo waits only for keys that it then gets, which waits as well.
  void wait(const std::vector<std::string>& /*keys*/) override {}
  void wait(const std::vector<std::string>& /*keys*/,
            const std::chrono::milliseconds& /*timeout*/) override {}

  // Before 2025, Gloo gets the key that is a peer's number, and then links to that peer.
  int linking() const { return linking_; }

 private:
  PrefixStore store_;
  std::atomic<int> linking_ = kNoRank;
};

#ifdef GLOO_SHARED_STORE

// This generation makes its pairs as it links them, so no other thread may touch them.
void link_all(::gloo::rendezvous::Context& context, const Membership& membership, Device device,
              const std::string& prefix) {
  context.connectFullMesh(std::make_shared<StoreAdapter>(membership.store, prefix), device);
}

#else

// Gloo waits for a peer to connect without looking up, and only closing the pair ends that wait.
// The pairs are out of reach until all are linked, except for the device that makes them.
class PairCloser final : public ::gloo::transport::Device,
                         public std::enable_shared_from_this<PairCloser> {
 public:
  using Pairs = ::gloo::transport::Context;

  explicit PairCloser(gloo::Device device) : device_(std::move(device)) {}

  std::string str() const override { return device_->str(); }
  const std::string& getPCIBusID() const override { return device_->getPCIBusID(); }
  std::shared_ptr<Pairs> createContext(int rank, int size) override {
    pairs_ = device_->createContext(rank, size);
    return pairs_;
  }

  // Another thread may call it once Gloo has begun to link.
  void close(int peer) {
    if (closed_.insert(peer).second) pairs_->getPair(peer)->close();
  }

  // In the generation of 2023, closing a pair does not cancel its connection attempt. Gloo's thread
  // writes to the pair whenever that attempt ends, so the pair and its device can never be freed.
  void leak_closed_pairs() {
    if (closed_.empty()) return;
    for (int peer = 0; peer < pairs_->size; peer++) {
      if (closed_.count(peer) == 0) pairs_->getPair(peer).reset();
    }
    leaked_ = shared_from_this();
  }

 private:
  gloo::Device device_;
  std::shared_ptr<Pairs> pairs_;
  std::set<int> closed_;
  std::shared_ptr<PairCloser> leaked_;
};

// Returns null if this rank only waits for the peer, which may itself be waiting for another.
// Gloo's new sockets are those that are yet to be closed on exec.
std::exception_ptr unanswered_connection(int peer) {
  for (int fd : platform::open_descriptors()) {
    std::string address = platform::connecting_to(fd);
    if (address.empty() || fcntl(fd, F_GETFD) != 0) continue;
    return std::make_exception_ptr(
        lost(peer, Presence::kUnreachable, remote::failed_connection(address, ETIMEDOUT)));
  }
  return nullptr;
}

void link_all(::gloo::rendezvous::Context& context, const Membership& membership, Device device,
              const std::string& prefix) {
  // Gloo gives a pair five times its timeout. We keep that limit in its place, because a pair of
  // 2023 that timed out by itself ends the process if its connection attempt ends later.
  const auto limit = 5 * context.getTimeout();
  context.setTimeout(kNever);

  auto closer = std::make_shared<PairCloser>(std::move(device));
  Device as_device = closer;
  StoreAdapter store(membership.store, prefix);
  std::exception_ptr failure;
  int last_peer = kNoRank;
  Clock::time_point since;
  auto watch = [&] {
    int peer = store.linking();
    // Only a pair that is stuck is closed. Closing a linked one resets it, and Gloo ends the
    // process of a peer that accepts it afterwards.
    bool stuck = std::exchange(last_peer, peer) == peer && peer != kNoRank;
    if (!stuck) since = Clock::now();
    if (!failure) {
      if (Code why = membership.ctx.interrupted(); why != Code::kOk) {
        failure = std::make_exception_ptr(Error(why, "while Gloo linked the ranks"));
      } else if (Clock::now() - since >= limit) {
        failure = std::make_exception_ptr(std::runtime_error(text("no answer from rank ", peer)));
      } else if (Clock::now() - since >= membership.host_timeout) {
        failure = unanswered_connection(peer);
      }
    }
    if (stuck && failure) closer->close(peer);
  };
  try {
    Ticker ticker;
    Ticker::Subscription watching(ticker, watch);
    context.connectFullMesh(store, as_device);
  } catch (const std::exception&) {
    if (!failure) throw;
  }
  if (kGeneration == Generation::k2023) closer->leak_closed_pairs();
  if (failure) std::rethrow_exception(failure);
}

#endif

// Gloo leaves its ports to the kernel, and has no setting for them.
void require_any_port(const std::string& address) {
  std::optional<remote::PortRange> range = remote::port_range();
  if (!range || remote::is_loopback(address)) return;
  throw Error(Code::kUnavailable,
              text("Gloo cannot keep to the ports from ", range->describe(),
                   ": use the fabric backend, with FI_TCP_IFACE for GLOO_SOCKET_IFNAME, or unset "
                   "the range and admit all ports between the hosts"));
}

}  // namespace

bool built() { return true; }

std::string version() {
  return text("Gloo ", GLOO_VERSION_MAJOR, ".", GLOO_VERSION_MINOR, ".", GLOO_VERSION_PATCH,
              kGeneration == Generation::k2023 ? ", the generation of 2023, with the handshake"
                                               : ", the generation",
              " of PyTorch ", kTalksToPyTorch2 ? "2.14" : "1.13");
}

Device open_device(const std::string& address) {
  // These are for its event loop, its listener and the look-up of its address. Since 2023 the loop
  // also has a pipe.
  require_descriptors(kGeneration == Generation::kOriginal ? 3 : 5);
  ::gloo::transport::tcp::attr attr;
  attr.iface = remote::named_interface("GLOO_SOCKET_IFNAME");
  attr.hostname = address;
  require_any_port(attr.iface.empty() ? address : remote::interface_address(attr.iface));
  try {
    SignalsBlocked blocked;
    platform::BatchPolicy batch;
    return ::gloo::transport::tcp::CreateDevice(attr);
  } catch (const std::exception& error) {
    std::string where = attr.iface.empty()
                            ? text("address \"", address, "\" (set GLOO_SOCKET_IFNAME)")
                            : text("GLOO_SOCKET_IFNAME=", attr.iface);
    throw Error(Code::kUnavailable, text("Gloo cannot listen on ", where, ": ", error.what()));
  }
}

Context connect(const Membership& membership, Device device, const std::string& prefix) {
  require_descriptors(membership.size + 1);  // a socket for each peer, and a spare for accepting
  auto context = std::make_shared<::gloo::rendezvous::Context>(membership.rank, membership.size);
  context->setTimeout(std::chrono::ceil<std::chrono::milliseconds>(
      std::min<Clock::duration>(membership.ctx.timeout(), timeouts::kGlooConnect)));
  platform::NewDescriptors opened;
  try {
    link_all(*context, membership, std::move(device), prefix);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(Code::kPeerLost,
                text("Gloo could not link the ranks; check the firewall and GLOO_SOCKET_IFNAME: ",
                     error.what()));
  }
  opened.close_on_exec(platform::is_socket);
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
  while (!changed_.wait_for(lock, timeouts::kTick, [&] { return stopping_; })) {
    for (const std::function<void()>& tick : ticks_) tick();
    if (ticks_.empty()) {
      resting_ = true;
      changed_.wait(lock, [&] { return stopping_ || !resting_; });
    }
  }
}

Ticker::Subscription::Subscription(Ticker& ticker, std::function<void()> tick) : ticker_(ticker) {
  std::lock_guard lock(ticker_.mutex_);
  tick_ = ticker_.ticks_.insert(ticker_.ticks_.end(), std::move(tick));
  if (std::exchange(ticker_.resting_, false)) ticker_.changed_.notify_one();
}

Ticker::Subscription::~Subscription() {
  std::lock_guard lock(ticker_.mutex_);
  ticker_.ticks_.erase(tick_);
}

}  // namespace goc10d::gloo
