#include "remote/control_plane.h"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

namespace goc10d::remote {

ControlPlane::ControlPlane(std::unique_ptr<Transport> transport, int rank, int size)
    : transport_(std::move(transport)),
      rank_(rank),
      everyone_(size),
      outboxes_(size),
      states_(rank, size, !traits().lazy) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  for (int peer : everyone_) outboxes_[peer].linked = peer == rank || !traits().lazy;
  transport_->start(*this);
}

ControlPlane::~ControlPlane() {
  say_goodbye();
  transport_->stop();
}

// The answer to a goodbye says that the peer has all our messages, so that the connection can
// close. Without a progress thread a peer may not answer for long. A rank that gave data then waits
// only for the goodbyes that cross its own, since a peer that closes later finds that data itself.
//
// On a slow link the goodbye queues behind the data, so each change of the states starts the wait
// again. That ends, because a peer sends only so much to a rank that takes nothing.
Members ControlPlane::say_goodbye(std::optional<Clock::duration> delivery) noexcept try {
  if (std::exchange(said_goodbye_, true)) return {};
  begin_closing();
  Members due;
  for (int peer : everyone_) {
    if (peer == rank_ || !outboxes_[peer].linked) continue;
    post_goodbye(peer);
    if (traits().progress_thread || delivery) due.push_back(peer);
  }
  std::optional<uint64_t> seen;
  auto changed = [&](PeerStates& states) {
    auto has_left = [&](int peer) { return states[peer].presence != Presence::kPresent; };
    due.erase(std::remove_if(due.begin(), due.end(), has_left), due.end());
    return std::exchange(seen, states.changes) != states.changes;
  };
  Clock::duration patience = delivery.value_or(timeouts::kGoodbye);
  if (!traits().progress_thread) patience = timeouts::kTick;
  while (!due.empty() && await(patience, changed)) {
  }
  return traits().progress_thread ? due : Members();
} catch (...) {
  return {};  // the peers will see a lost connection instead
}

// A rank that is leaving cannot ask whether its data still moves, since the question would queue
// behind that data. So the addressee tells it unasked.
void ControlPlane::acknowledge(const Header& arrived) {
  constexpr size_t kLeastBytes = 64 << 10;
  Outbox& outbox = outboxes_[arrived.from];
  if (!traits().progress_thread || (outbox.unanswered_bytes += arrived.bytes) < kLeastBytes) return;
  if (outbox.acknowledged.is_due() && has_room_for(arrived.from, Header::kCredit)) {
    post(arrived.from, Message(Header::kCredit));
  }
}

void ControlPlane::post_goodbye(int peer) {
  uint32_t answers = closing_ ? 0 : 1;  // read first, since only then is the count final
  uint32_t taken = with_states([&](PeerStates& states) { return states[peer].one_way_taken; });
  post(peer, Message::of(Header::kGoodbye, Goodbye{taken, answers}));
}

void ControlPlane::post(int peer, Message message) {
  std::lock_guard lock(sending_mutex_);
  Outbox& outbox = outboxes_[peer];
  if (outbox.told_goodbye) return;
  if (!outbox.linked.exchange(true) && closing_) message = Message(Header::kGoodbye);
  outbox.told_goodbye = message->type == Header::kGoodbye;
  outbox.unanswered_bytes.store(0, std::memory_order_relaxed);
  message->from = rank_;
  message->released = outbox.credited = outbox.released;
  if (peer != rank_) return transport_->send(peer, std::move(message));
  change_states([&] { states_.record(std::move(message)); });
}

uint64_t ControlPlane::release_frame(int peer) {
  std::lock_guard lock(sending_mutex_);
  return ++outboxes_[peer].released - outboxes_[peer].credited;
}

void ControlPlane::tell_linked(const Message& message) {
  for (int peer : everyone_) {
    if (peer != rank_ && outboxes_[peer].linked) post(peer, Message::copy_of(*message));
  }
}

