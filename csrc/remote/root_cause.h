// Finds the rank at fault when a link drops or a deadline passes.
#pragma once

#include <algorithm>

#include "core/text.h"
#include "remote/control_plane.h"

namespace goc10d::remote {

// How long a failure message may trail the loss of a link that it explains, and a pong its ping.
constexpr std::chrono::milliseconds kRootCauseDelay{500};

// Throws the reason why the link to the peer went down.
[[noreturn]] inline void explain_broken_link(ControlPlane& control, int peer) {
  control.await(kRootCauseDelay, [&](PeerStates& states) {
    return states.any_failed() || states[peer].presence != Presence::kPresent;
  });
  control.with_states([&](const PeerStates& states) {
    states.throw_if_failed();
    states.throw_if_gone(peer);
  });
  throw Error(Code::kPeerLost, text("the link to rank ", peer, " broke"), peer);
}

// Throws for a deadline that has passed. The rank that was waited for may itself be waiting, so
// this blames a rank that does not answer, such as a stopped one, if there is one. Call it once.
[[noreturn]] inline void explain_deadline(ControlPlane& control, const Error& deadline) {
  control.progress();
  control.with_states([](const PeerStates& states) { states.throw_if_failed(); });
  // Where control messages need progress, a rank that merely computes is silent too.
  if (control.transport().needs_progress()) throw deadline;
  ControlPlane::SendLock(control).post(control.everyone(), ControlMessage::kPing);
  Members silent;
  control.await(kRootCauseDelay, [&](PeerStates& states) {
    silent.clear();
    for (int peer : control.everyone()) {
      bool present = states[peer].presence == Presence::kPresent;
      if (peer != control.rank() && present && !states[peer].answered) silent.push_back(peer);
    }
    return silent.empty();
  });
  if (silent.empty() || std::count(silent.begin(), silent.end(), deadline.peer()) != 0) {
    throw deadline;
  }
  throw Error(Code::kDeadline,
              text(deadline.what(), ", while rank ", silent[0], " does not answer"), silent[0]);
}

}  // namespace goc10d::remote
