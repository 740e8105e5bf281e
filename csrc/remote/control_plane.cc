#include "remote/control_plane.h"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "kernels/copy.h"

namespace goc10d::remote {

ControlPlane::ControlPlane(std::unique_ptr<Transport> transport, int rank, int size)
    : transport_(std::move(transport)),
      rank_(rank),
      everyone_(size),
      outboxes_(size),
      states_(rank, size) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  transport_->start(*this);
}

ControlPlane::~ControlPlane() {
  try {
    post(lock_sending(), everyone_, ControlMessage::kGoodbye);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the peers will see a lost link instead
  }
  transport_->stop();
}

void ControlPlane::post(const SendLock& lock, const Members& members, ControlMessage::Type type,
                        const void* body, size_t bytes) {
  for (int peer : members) {
    if (peer != rank_) post(lock, peer, type, body, bytes);
  }
}

void ControlPlane::post(const SendLock& /*lock*/, int peer, ControlMessage::Type type,
                        const void* body, size_t bytes) {
  Outbox& outbox = outboxes_[peer];
  if (outbox.told_goodbye) return;
  outbox.told_goodbye = type == ControlMessage::kGoodbye;
  outbox.credited = outbox.released;

  ControlMessage& message = transport_->next_message(peer);
  message = {type, rank_, static_cast<uint32_t>(sizeof(ControlMessage) + bytes), outbox.released};
  copy_bytes(message.body(), static_cast<const std::byte*>(body), bytes);
  if (peer == rank_) return record(message);
  transport_->send_message(peer);
}

void ControlPlane::deliver(const ControlMessage& message) {
  record(message);
  if (message.type != ControlMessage::kGoodbye && message.type != ControlMessage::kPing) return;
  // The answer to a goodbye tells the peer that we have all its control messages, so that it can
  // close the link.
  std::unique_lock sending(sending_mutex_, std::defer_lock);
  if (!transport_->needs_progress()) sending.lock();  // progress holds it already
  if (message.type == ControlMessage::kGoodbye)
    return post(sending, message.from, ControlMessage::kGoodbye);
  int32_t awaited = node_.awaited();
  post(sending, message.from, ControlMessage::kPong, &awaited, sizeof awaited);
}

template <class Change>
void ControlPlane::change_states(Change change) {
  std::lock_guard lock(mutex_);
  change();
  states_.changes++;
  changed_.notify_all();
}

void ControlPlane::record(const ControlMessage& message) {
  Frames frames;  // copied outside the lock
  if (message.type == ControlMessage::kFrame) {
    size_t bytes = message.bytes - sizeof(ControlMessage);
    frames.resize(bytes / sizeof(Frame) + 1);
    copy_bytes(reinterpret_cast<std::byte*>(frames.data()), message.body(), bytes);
  }
  change_states([&] { states_.record(message, std::move(frames)); });
}

void ControlPlane::disconnect(int peer) {
  change_states([&] {
    if (states_[peer].presence == Presence::kPresent) states_[peer].presence = Presence::kDead;
  });
}

void ControlPlane::wake() {
  change_states([] {});
}

void ControlPlane::progress() {
  if (!transport_->needs_progress()) return;
  SendLock sending = lock_sending();
  transport_->progress();
}

bool ControlPlane::arrivals_pending() {
  if (!transport_->needs_progress()) return false;
  SendLock sending = lock_sending();
  return transport_->arrivals_pending();
}

void ControlPlane::pause(Clock::duration backoff, uint64_t seen) {
  Clock::duration most = transport_->needs_progress() ? backoff : timeouts::kTick;
  if (most == Clock::duration::zero()) {
    std::this_thread::yield();
  } else {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, most, [&] { return states_.changes != seen; });
  }
  progress();
}

std::vector<int> ControlPlane::probe() {
  // Where messages need progress, only a rank that waits can answer, so silence proves no fault.
  int unanswered = transport_->needs_progress() ? kNoRank : kSilent;
  std::vector<int> awaited(everyone_.size());
  post(lock_sending(), everyone_, ControlMessage::kPing);
  await_root_cause([&](PeerStates& states) {
    states[rank_].awaited = node_.awaited();
    bool all_answered = true;
    for (int peer : everyone_) {
      bool due = !states[peer].awaited && states[peer].presence == Presence::kPresent;
      awaited[peer] = states[peer].awaited.value_or(due ? unanswered : kNoRank);
      all_answered = all_answered && !due;
    }
    return all_answered;
  });
  with_states([](const PeerStates& states) { states.throw_if_failed(); });
  return awaited;
}

void ControlPlane::report(const Error& cause) {
  if (cause.code() != Code::kClosed) {
    FailureMessage failure{Report::of(cause), steps_};
    post(lock_sending(), everyone_, ControlMessage::kFailure, &failure, sizeof failure);
    transport_->give_up();
  }
  wake();
}

}  // namespace goc10d::remote
