#include "remote/remote_group.h"

#include <algorithm>
#include <utility>

namespace goc10d::remote {
namespace {

// A peer that merely cannot be reached may have closed the group, unless its host is silent.
void throw_if_any_lost(PeerStates& states) {
  states.throw_if_failed();
  for (int peer : states.gone()) {
    bool vanished = !states[peer].silence.empty();
    if (vanished || states[peer].presence == Presence::kDead) throw states.loss(peer);
  }
}

}  // namespace

RemoteGroup::RemoteGroup(std::unique_ptr<Transport> transport, const Membership& membership,
                         const OwnAddress& address)
    : control_(std::move(transport), membership.rank, membership.size),
      p2p_(channel_, membership.rank, membership.size),
      address_(address.spans_hosts ? address.ip : ""),
      delivery_(std::max(timeouts::kDelivery,
                         std::chrono::ceil<std::chrono::seconds>(membership.host_timeout))),
      compare_calls_(membership.compare_calls) {
  try {
    run_among(control_.everyone(), Step(), membership.ctx);
  } catch (...) {
    // Otherwise the peers that got through would blame this rank for leaving.
    control_.report(current_error());
    throw;
  }
  control_.count_step();
}

// It grows with the group, so that a rank's shard stays worth a message.
size_t RemoteGroup::step_bytes() const {
  constexpr size_t kShardBytes = 256 << 10;
  constexpr size_t kMostBytes = 64 << 20;
  return std::clamp(control_.everyone().size() * kShardBytes, control_.traits().step_bytes,
                    kMostBytes);
}

// The link idles for a round trip between two steps, but not between the chunks of one.
size_t RemoteGroup::long_step_bytes(Device /*device*/, const Step& /*step*/,
                                    const WaitContext& /*ctx*/) {
  constexpr size_t kLongStepBytes = 16 << 20;
  return std::max(step_bytes(), kLongStepBytes);
}

// Watching all peers needs no new link, since the neighbours pass on a failure or a death.
void RemoteGroup::check_present(int peer) {
  if (peer != kAnySource) control_.link(peer);
  control_.transport().progress();
  control_.with_states([&](PeerStates& states) {
    if (peer == kAnySource) return throw_if_any_lost(states);
    if (states[peer].failed) states.throw_if_failed();
    states.throw_if_gone(peer);
  });
}

void RemoteGroup::close() {
  bool gave = p2p_.has_sent() || dissemination_.is_ahead();
  auto has_failed = [&] {
    return control_.with_states([&](const PeerStates& states) {
      if (gave) throw_if_mismatch([&] { states.throw_if_failed(); });
      return states.any_failed();
    });
  };
  control_.begin_closing();
  control_.transport().progress();
  if (has_failed()) return;
  p2p_.check_unreceived();
  dissemination_.check_untaken();
  auto has_all = [&](int peer) {
    return channel_.has_taken_all(peer) && dissemination_.has_taken_all(peer);
  };
  // Only data that may still be on its way is worth waiting out an outage for.
  bool delivered = std::all_of(control_.everyone().begin(), control_.everyone().end(), has_all);
  Members silent = gave ? control_.say_goodbye(delivered ? timeouts::kGoodbye : delivery_)
                        : control_.say_goodbye();
  if (has_failed()) return;
  p2p_.check_undelivered();
  dissemination_.check_undelivered();
  for (int peer : silent) {
    if (!gave || has_all(peer)) continue;
    throw Error(Code::kPeerLost,
                text("rank ", peer, " has not answered for ", delivery_.count(),
                     " s, and may not have all that rank ", control_.rank(), " gave it"),
                peer);
  }
}

void RemoteGroup::check_all_present() {
  control_.transport().progress();
  control_.with_states([](const PeerStates& states) {
    states.throw_if_failed();
    for (int peer : states.gone()) states.throw_if_gone(peer);
  });
}

// The later steps of a call need no comparing, except as the start of a commit, or after
// steps in which not all ranks have heard from each other.
void RemoteGroup::run(const Step& step, const WaitContext& ctx) {
  bool first = std::exchange(compared_, step.signature.sequence) != step.signature.sequence;
  if (first) enter(step.signature);
  bool due = first || dissemination_.is_ahead() || !control_.traits().interruptible;
  exchanger_.run({control_.everyone(), control_.rank(), step.signature, ctx, true}, step,
                 compare_calls_ && due);
  count_step();
}

void RemoteGroup::run_among(const Members& members, const Step& step, const WaitContext& ctx) {
  exchanger_.run({members, position(members, control_.rank()), step.signature, ctx}, step,
                 compare_calls_);
}

}  // namespace goc10d::remote
