#include "remote/mesh.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "core/text.h"

namespace goc10d::remote {
namespace {

constexpr uint64_t kFramesInFlight = 4;
constexpr size_t kBodyBytes = Letter::kMaxBytes - sizeof(Letter);

// How long news may trail the loss of a link that it explains, and a pong its ping.
constexpr std::chrono::milliseconds kNewsDelay{500};

template <class T>
T read_body(const Letter& letter) {
  T body{};
  std::memcpy(&body, letter.body(), std::min(sizeof body, letter.bytes - sizeof(Letter)));
  return body;
}

}  // namespace

Mesh::Mesh(std::unique_ptr<Transport> transport, int rank, int size)
    : transport_(std::move(transport)), rank_(rank), peers_(size) {
  transport_->start(*this);
}

Mesh::~Mesh() {
  try {
    post_to_all(Letter::kGoodbye);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the peers will see a lost link instead
  }
  transport_->stop();
}

void Mesh::post_to_all(Letter::Type type, const void* body, size_t bytes) {
  std::lock_guard sending(sending_mutex_);
  for (int peer = 0; peer < static_cast<int>(peers_.size()); peer++) {
    if (peer != rank_) post(peer, type, body, bytes);
  }
}

// Needs sending_mutex_.
void Mesh::post(int peer, Letter::Type type, const void* body, size_t bytes) {
  Lock lock(mutex_);
  Peer& to = peers_[peer];
  if (to.told_goodbye) return;
  to.told_goodbye = type == Letter::kGoodbye;
  to.credited = to.released;
  Letter header{type, rank_, static_cast<uint32_t>(sizeof(Letter) + bytes), to.released};
  lock.unlock();

  Letter& letter = transport_->next_letter(peer) = header;
  if (bytes != 0) std::memcpy(letter.body(), body, bytes);
  if (peer == rank_) return file(letter);
  transport_->send_letter(peer);
}

void Mesh::deliver(const Letter& letter) {
  file(letter);
  if (letter.type != Letter::kGoodbye && letter.type != Letter::kPing) return;
  // The answer to a goodbye tells the peer that we have all its letters, so that it can close the
  // link.
  Lock sending(sending_mutex_, std::defer_lock);
  if (!transport_->needs_pumping()) sending.lock();  // pump holds it already
  post(letter.from, letter.type == Letter::kPing ? Letter::kPong : Letter::kGoodbye);
}

void Mesh::file(const Letter& letter) {
  Frames frames;
  if (letter.type == Letter::kFrame) {
    size_t bytes = letter.bytes - sizeof(Letter);
    frames.resize(bytes / sizeof(Frame) + 1);
    std::memcpy(frames.data(), letter.body(), bytes);
  }
  std::lock_guard lock(mutex_);
  Peer& from = peers_.at(letter.from);
  from.taken = letter.released;
  switch (letter.type) {
    case Letter::kArrival:
      from.arrivals.push_back(read_body<Signature>(letter));
      break;
    case Letter::kCommit:
      from.commits++;
      break;
    case Letter::kFrame:
      from.frames.push_back(std::move(frames));
      break;
    case Letter::kCredit:
    case Letter::kPing:
      break;
    case Letter::kPong:
      from.answered = true;
      break;
    case Letter::kFailure:
      from.failed = true;
      if (failure_) break;
      failure_ = relayed(read_body<Report>(letter).error(), letter.from, rank_);
      failure_heard_ = Clock::now();
      break;
    case Letter::kGoodbye:
      from.presence = Presence::kClosed;
      break;
  }
  changes_++;
  changed_.notify_all();
}

void Mesh::disconnect(int peer) {
  std::lock_guard lock(mutex_);
  if (peers_[peer].presence == Presence::kPresent) peers_[peer].presence = Presence::kDead;
  changes_++;
  changed_.notify_all();
}

void Mesh::pump() {
  if (!transport_->needs_pumping()) return;
  std::lock_guard sending(sending_mutex_);
  transport_->pump();
}

bool Mesh::arrivals_pending() {
  if (!transport_->needs_pumping()) return false;
  std::lock_guard sending(sending_mutex_);
  return transport_->arrivals_pending();
}

// Waits a little for a change after `seen`, in a wait that began at `since`. A transport that must
// be pumped is looked at ever more rarely, so that its delay stays a fraction of the wait so far.
void Mesh::pause(Clock::time_point since, uint64_t seen) {
  constexpr std::chrono::microseconds kYieldFor{500};
  Clock::duration most = Watch::kTick;
  if (transport_->needs_pumping()) {
    Clock::duration waited = Clock::now() - since;
    most = waited < kYieldFor ? Clock::duration::zero() : std::min(most / 2, waited / 8);
  }
  if (most == Clock::duration::zero()) {
    std::this_thread::yield();
  } else {
    Lock lock(mutex_);
    changed_.wait_for(lock, most, [&] { return changes_ != seen; });
  }
  pump();
}

void Mesh::throw_if_failed() const {
  if (failure_) throw Error(*failure_);
}

void Mesh::meet(const Members& members, const Signature& signature, const Watch& watch) {
  {
    std::lock_guard sending(sending_mutex_);
    watch.throw_if_aborted();
    if (transport_->needs_pumping()) transport_->pump();
    if (Lock lock(mutex_); failure_) throw_if_failed();
    for (int peer : members) {
      if (peer != rank_) post(peer, Letter::kArrival, &signature, sizeof signature);
    }
  }
  Clock::time_point since = Clock::now();
  for (Clock::time_point tick = since + Watch::kTick;;) {
    // Nobody may pump after this call, so the peers would never learn that we came.
    bool pending = arrivals_pending();
    Lock lock(mutex_);
    std::vector<LateRank> late = find_late(members, signature);
    if (late.empty() && (!pending || failure_)) break;
    uint64_t seen = changes_;
    lock.unlock();
    watch.throw_if_aborted();
    if (Clock::now() >= tick) {
      tick = Clock::now() + Watch::kTick;
      if (Code why = watch.expired(since); why != Code::kOk) throw lateness(why, late);
    }
    pause(since, seen);
  }
  std::lock_guard lock(mutex_);
  for (int peer : members) {
    if (peer == rank_) continue;
    peers_[peer].last = signature;
    peers_[peer].arrivals.pop_front();
  }
}

// Throws if there is no point in waiting for them. Needs mutex_.
std::vector<LateRank> Mesh::find_late(const Members& members, const Signature& ours) {
  std::vector<LateRank> late;
  for (int peer : members) {
    const Peer& other = peers_[peer];
    if (peer == rank_) continue;
    if (other.arrivals.empty()) {
      late.push_back({peer, other.last});
    } else if (other.arrivals.front() != ours) {
      throw mismatch(rank_, ours, peer, other.arrivals.front());
    }
  }
  for (const LateRank& each : late) {
    const Peer& other = peers_[each.rank];
    if (other.failed || other.presence != Presence::kPresent || failure_is_old()) throw_if_failed();
    if (other.presence != Presence::kPresent) throw lost(each.rank, other.presence);
  }
  return late;
}

// Each member sends either its commit or its failure first, to all, and promptly, since all have
// arrived. So all decide alike, and no deadline is needed, or allowed.
void Mesh::commit(const Members& members, const Watch& watch) {
  {
    std::lock_guard sending(sending_mutex_);
    watch.throw_if_aborted();
    for (int peer : members) {
      if (peer != rank_) post(peer, Letter::kCommit);
    }
  }
  for (Clock::time_point since = Clock::now();;) {
    Lock lock(mutex_);
    bool all = true;
    for (int peer : members) {
      const Peer& other = peers_[peer];
      if (peer == rank_ || other.commits > 0) continue;
      all = false;
      if (other.failed) throw_if_failed();
      if (other.presence != Presence::kPresent) throw lost(peer, other.presence);
    }
    if (all) {
      for (int peer : members) peers_[peer].commits -= peer != rank_ ? 1 : 0;
      return;
    }
    uint64_t seen = changes_;
    lock.unlock();
    pause(since, seen);
  }
}

// A rank that is ahead may fail in its next call while ours, which it has finished, is still under
// way. So a wait for a healthy peer outlasts the news a little. Needs mutex_.
bool Mesh::failure_is_old() const {
  return failure_ && Clock::now() - failure_heard_ >= kNewsDelay;
}

void Mesh::throw_if_long_reported() {
  std::lock_guard lock(mutex_);
  if (failure_is_old()) throw_if_failed();
}

void Mesh::throw_if_reported() {
  pump();
  std::lock_guard lock(mutex_);
  throw_if_failed();
}

void Mesh::check_present(int peer) {
  pump();
  std::lock_guard lock(mutex_);
  const Peer& other = peers_[peer];
  if (other.presence == Presence::kPresent && !other.failed) return;
  throw_if_failed();
  throw lost(peer, other.presence);
}

void Mesh::explain_cut(int peer) {
  Lock lock(mutex_);
  const Peer& other = peers_[peer];
  changed_.wait_for(lock, kNewsDelay,
                    [&] { return failure_ || other.presence != Presence::kPresent; });
  throw_if_failed();
  if (other.presence != Presence::kPresent) throw lost(peer, other.presence);
  throw Error(Code::kPeerLost, text("the link to rank ", peer, " broke"), peer);
}

void Mesh::explain_deadline(const Error& deadline) {
  throw_if_reported();
  // Where letters need pumping, a rank that merely computes is silent too.
  if (transport_->needs_pumping()) throw deadline;
  post_to_all(Letter::kPing);
  Lock lock(mutex_);
  auto is_silent = [&](int peer) {
    return peer != kNoRank && peer != rank_ && !peers_[peer].answered &&
           peers_[peer].presence == Presence::kPresent;
  };
  auto first_silent = [&] {
    for (int peer = 0; peer < static_cast<int>(peers_.size()); peer++) {
      if (is_silent(peer)) return peer;
    }
    return kNoRank;
  };
  changed_.wait_for(lock, kNewsDelay, [&] { return first_silent() == kNoRank; });
  int silent = first_silent();
  if (silent == kNoRank || is_silent(deadline.peer())) throw deadline;
  throw Error(Code::kDeadline, text(deadline.what(), ", while rank ", silent, " does not answer"),
              silent);
}

void Mesh::report(const Error& cause) {
  if (cause.code() != Code::kClosed) {
    Report report = Report::of(cause);
    post_to_all(Letter::kFailure, &report, sizeof report);
  }
  wake();
}

size_t Mesh::payload_bytes() const { return kBodyBytes - sizeof(Frame); }

Frame* Mesh::claim(int peer) {
  std::lock_guard lock(mutex_);
  if (peers_[peer].sent - peers_[peer].taken == kFramesInFlight) return nullptr;
  draft_.resize(kBodyBytes / sizeof(Frame));
  return draft_.data();
}

void Mesh::send(int peer) {
  std::lock_guard sending(sending_mutex_);
  peers_[peer].sent++;
  post(peer, Letter::kFrame, draft_.data(), draft_[0].bytes());
}

const Frame* Mesh::peek(int peer) {
  std::lock_guard lock(mutex_);
  return peers_[peer].frames.empty() ? nullptr : peers_[peer].frames.front().data();
}

void Mesh::release(int peer) {
  std::lock_guard sending(sending_mutex_);
  Lock lock(mutex_);
  Peer& from = peers_[peer];
  from.frames.pop_front();
  bool due = ++from.released - from.credited >= kFramesInFlight / 2;
  lock.unlock();
  if (due) post(peer, Letter::kCredit);
}

void Mesh::wait() {
  Lock lock(mutex_);
  if (changes_ != courier_seen_) {  // what came before a failure is read first
    courier_seen_ = changes_;
    courier_idle_since_ = Clock::now();
    return;
  }
  throw_if_failed();
  lock.unlock();
  pause(courier_idle_since_, courier_seen_);
}

void Mesh::wake() {
  std::lock_guard lock(mutex_);
  changes_++;
  changed_.notify_all();
}

Presence Mesh::presence(int peer) {
  std::lock_guard lock(mutex_);
  // A peer that left after a failure is not its cause, which wait goes on to throw.
  return failure_ ? Presence::kPresent : peers_[peer].presence;
}

}  // namespace goc10d::remote
