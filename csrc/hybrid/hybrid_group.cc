#include "hybrid/hybrid_group.h"

#include <mutex>
#include <numeric>
#include <set>
#include <string>
#include <utility>

#include "core/text.h"
#include "shm/shm.h"

namespace goc10d::hybrid {
namespace {

// The C API promises that a backend's name outlives its group.
const char* intern(std::string name) {
  static std::mutex mutex;
  static std::set<std::string> names;
  std::lock_guard lock(mutex);
  return names.insert(std::move(name)).first->c_str();
}

}  // namespace

HybridGroup::HybridGroup(std::unique_ptr<remote::RemoteGroup> remote, Hosts hosts, int competitors,
                         const Membership& membership)
    : remote_(std::move(remote)),
      hosts_(std::move(hosts)),
      everyone_(membership.size),
      rank_(membership.rank),
      size_(membership.size),
      host_(host_of(hosts_, rank_)),
      name_(intern(text("shm+", remote_->name()))),
      compare_calls_(membership.compare_calls) {
  const Members& near = hosts_[host_];
  PrefixStore store(membership.store, text("host/", host_, "/"));
  local_ =
      shm::join({position(near, rank_), static_cast<int>(near.size()), store, membership.ctx, ""},
                {near, competitors});
  for (const Members& host : hosts_) leaders_.push_back(host[0]);
  std::iota(everyone_.begin(), everyone_.end(), 0);
}

void HybridGroup::run(const Step& step, const WaitContext& ctx) {
  uncompared_ = compare_calls_ && step.signature.sequence != sequence_;
  sequence_ = step.signature.sequence;
  remote_->enter(step.signature);
  run_collective(step, ctx);
  remote_->count_step();
}

std::shared_ptr<std::byte> HybridGroup::allocate(size_t bytes, bool wanted, const Step& barrier,
                                                 const WaitContext& ctx) {
  std::shared_ptr<std::byte> memory = local_->allocate(bytes, wanted, barrier, ctx);
  remote_->count_step();
  return memory;
}

void HybridGroup::abort(const Error& cause) {
  local_->abort(cause);
  remote_->abort(cause);
}

// No rank can finish a call before the leaders have compared it. Until then, one that has left or
// failed on another host is a reason to stop waiting for a late rank on this one.
void HybridGroup::run_on_host(const Step& phase, const WaitContext& ctx) {
  run_locally(phase, uncompared_ ? ctx.with_check(check_other_hosts_) : ctx);
}

void HybridGroup::run_locally(const Step& phase, const WaitContext& ctx) {
  local_cutter_.for_each(phase, static_cast<int>(hosts_[host_].size()), local_->step_bytes(),
                         [&](const Step& window) { local_->run(window, ctx); });
}

void HybridGroup::run_among_leaders(const Step& phase, const WaitContext& ctx) {
  if (leads()) remote_->run_among(leaders_, phase, ctx);
  uncompared_ = false;
}

}  // namespace goc10d::hybrid
