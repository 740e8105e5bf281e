// A group's part of the process's Worker, as a Transport.
#include "fabric/backend.h"

#include <sstream>
#include <utility>

#include "fabric/worker.h"
#include "remote/address.h"

namespace goc10d::fabric {
namespace {

constexpr const char* kInterfaceVariable = "FI_TCP_IFACE";
constexpr int kConnectionsPerPeer = 3;
constexpr size_t kStepBytes = 2 << 20;
constexpr size_t kShortBytes = 256 << 10;
static_assert(kShortBytes <= remote::kMaxPayloadBytes);

constexpr remote::Transport::Traits traits() {
  remote::Transport::Traits traits{"fabric"};
  traits.step_bytes = kStepBytes;
  traits.payload_bytes = remote::kMaxPayloadBytes;
  traits.short_bytes = kShortBytes;
  traits.interruptible = traits.progress_thread = traits.lazy = true;
  return traits;
}

std::string to_text(const Address& address) {
  std::string words = text(address.process, " ", address.group);
  for (unsigned char byte : address.name) words += text(" ", unsigned{byte});
  return words;
}

Address parse_address(const std::string& words) {
  Address address{};
  std::istringstream in(words);
  in >> address.process >> address.group;
  for (unsigned byte = 0; in >> byte;) address.name += static_cast<char>(byte);
  return address;
}

class BulkTransfer final : public remote::Request {
 public:
  BulkTransfer(Worker& worker, uint32_t group, int peer, uint64_t tag, Span span, bool sending)
      : worker_(worker), bulk_{group, peer, tag, span} {
    worker.with_connections(
        [&](Connections& all) { sending ? all.start_send(bulk_) : all.start_receive(bulk_); });
  }
  ~BulkTransfer() override {
    if (bulk_.state == kPending)
      worker_.with_connections([&](Connections& all) { all.abandon(bulk_); });
  }

  State state() const override { return bulk_.state; }

 private:
  Worker& worker_;
  Connections::Bulk bulk_;
};

class Port final : public remote::Transport {
 public:
  explicit Port(std::shared_ptr<Worker> worker)
      : Transport(fabric::traits()), worker_(std::move(worker)), own_(worker_->add_group()) {}
  ~Port() override { worker_->remove_group(own_.group); }

  void find_members(const Membership& membership) {
    std::vector<Address> members;
    for (const std::string& words :
         all_gather(membership.store, "fabric", membership.rank, membership.size, to_text(own_))) {
      members.push_back(parse_address(words));
    }
    worker_->with_connections([&](Connections& all) {
      all.set_members(own_.group, membership.rank, std::move(members), membership.host_timeout);
    });
  }

  void start(remote::Inbox& inbox) override { worker_->set_inbox(own_.group, inbox); }
  void stop() override { worker_->remove_group(own_.group); }

  void send(int peer, remote::Message message) override {
    worker_->with_connections(
        [&](Connections& all) { all.send(own_.group, peer, std::move(message)); });
  }
  bool flushed(int peer, remote::Header::Type type) override {
    return worker_->with_connections(
        [&](Connections& all) { return all.flushed(own_.group, peer, type); });
  }

  std::string failed_connection(int peer) override {
    return worker_->with_connections(
        [&](Connections& all) { return all.failed_connection(own_.group, peer); });
  }

  bool progress() override { return worker_->progress(); }
  void set_sleeping(bool sleeping) override { worker_->set_sleeping(sleeping); }

  std::unique_ptr<remote::Request> start_send(int peer, uint64_t tag, Span span) override {
    return std::make_unique<BulkTransfer>(*worker_, own_.group, peer, tag, span, true);
  }
  std::unique_ptr<remote::Request> start_receive(int peer, uint64_t tag, Span span) override {
    return std::make_unique<BulkTransfer>(*worker_, own_.group, peer, tag, span, false);
  }

 private:
  std::shared_ptr<Worker> worker_;
  Address own_;
};

}  // namespace

std::string version() { return library().description; }

std::unique_ptr<remote::RemoteGroup> join(const Membership& membership) {
  library();
  remote::OwnAddress address = remote::choose_address(membership, kInterfaceVariable);
  auto port = std::make_unique<Port>(Worker::at(address.ip));
  // libfabric does not report that it has no descriptor for accepting a connection.
  require_descriptors(kConnectionsPerPeer * membership.size);
  port->find_members(membership);
  return std::make_unique<remote::RemoteGroup>(std::move(port), membership, address);
}

}  // namespace goc10d::fabric
