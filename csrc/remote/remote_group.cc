#include "remote/remote_group.h"

#include <utility>

#include "core/text.h"

namespace goc10d::remote {
namespace {

[[noreturn]] void explain_broken_link(ControlPlane& control, int peer) {
  control.await_root_cause(
      [&](PeerStates& states) { return states[peer].presence != Presence::kPresent; });
  control.with_states([&](const PeerStates& states) {
    states.throw_if_failed();
    states.throw_if_gone(peer);
  });
  throw Error(Code::kPeerLost, text("the link to rank ", peer, " broke"), peer);
}

}  // namespace

RemoteGroup::RemoteGroup(std::unique_ptr<Transport> transport, const Membership& membership)
    : control_(std::move(transport), membership.rank, membership.size),
      p2p_(channel_, membership.rank, membership.size),
      exchanger_(control_.transport(), membership.rank),
      compare_calls_(membership.compare_calls) {
  try {
    call_check_.arrive_and_wait(control_.everyone(), Signature(), membership.ctx);
  } catch (...) {
    // Otherwise the peers that got through would blame this rank for leaving.
    control_.report(current_error());
    throw;
  }
  control_.count_step();
}

void RemoteGroup::check_present(int peer) {
  control_.progress();
  control_.with_states([&](PeerStates& states) {
    if (states[peer].failed) states.throw_if_failed();
    states.throw_if_gone(peer);
  });
}

void RemoteGroup::compare(const Step& step, const WaitContext& ctx) {
  bool due = compare_calls_ && step.signature.sequence != compared_;
  if (due || step.kind == Kind::kBarrier)
    call_check_.arrive_and_wait(control_.everyone(), step.signature, ctx);
  compared_ = step.signature.sequence;
}

void RemoteGroup::run(const Step& step, const WaitContext& ctx) {
  // Where run_among waits for all anyway, that compares the calls too.
  bool moves = step.kind != Kind::kBarrier && step.longest != 0;
  if (!moves || control_.transport().interruptible()) compare(step, ctx);
  if (moves) run_among(control_.everyone(), step, ctx);
  count_step();
}

void RemoteGroup::run_among(const Members& members, const Step& step, const WaitContext& ctx) {
  Transport& transport = control_.transport();
  if (compare_calls_ && !transport.interruptible()) {
    call_check_.arrive_and_wait(members, step.signature, ctx);
    call_check_.commit(members, ctx);
  }
  if (members == control_.everyone() && transport.run_natively(step)) return;
  std::optional<Clock::time_point> since;
  auto abort_check = [&](int peer, bool broken) {
    ctx.throw_if_aborted();
    control_.with_states(
        [&](const PeerStates& states) { states.throw_if_step_failed(control_.steps()); });
    if (broken) explain_broken_link(control_, peer);
    ctx.set_awaited(peer);
    if (!since) since = Clock::now();
    if (Code why = ctx.expired(*since); why != Code::kOk) {
      throw Error(why, text("waiting for rank ", peer, " in the middle of the transfer"), peer);
    }
  };
  exchanger_.run(members, step, std::ref(abort_check));
  ctx.set_awaited(kNoRank);
}

}  // namespace goc10d::remote