void ControlPlane::pass_on(const Message& message, std::atomic<bool>& passed_on) {
  if (!traits().lazy || passed_on.exchange(true)) return;
  int size = static_cast<int>(everyone_.size());
  for (int distance = 1; distance < size; distance *= 2) {
    int on = shift(rank_, distance, size);
    int back = shift(rank_, -distance, size);
    post(on, Message::copy_of(*message));
    if (back != on) post(back, Message::copy_of(*message));
  }
}

// News is passed on before it is recorded, because the rank may close the group once it knows.
void ControlPlane::deliver(Message message) {
  int from = message->from;
  if (outboxes_.at(from).ignored.load(std::memory_order_relaxed)) return;
  Header::Type type = message->type;
  int dead = type == Header::kDeath ? everyone_.at(message.read<int32_t>()) : kNoRank;
  if (type == Header::kFailure) pass_on(message, failure_passed_on_);
  if (type == Header::kDeath) pass_on(message, death_passed_on_);
  if (type == Header::kGoodbye) post_goodbye(from);
  if (type == Header::kPing) {
    Signature entered = with_states([&](PeerStates& states) { return states[rank_].entered; });
    post(from, Message::of(Header::kPong, Pong{node_.awaited(), entered}));
  }
  if (type == Header::kFetch) post(from, Message::of(Header::kWord, published_.load()));
  link(from);
  acknowledge(*message);
  change_states([&] { states_.record(std::move(message)); });
  if (type == Header::kHello) send_report(from);
  // The news may have outrun the dead rank's last messages, so this rank looks for itself.
  if (type == Header::kDeath) link(dead);
}

// The connection may have served only other groups. A host that has restarted also resets it in
// answer to the news of its own loss, and that must not displace the reason for the loss.
void ControlPlane::disconnect(int peer) {
  if (outboxes_[peer].linked && !outboxes_[peer].ignored) record_disconnect(peer, "");
}

// A host that was only cut off may come back, with reports that blame the ranks it could not reach.
void ControlPlane::disconnect(int peer, const std::string& reason) {
  outboxes_[peer].ignored = true;
  record_disconnect(peer, reason);
}

void ControlPlane::record_disconnect(int peer, const std::string& silence) {
  std::string failed_connection = transport_->failed_connection(peer);
  bool died = with_states([&](PeerStates& states) {
    if (states[peer].presence == Presence::kPresent) {
      states[peer].failed_connection = std::move(failed_connection);
    }
    return states[peer].presence == Presence::kPresent && states[peer].owes_goodbye;
  });
  if (died) pass_on(Message::of<int32_t>(Header::kDeath, peer), death_passed_on_);
  change_states([&] { states_.disconnect(peer, silence); });
}

template <class Change>
void ControlPlane::change_states(Change change) {
  {
    std::lock_guard lock(mutex_);
    change();
    states_.changes++;
  }
  changed_.notify_all();
}

void ControlPlane::wake() {
  change_states([] {});
}

void ControlPlane::pause(Poller& poller, Clock::duration backoff, uint64_t seen) {
  if (poller.poll(*transport_, backoff)) return;
  transport_->set_sleeping(true);
  {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, traits().progress_thread ? timeouts::kTick : backoff,
                      [&] { return states_.changes != seen; });
  }
  transport_->set_sleeping(false);
  if (!traits().progress_thread) transport_->progress();
}

uint64_t ControlPlane::fetch(int peer) {
  transport_->progress();
  auto [word, asked] = with_states([&](PeerStates& states) {
    return std::pair(states[peer].word, std::exchange(states[peer].fetching, true));
  });
  if (!asked) post(peer, Message(Header::kFetch));
  return word;
}

