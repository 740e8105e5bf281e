#include "fabric/domain.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

#include "core/text.h"
#include "remote/address.h"
#include "remote/ports.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace goc10d::fabric {
namespace {

// Calls open(&object), and takes charge of the object.
template <class Object, class Open>
void open_into(Owned<Object>& owner, const char* function, Open open) {
  Object* object = nullptr;
  library().check(open(&object), function);
  owner.reset(object);
}

int control(abi::fid& object, int command, void* argument) {
  return object.ops->control(&object, command, argument);
}

int bind_queue(abi::fid& object, abi::fid& queue, uint64_t flags) {
  return object.ops->bind(&object, &queue, flags);
}

}  // namespace

Domain::Domain(const std::string& address) : address_(address), info_(library_.search(address)) {
  require_descriptors(16);  // for the queues, which libfabric wakes through pairs of sockets
  abi::fi_info* info = info_.get();
  open_into(fabric_, "fi_fabric",
            [&](auto** made) { return library_.fi_fabric(info->fabric_attr, made, nullptr); });
  abi::fid_fabric* fabric = fabric_.get();
  // The fi_trywait of net does nothing, so a queue's descriptor would stay readable for good.
  if (std::string_view(info->fabric_attr->prov_name) == "net") {
    abi::fi_wait_attr set{abi::kWaitFd, 0};
    open_into(wait_set_, "fi_wait_open",
              [&](auto** made) { return fabric->ops->wait_open(fabric, &set, made); });
  }
  int wait = wait_set_ ? abi::kWaitSet : abi::kWaitFd;
  abi::fi_eq_attr events{0, 0, wait, 0, wait_set_.get()};
  open_into(events_, "fi_eq_open",
            [&](auto** made) { return fabric->ops->eq_open(fabric, &events, made, nullptr); });
  open_into(domain_, "fi_domain",
            [&](auto** made) { return fabric->ops->domain(fabric, info, made, nullptr); });
  abi::fi_cq_attr completions{0, 0, abi::kCqFormatMsg, wait, 0, 0, wait_set_.get()};
  open_into(completions_, "fi_cq_open", [&](auto** made) {
    return domain_->ops->cq_open(domain_.get(), &completions, made, nullptr);
  });
  library_.check(control(events_->fid, abi::kGetWait, &events_fd_), "fi_control");
  library_.check(control(completions_->fid, abi::kGetWait, &completions_fd_), "fi_control");

  remote::listen_on_free_port([&](int port) { return listen(port); });
  size_t bytes = 128;
  name_.resize(bytes);
  library_.check(listener_->cm->getname(&listener_->fid, name_.data(), &bytes), "fi_getname");
  name_.resize(bytes);

  woken_.emplace();
  opened_.close_on_exec([](int) { return true; });
}

// The provider can search a range itself, but it binds with SO_REUSEADDR and listens later. So two
// ranks may get one port, and the second fails only here.
bool Domain::listen(int port) {
  Info info(library_.search(address_, port));
  abi::fid_pep* made = nullptr;
  int code = fabric_->ops->passive_ep(fabric_.get(), info.get(), &made, nullptr);
  listener_.reset(code == 0 ? made : nullptr);
  if (code == 0) code = bind_queue(listener_->fid, events_->fid, 0);
  if (code == 0) code = listener_->cm->listen(listener_.get());
  if (code == -EADDRINUSE) {
    listener_.reset();
    return false;
  }
  library_.check(code, text("listening on port ", port, " of ", address_).c_str());
  return true;
}

bool Domain::is_at_listener(int fd) const {
  std::string local(sizeof(sockaddr_storage), '\0');
  auto bytes = static_cast<socklen_t>(local.size());
  return getsockname(fd, reinterpret_cast<sockaddr*>(local.data()), &bytes) == 0 &&
         local.substr(0, bytes) == name_;
}

bool Domain::shut_down_accepted() const {
  bool any = false;
  for (int fd : platform::open_descriptors()) {
    if (!is_at_listener(fd)) continue;
    // A thread of libfabric's may close the number meanwhile, and another reuse it.
    Descriptor copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    int listens = 0;
    socklen_t bytes = sizeof listens;
    if (is_at_listener(copy.get()) &&
        getsockopt(copy.get(), SOL_SOCKET, SO_ACCEPTCONN, &listens, &bytes) == 0 && listens == 0) {
      shutdown(copy.get(), SHUT_RDWR);
      any = true;
    }
  }
  return any;
}

