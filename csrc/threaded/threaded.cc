#include "threaded/threaded.h"

#include <map>
#include <mutex>
#include <random>
#include <string>
#include <utility>

#include "core/text.h"
#include "local/local_group.h"

namespace goc10d::threaded {
namespace {

using local::Mapping;

// The segments of the groups that are being formed, by a ticket that rank 0 puts in the store.
// A store carries only bytes, and a ticket, unlike an address, is harmless when stale or foreign.
class SegmentRegistry {
 public:
  static SegmentRegistry& instance() {
    static auto* registry = new SegmentRegistry();  // never destroyed: threads may outlive main
    return *registry;
  }

  // Shows a segment for as long as it exists.
  class Entry {
   public:
    Entry(const std::string& ticket, const std::shared_ptr<Mapping>& mapping) : ticket_(ticket) {
      std::lock_guard lock(instance().mutex_);
      instance().mappings_[ticket] = mapping;
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() {
      std::lock_guard lock(instance().mutex_);
      instance().mappings_.erase(ticket_);
    }

   private:
    std::string ticket_;
  };

  std::shared_ptr<Mapping> find(const std::string& ticket) {
    std::lock_guard lock(mutex_);
    auto found = mappings_.find(ticket);
    return found == mappings_.end() ? nullptr : found->second;
  }

  // Tells this process from any other.
  const std::string& id() const { return id_; }

  std::string new_ticket() {
    std::lock_guard lock(mutex_);
    return text(id_, "/", ++tickets_);
  }

 private:
  SegmentRegistry() {
    std::random_device random;
    id_ = text(random(), "-", random());
  }

  std::string id_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Mapping>> mappings_;
  uint64_t tickets_ = 0;
};

class Process final : public local::Host {
 public:
  explicit Process(std::shared_ptr<Mapping> mapping) : mapping_(std::move(mapping)) {}

  const char* backend_name() const override { return "threaded"; }
  std::byte* memory() const override { return mapping_->data(); }
  bool one_address_space() const override { return true; }
  bool alive(int /*rank*/) const override { return true; }

 private:
  std::shared_ptr<Mapping> mapping_;
};

}  // namespace

std::unique_ptr<ProcessGroup> join(const Membership& membership) {
  int rank = membership.rank;
  int size = membership.size;
  Store& store = membership.store;
  local::check_size(size);
  SegmentRegistry& registry = SegmentRegistry::instance();
  std::vector<std::string> processes = all_gather(store, "process", rank, size, registry.id());
  for (int peer = 0; peer < size; peer++) {
    if (processes[peer] == processes[0]) continue;
    throw Error(Code::kUnavailable,
                text("backend threaded needs all ranks in one process, but ranks 0 and ", peer,
                     " are not; use shm"),
                peer);
  }
  if (rank == 0) {
    auto mapping = std::make_shared<Mapping>(local::Segment(size).bytes(), -1);
    std::string ticket = registry.new_ticket();
    SegmentRegistry::Entry entry(ticket, mapping);
    store.set("ticket", ticket);
    return local::join(std::make_unique<Process>(mapping), membership);
  }
  std::shared_ptr<Mapping> mapping = registry.find(store.get("ticket"));
  if (!mapping) throw Error(Code::kPeerLost, "rank 0 gave up before all ranks had joined", 0);
  return local::join(std::make_unique<Process>(mapping), membership);
}

}  // namespace goc10d::threaded
