// The objects of libfabric that one address needs: a listener, endpoints, and their two queues.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/os.h"
#include "core/process_group.h"
#include "fabric/library.h"
#include "platform/descriptors.h"

namespace goc10d::fabric {

struct Close {
  template <class Object>
  void operator()(Object* object) const {
    object->fid.ops->close(&object->fid);
  }
};
template <class Object>
using Owned = std::unique_ptr<Object, Close>;

// One end of a connection. Once it is destroyed, nothing touches the memory of its operations.
class Endpoint {
 public:
  explicit Endpoint(Owned<abi::fid_ep> ep) : ep_(std::move(ep)) {}

  const abi::fid* fid() const { return &ep_->fid; }

  // Returns 0 if it has begun, and else the error's number. The other end's Event carries `data`.
  template <class Data>
  int connect(const std::string& name, const Data& data) {
    return -ep_->cm->connect(ep_.get(), name.data(), &data, sizeof data);
  }
  // These return whether the operation has begun.
  template <class Data>
  bool accept(const Data& data) {
    return ep_->cm->accept(ep_.get(), &data, sizeof data) == 0;
  }
  bool send(const void* data, size_t bytes, uintptr_t context) {
    return ep_->msg->send(ep_.get(), data, bytes, nullptr, 0, reinterpret_cast<void*>(context)) ==
           0;
  }
  bool receive(void* data, size_t bytes, uintptr_t context) {
    return ep_->msg->recv(ep_.get(), data, bytes, nullptr, 0, reinterpret_cast<void*>(context)) ==
           0;
  }

 private:
  Owned<abi::fid_ep> ep_;
};

// One thread at a time uses it, except for sleep and wake.
class Domain {
 public:
  struct Completion {
    uintptr_t context;
    bool ok;
    size_t bytes;  // of a receive
  };

  struct Event {
    uint32_t type;  // kConnReq, kConnected or kShutdown, which also stands for a failure to connect
    const abi::fid* endpoint;
    Info request;
    std::array<std::byte, 32> data;
    int error = 0;  // the number of such a failure
  };

  explicit Domain(const std::string& address);
  Domain(const Domain&) = delete;
  Domain& operator=(const Domain&) = delete;
  // Comes after the end of all its endpoints.
  ~Domain();

  // What connect needs to reach the listener.
  const std::string& name() const { return name_; }

  // For connecting, or for accepting a request.
  Endpoint open_endpoint(abi::fi_info* request = nullptr);
  void reject(const abi::fi_info& request);

  // Both move the connections along. The first fills the vector, which it clears.
  void read_completions(std::vector<Completion>& completions);
  std::optional<Event> read_event();

  // False if the queues already hold something, for which sleep would not wake.
  bool may_sleep();
  void sleep();
  // Ends every sleep from now on.
  void wake();

  // Applies to the sockets of endpoints, which libfabric opens as it goes.
  void close_sockets_on_exec() const;

 private:
  // Returns false if the port is in use.
  bool listen(int port);
  bool is_at_listener(int fd) const;
  // Returns whether there were any such sockets.
  bool shut_down_accepted() const;

  const Library& library_ = library();
  platform::NewDescriptors opened_;
  std::string address_;
  Info info_;
  Owned<abi::fid_fabric> fabric_;
  Owned<abi::fid_wait> wait_set_;  // of both queues, if the provider needs one
  Owned<abi::fid_eq> events_;
  Owned<abi::fid_domain> domain_;
  Owned<abi::fid_cq> completions_;
  Owned<abi::fid_pep> listener_;
  std::string name_;
  int events_fd_ = -1;
  int completions_fd_ = -1;
  std::optional<platform::Latch> woken_;
};

}  // namespace goc10d::fabric