// libfabric forgets the sockets that it has accepted before their requests came, and their memory.
// It frees both when it reads their end. Any that it leaves are closed here, or their other ends
// would wait for good.
Domain::~Domain() {
  constexpr int kRounds = 16;
  for (int round = 0; round < kRounds && shut_down_accepted(); round++) {
    while (std::optional<Event> event = read_event()) {
      if (event->type == abi::kConnReq) reject(*event->request);
    }
  }
  std::vector<int> fds = platform::open_descriptors();
  listener_.reset();
  completions_.reset();
  domain_.reset();
  events_.reset();
  for (int fd : fds) {
    if (is_at_listener(fd)) close(fd);
  }
}

Endpoint Domain::open_endpoint(abi::fi_info* request) {
  if (request == nullptr) require_descriptors(2);  // one stays free for accepting
  Owned<abi::fid_ep> ep;
  open_into(ep, "fi_endpoint", [&](auto** made) {
    return domain_->ops->endpoint(domain_.get(), request ? request : info_.get(), made, nullptr);
  });
  library_.check(bind_queue(ep->fid, events_->fid, 0), "fi_ep_bind");
  {
#ifdef __SANITIZE_ADDRESS__
    // This call adds 24 bytes to a list in the queue. The net of libfabric 1.17 does not free them
    // when the endpoint closes, and no caller can.
    std::optional<__lsan::ScopedDisabler> known_leak;
    if (wait_set_) known_leak.emplace();
#endif
    library_.check(bind_queue(ep->fid, completions_->fid, abi::kTransmit | abi::kRecv),
                   "fi_ep_bind");
  }
  library_.check(control(ep->fid, abi::kEnable, nullptr), "fi_enable");
  return Endpoint(std::move(ep));
}

void Domain::reject(const abi::fi_info& request) {
  listener_->cm->reject(listener_.get(), request.handle, nullptr, 0);
}

void Domain::read_completions(std::vector<Completion>& completions) {
  completions.clear();
  abi::fid_cq* queue = completions_.get();
  std::array<abi::fi_cq_msg_entry, 32> entries;
  ssize_t count = queue->ops->read(queue, entries.data(), entries.size());
  for (ssize_t i = 0; i < count; i++) {
    completions.push_back(
        {reinterpret_cast<uintptr_t>(entries[i].op_context), true, entries[i].len});
  }
  if (count != -abi::kErrorAvailable) return;
  if (abi::fi_cq_err_entry error{}; queue->ops->readerr(queue, &error, 0) > 0) {
    completions.push_back({reinterpret_cast<uintptr_t>(error.op_context), false, 0});
  }
}

std::optional<Domain::Event> Domain::read_event() {
  abi::fid_eq* queue = events_.get();
  Event event{};
  abi::fi_eq_cm_entry entry{};
  ssize_t bytes = queue->ops->read(queue, &event.type, &entry, sizeof entry, 0);
  if (bytes == -abi::kErrorAvailable) {
    abi::fi_eq_err_entry error{};
    queue->ops->readerr(queue, &error, 0);
    return Event{abi::kShutdown, error.fid, nullptr, {}, error.err};
  }
  if (bytes < 0) return std::nullopt;
  event.endpoint = entry.fid;
  if (event.type == abi::kConnReq) event.request.reset(entry.info);
  std::copy_n(entry.data.begin(), event.data.size(), event.data.begin());
  return event;
}

bool Domain::may_sleep() {
  if (wait_set_) return wait_set_->ops->wait(wait_set_.get(), 0) == -abi::kTimedOut;
  std::array queues{&completions_->fid, &events_->fid};
  return fabric_->ops->trywait(fabric_.get(), queues.data(), queues.size()) == 0;
}

void Domain::sleep() {
  std::array<pollfd, 3> fds{
      {{completions_fd_, POLLIN, 0}, {events_fd_, POLLIN, 0}, {woken_->fd(), POLLIN, 0}}};
  poll(fds.data(), fds.size(), -1);
}

void Domain::wake() { woken_->set(); }

void Domain::close_sockets_on_exec() const {
  opened_.close_on_exec([&](int fd) { return remote::local_address(fd) == address_; });
}

}  // namespace goc10d::fabric