// It asks the linked ranks, and then those to which the chain of waits leads.
std::vector<int> ControlPlane::probe(int first) {
  // Without a progress thread only a rank that waits can answer, so silence proves no fault.
  int unanswered = traits().progress_thread ? kSilent : kNoRank;
  int size = static_cast<int>(everyone_.size());
  std::vector<int> awaited(size, kNoRank);
  std::vector<bool> asked(size);
  asked[rank_] = true;
  // The answers to an earlier probe are out of date.
  std::vector<uint32_t> pongs(size);
  with_states([&](PeerStates& states) {
    for (int peer : everyone_) pongs[peer] = states[peer].pongs;
  });
  auto is_fresh = [&](PeerStates& states, int peer) {
    return peer == rank_ || states[peer].pongs != pongs[peer];
  };
  auto ask = [&](int peer) {
    if (asked[peer]) return;
    asked[peer] = true;
    post(peer, Message(Header::kPing));
  };
  for (int peer : everyone_) {
    if (outboxes_[peer].linked) ask(peer);
  }
  auto is_rank = [&](int peer) { return peer >= 0 && peer < size; };
  auto answered = [&](PeerStates& states) {
    states[rank_].awaited = node_.awaited();
    bool all = true;
    for (int peer : everyone_) {
      std::optional<int> answer = is_fresh(states, peer) ? states[peer].awaited : std::nullopt;
      bool due = asked[peer] && !answer && states[peer].presence == Presence::kPresent;
      awaited[peer] = answer.value_or(due ? unanswered : kNoRank);
      all = all && !due;
    }
    for (int hop = 0; hop < size && asked[first] && is_rank(awaited[first]); hop++) {
      first = awaited[first];
    }
    return all || !asked[first] || states.any_failed();
  };
  while (is_rank(first)) {
    ask(first);
    await(timeouts::kRootCause, answered);
    with_states([](const PeerStates& states) { states.throw_if_failed(); });
    if (asked[first]) break;
  }
  with_states([&](PeerStates& states) {  // for restate
    for (int peer : everyone_) {
      if (!is_fresh(states, peer)) states[peer].awaited.reset();
    }
  });
  return awaited;
}

// A collective waits for a neighbour or a leader, which may well have made the call itself.
Error ControlPlane::restate(const Error& deadline) {
  if (node_.collective != deadline.peer() + 1) return deadline;
  std::vector<LateRank> late;
  with_states([&](PeerStates& states) {
    for (int peer : everyone_) {
      auto behind =
          static_cast<int32_t>(states[rank_].entered.sequence - states[peer].entered.sequence);
      if (states[peer].awaited && behind > 0) late.push_back({peer, states[peer].entered});
    }
  });
  return late.empty() ? deadline : late_error(Code::kDeadline, late);
}

void ControlPlane::report(const Error& cause) {
  if (std::lock_guard lock(report_mutex_); cause.code() != Code::kClosed && !report_) {
    report_ = Message::of(Header::kFailure, FailureMessage{Report::of(cause), rank_, steps_});
    if (!report_held_) tell_linked(report_);
  }
  wake();
}

void ControlPlane::send_report(int peer) {
  std::lock_guard lock(report_mutex_);
  if (report_ && !report_held_) post(peer, Message::copy_of(*report_));
}

void ControlPlane::hold_report(const WaitContext& ctx) {
  std::lock_guard lock(report_mutex_);
  ctx.throw_if_aborted();
  report_held_ = true;
}

void ControlPlane::release_report() {
  std::lock_guard lock(report_mutex_);
  report_held_ = false;
  if (report_) tell_linked(report_);
}

void ControlPlane::explain_broken(int peer) {
  await(timeouts::kRootCause, [&](PeerStates& states) {
    return states.any_failed() || states[peer].presence != Presence::kPresent;
  });
  with_states([&](const PeerStates& states) {
    states.throw_if_failed();
    states.throw_if_gone(peer);
  });
  if (std::string failed = transport_->failed_connection(peer); !failed.empty()) {
    throw lost(peer, Presence::kUnreachable, failed);
  }
  throw Error(Code::kPeerLost, text("the link to rank ", peer, " broke"), peer);
}

}  // namespace goc10d::remote
