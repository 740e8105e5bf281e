#include "fabric/worker.h"
#include "platform/host.h"

#include <map>
#include <utility>

namespace goc10d::fabric {
namespace {

// A call reads the connections' events once in so many polls.
constexpr uint64_t kPollsPerEvents = 16;

// How long the thread stays away after a call has polled. Were it to wait on the sockets, each
// message would wake it, and take a core from the call.
constexpr std::chrono::milliseconds kStandby{5};

}  // namespace

std::shared_ptr<Worker> Worker::at(const std::string& address) {
  static auto* mutex = new std::mutex();  // never destroyed: threads may outlive main
  static auto* workers = new std::map<std::string, std::weak_ptr<Worker>>();
  std::lock_guard lock(*mutex);
  std::weak_ptr<Worker>& known = (*workers)[text(platform::host_id(), " ", address)];
  std::shared_ptr<Worker> worker = known.lock();
  if (!worker) {
    SignalsBlocked inherited;  // by our thread, and by any of a provider's
    known = worker = std::make_shared<Worker>(address);
  }
  return worker;
}

Worker::Worker(const std::string& address) : connections_(address), thread_([this] { run(); }) {}

Worker::~Worker() {
  {
    std::lock_guard lock(standby_mutex_);
    stopping_ = true;
  }
  needed_.notify_one();
  connections_.domain().wake();
  thread_.join();
}

Address Worker::add_group() {
  std::scoped_lock locks(progress_mutex_, mutex_);
  Address address = connections_.add_group();
  recipients_[address.group];
  return address;
}

void Worker::set_inbox(uint32_t group, remote::Inbox& inbox) {
  std::lock_guard lock(progress_mutex_);
  Recipient& recipient = recipients_.at(group);
  recipient.inbox = &inbox;
  for (Delivery& delivery : std::exchange(recipient.early, {})) deliver(delivery);
}

void Worker::remove_group(uint32_t group) {
  std::scoped_lock locks(progress_mutex_, mutex_);
  if (recipients_.erase(group) != 0) connections_.remove_group(group);
}

bool Worker::progress() {
  bool with_events = polls_.fetch_add(1, std::memory_order_relaxed) % kPollsPerEvents == 0;
  std::unique_lock lock(progress_mutex_, std::try_to_lock);
  return lock.owns_lock() && progress_and_deliver(with_events);
}

// Needs progress_mutex_.
bool Worker::progress_and_deliver(bool with_events) {
  bool any = with_connections([&](Connections& connections) {
    bool moved = connections.progress(with_events);
    delivering_.clear();
    delivering_.swap(connections.deliveries);
    return moved;
  });
  for (Delivery& delivery : delivering_) deliver(delivery);
  return any || !delivering_.empty();
}

void Worker::deliver(Delivery& delivery) {
  auto found = recipients_.find(delivery.group);
  if (found == recipients_.end()) return;
  auto& [inbox, early] = found->second;
  if (inbox == nullptr) return early.push_back(std::move(delivery));
  try {
    if (delivery.kind == Delivery::kMessage) inbox->deliver(std::move(delivery.message));
    if (delivery.kind == Delivery::kDisconnect) inbox->disconnect(delivery.peer);
    if (delivery.kind == Delivery::kWake) inbox->wake();
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is no error of the call that happens to poll
  }
}

void Worker::set_sleeping(bool sleeping) {
  // The thread may be asleep itself, and nothing on a socket would wake it for these.
  auto prepare = [](Connections& all) {
    all.post_bulk();
    return all.is_connecting();
  };
  if (sleeping && with_connections(prepare)) {
    std::lock_guard lock(progress_mutex_);
    progress_and_deliver(true);
  }
  {
    std::lock_guard lock(standby_mutex_);
    sleepers_ += sleeping ? 1 : -1;
  }
  if (sleeping) needed_.notify_one();
}

void Worker::run() {
  for (uint64_t polls_seen = 0;;) {
    {
      std::unique_lock lock(standby_mutex_);
      auto is_needed = [&] { return stopping_ || sleepers_ > 0; };
      while (polls_seen != polls_ && !is_needed()) {
        polls_seen = polls_;
        needed_.wait_for(lock, kStandby, is_needed);
      }
      if (stopping_) return;
    }
    if (std::lock_guard lock(progress_mutex_); progress_and_deliver(true)) continue;
    if (with_connections([](Connections& all) { return all.may_sleep(); })) {
      connections_.domain().sleep();
    }
  }
}

}  // namespace goc10d::fabric
