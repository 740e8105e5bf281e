#include "local/roster.h"

#include <utility>

namespace goc10d::local {

Roster::Roster(std::unique_ptr<Host> host, int rank, int size)
    : host_(std::move(host)), rank_(rank), size_(size), segment_(size, host_->memory()) {
  segment_.seat(rank).cores = usable_cores();
}

Roster::~Roster() {
  segment_.seat(rank_).closed.store(true);
  wake_all();
}

void Roster::count_cores() {
  CoreSet cores;
  for (int peer = 0; peer < size_; peer++) cores |= segment_.seat(peer).cores;
  crowded_ = cores.count() < static_cast<size_t>(size_) + host_->neighbours();
}

Presence Roster::presence(int peer) const {
  // A rank that leaves in order marks its seat first, so ask in the opposite order.
  bool alive = host_->alive(peer);
  if (segment_.seat(peer).closed.load()) return Presence::kClosed;
  return alive ? Presence::kPresent : Presence::kDead;
}

void Roster::check_present(int peer) const {
  Presence where = presence(peer);
  if (where == Presence::kPresent && !segment_.seat(peer).gave_up.load()) return;
  throw_if_failed();
  throw lost(label(peer), where);
}

void Roster::report(const Error& cause) {
  std::lock_guard lock(report_mutex_);
  if (!failed()) {
    segment_.seat(rank_).report = Report::of(cause);
    int32_t nobody = 0;
    segment_.header().first_to_fail.compare_exchange_strong(nobody, rank_ + 1);
  }
  segment_.seat(rank_).gave_up.store(true);
  wake_all();
}

Error Roster::first_failure() const {
  int origin = segment_.header().first_to_fail.load() - 1;
  Error cause = segment_.seat(origin).report.error();
  return origin == rank_ ? cause : relayed(cause, label(origin), label(rank_));
}

void Roster::wake_all() const {
  segment_.header().turn_bell.ring();
  for (int peer = 0; peer < size_; peer++) {
    segment_.seat(peer).mail.fetch_add(1);
    segment_.seat(peer).mail_bell.ring();
  }
}

}  // namespace goc10d::local
