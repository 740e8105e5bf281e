#include "remote/dissemination.h"

#include <algorithm>
#include <utility>

namespace goc10d::remote {
namespace {

Message pop(std::deque<Message>& messages) {
  Message first = std::move(messages.front());
  messages.pop_front();
  return first;
}

std::string not_taken(int taker, const Signature& call, int giver) {
  return text("rank ", taker, " closed the group before ", describe(call), ", in which rank ",
              giver, " gave data");
}

}  // namespace

// In a full pass, a member that has left by now cannot have done its part, which needs this rank's
// first message. In a one-way pass, what it gave before it left or failed is good.
void Dissemination::begin(const Team& team, size_t one_way_bytes) {
  if (!control_.traits().progress_thread) control_.transport().progress();
  team.ctx.throw_if_aborted();
  log_.add(team.signature);
  bytes_ahead_ += one_way_bytes;
  one_way_ =
      one_way_bytes > 0 && log_.size() < CallLog::kMostCalls && bytes_ahead_ <= kMostBytesAhead;
  unfinished_ = true;
  has_taken_ = false;
  if (one_way_) return send_progress(team);
  control_.with_states([&](const PeerStates& states) {
    states.throw_if_step_failed(control_.steps());
    for (int peer : states.gone()) {
      if (position(team.members, peer) != kNoRank) states.throw_if_gone(peer);
    }
  });
  for (int distance = 1; distance < team.size(); distance *= 2) {
    control_.link(team.rank_at(-distance));
  }
}

void Dissemination::end(const Team& team) {
  flush(team);
  unfinished_ = false;
  if (one_way_) return;
  for (int distance = 1; distance < team.size(); distance *= 2) {
    peers_[team.rank_at(distance)].given_in = 0;
  }
  log_.clear();
  bytes_ahead_ = 0;
}

// A member that only gives has no wait in which to learn of trouble, so it looks before it sends.
void Dissemination::send(const Team& team, int distance, Message round) {
  int peer = team.rank_at(distance);
  if (one_way_) {
    if (!has_taken_) {
      control_.with_states([&](const PeerStates& states) {
        states.throw_if_step_failed(control_.steps());
        states.throw_if_gone(peer);
      });
    }
    peers_[peer].given = team.signature;
    peers_[peer].given_in = log_.size();
    peers_[peer].one_way_sent++;
  }
  control_.post(peer, std::move(round));
}

// Returns the peer's message for this pass if it has come, and reads the notices before it.
Message Dissemination::take_round(PeerStates::Peer& from, int peer) {
  while (!from.rounds.empty()) {
    Message round = pop(from.rounds);
    log_.compare(round);
    auto start = round.read<Round>();
    peers_[peer].seen = start.signature;
    if (start.position >= peers_[peer].given_in) peers_[peer].given_in = 0;
    if (start.type == Round::kNotice) continue;
    if (start.position + 1U != log_.size() || (start.type == Round::kOneWay) != one_way_) {
      throw Error(Code::kInternal, "a peer sent a message that belongs to another step", peer);
    }
    from.one_way_taken += one_way_ ? 1 : 0;
    from.progressed = false;
    has_taken_ = true;
    return round;
  }
  return {};
}

// The peer may be held up in any of the calls in which this rank has not waited for it.
Error Dissemination::late(Code why, int peer) const {
  Error error = late_error(why, {{peer, peers_[peer].seen}});
  if (log_.size() == 1) return error;
  return {why,
          text(error.what(), "; not all ranks are known to have made ", describe(log_.first())),
          peer};
}

// A full pass that follows another needs none: its own rounds reach whoever differs.
void Dissemination::send_notices(const Team& team) {
  if (!one_way_ && log_.size() == 1) return;
  for (int distance = 1; distance < team.size(); distance *= 2) {
    int peer = team.rank_at(distance);
    if (log_.has_told(distance) || !control_.has_room_for(peer, Header::kNotice)) continue;
    control_.post(peer, log_.new_round(distance, Round::kNotice, 0));
  }
}

void Dissemination::send_progress(const Team& team) {
  if (!progress_sent_.is_due()) return;
  for (int distance = 1; distance < team.size(); distance *= 2) {
    int peer = team.rank_at(distance);
    if (control_.has_room_for(peer, Header::kProgress)) {
      control_.post(peer, Message(Header::kProgress));
    }
  }
}

Message Dissemination::receive(const Team& team, int distance) {
  int peer = team.rank_at(-distance);
  Message round;
  Poller poller;
  std::optional<uint64_t> seen;
  auto arrived = [&](PeerStates& states) {
    round = take_round(states[peer], peer);
    if (round) return true;
    bool trouble = states.any_failed() || !states.gone().empty();
    if (std::exchange(seen, states.changes) != states.changes && trouble) {
      check_senders(states, team, distance);
    }
    return false;
  };
  std::optional<Clock::time_point> restarted;
  auto on_tick = [&](Code why) {
    bool progressed = control_.with_states([&](PeerStates& states) {
      if (states[peer].rounds.empty()) check_senders(states, team, distance);
      return std::exchange(states[peer].progressed, false);
    });
    if (progressed && log_.size() > 1) {  // or else the peer has no earlier calls to make
      restarted = Clock::now();
      send_progress(team);
    }
    if (why == Code::kDeadline && restarted) why = team.ctx.expired(*restarted);
    if (why != Code::kOk) throw late(why, peer);
    send_notices(team);
  };
  team.ctx.set_awaited(peer);
  wait_until(
      team.ctx, [&] { return control_.with_states(arrived); }, on_tick,
      [&](Clock::duration backoff) { control_.pause(poller, backoff, *seen); });
  return round;
}

// Throws if there is no point in waiting for this round's sender and, in a full pass, the later
// ones.
void Dissemination::check_senders(PeerStates& states, const Team& team, int distance) const {
  Members silent;
  for (int end = one_way_ ? distance + 1 : team.size(); distance < end; distance *= 2) {
    int peer = team.rank_at(-distance);
    const std::deque<Message>& rounds = states[peer].rounds;
    bool arrived = std::any_of(rounds.begin(), rounds.end(), [&](const Message& round) {
      log_.compare(round);
      return round.read<Round>().type != Round::kNotice;
    });
    if (!arrived) silent.push_back(peer);
  }
  states.throw_if_step_failed(control_.steps());
  for (int peer : silent) states.throw_if_gone(peer);
  // Those who wait for a dead rank report it, unless it had finished or they are late themselves.
  for (int peer : states.gone()) {
    bool overdue = states[peer].presence == Presence::kDead &&
                   Clock::now() - states[peer].left >= timeouts::kFinishCall;
    if (overdue) states.throw_if_gone(peer);
  }
}

// The peers still need this rank's messages, and its process may end as soon as the call returns.
void Dissemination::flush(const Team& team) {
  // A member that has only sent has yet to read those completions, which usually spares the wait.
  if (one_way_ && !has_taken_ && control_.traits().progress_thread) control_.transport().progress();
  for (int distance = 1; distance < team.size(); distance *= 2) {
    int peer = team.rank_at(distance);
    auto flushed = [&] { return control_.transport().flushed(peer, Header::kRound); };
    if (flushed()) continue;
    Poller poller;
    uint64_t seen = 0;
    auto pointless = [&](PeerStates& states) {
      seen = states.changes;
      return states[peer].failed || states[peer].presence != Presence::kPresent;
    };
    auto on_tick = [&](Code why) {
      if (why != Code::kOk) throw late_error(why, {{peer, team.signature}});
      control_.with_states(
          [&](const PeerStates& states) { states.throw_if_step_failed(control_.steps()); });
    };
    team.ctx.set_awaited(peer);
    wait_until(
        team.ctx, [&] { return control_.with_states(pointless) || flushed(); }, on_tick,
        [&](Clock::duration backoff) { control_.pause(poller, backoff, seen); });
  }
}

// A member that gives up before these rounds sends none of them, so nobody gets through. One that
// has begun them reports nothing until it is through, and gives up only if its sender has. All have
// arrived, so no deadline is needed, or allowed.
void Dissemination::commit(const Team& team) {
  control_.hold_report(team.ctx);
  log_.add(team.signature);
  try {
    for (int distance = 1; distance < team.size(); distance *= 2) {
      send(team, distance, new_round(distance, 0));
      int peer = team.rank_at(-distance);
      control_.await(Clock::duration::max(), [&](PeerStates& states) {
        if (!states[peer].rounds.empty()) return static_cast<bool>(pop(states[peer].rounds));
        if (states[peer].failed) states.throw_if_failed();
        states.throw_if_gone(peer);
        return false;
      });
    }
  } catch (...) {
    control_.release_report();
    throw;
  }
  log_.clear();
  control_.release_report();
}

// The sender of a full pass's round still waits, and so finds out by itself. A pass that this rank
// has left unfinished has returned an error already, and the peers may have begun a new log since.
void Dissemination::check_untaken() {
  if (unfinished_) return;
  control_.with_states([&](PeerStates& states) {
    for (int peer : control_.everyone()) {
      for (const Message& round : states[peer].rounds) {
        log_.compare(round);
        auto start = round.read<Round>();
        if (start.type != Round::kOneWay) continue;
        throw Error(Code::kMismatch, not_taken(control_.rank(), start.signature, peer), peer);
      }
    }
  });
}

// A peer that only answered this rank's goodbye looks at its rounds when it leaves. One that died
// has not told what it took, so only its later calls show that.
void Dissemination::check_undelivered() {
  control_.with_states([&](PeerStates& states) {
    for (int peer : states.gone()) {
      const PeerStates::Peer& to = states[peer];
      if (to.presence != Presence::kClosed && !has_taken_all(peer)) {
        throw Error(Code::kPeerLost,
                    text(states.loss(peer).what(), ", and may not have taken the data of ",
                         describe(peers_[peer].given)),
                    peer);
      }
      if (to.presence != Presence::kClosed || to.answered_goodbye) continue;
      if (to.one_way_acked == peers_[peer].one_way_sent) continue;
      throw Error(Code::kPeerLost, not_taken(peer, peers_[peer].given, control_.rank()), peer);
    }
  });
}

}  // namespace goc10d::remote
