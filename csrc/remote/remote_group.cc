#include "remote/remote_group.h"

#include <utility>

#include "core/text.h"
#include "remote/inquest.h"

namespace goc10d::remote {
namespace {

class StepPatience final : public Patience {
 public:
  StepPatience(Mesh& mesh, const Watch& watch) : mesh_(mesh), watch_(watch) {}

  void check(int peer, bool cut) override {
    watch_.throw_if_aborted();
    mesh_.with_news([&](const News& news) { news.throw_if_step_failed(mesh_.steps()); });
    if (cut) explain_cut(mesh_, peer);
    if (!since_) since_ = Clock::now();
    if (Code why = watch_.expired(*since_); why != Code::kOk) {
      throw Error(why, text("waiting for rank ", peer, " in the middle of the transfer"), peer);
    }
  }

 private:
  Mesh& mesh_;
  const Watch& watch_;
  std::optional<Clock::time_point> since_;
};

}  // namespace

RemoteGroup::RemoteGroup(std::unique_ptr<Transport> transport, const Membership& membership)
    : mesh_(std::move(transport), membership.rank, membership.size),
      courier_(wire_, membership.rank, membership.size),
      exchanger_(mesh_.transport(), membership.rank),
      compare_calls_(membership.compare_calls) {
  try {
    meeting_.meet(mesh_.everyone(), Signature(), membership.watch);
  } catch (...) {
    mesh_.report(current_error());  // or peers that got through would blame this rank for leaving
    throw;
  }
  mesh_.count_step();
}

void RemoteGroup::check_present(int peer) {
  mesh_.pump();
  mesh_.with_news([&](News& news) {
    if (news[peer].failed) news.throw_if_failed();
    news.throw_if_gone(peer);
  });
}

void RemoteGroup::explain(const Error& error) {
  if (error.code() != Code::kDeadline || error.origin() != kNoRank) throw error;
  explain_deadline(mesh_, error);
}

void RemoteGroup::compare(const Step& step, const Watch& watch) {
  bool due = compare_calls_ && step.signature.sequence != compared_;
  if (due || step.kind == Kind::kBarrier) meeting_.meet(mesh_.everyone(), step.signature, watch);
  compared_ = step.signature.sequence;
}

void RemoteGroup::run(const Step& step, const Watch& watch) {
  // Where run_among meets anyway, that compares the calls too.
  bool moves = step.kind != Kind::kBarrier && step.longest != 0;
  as_one_step([&] {
    if (!moves || mesh_.transport().interruptible()) compare(step, watch);
    if (moves) run_among(mesh_.everyone(), step, watch);
  });
}

void RemoteGroup::run_among(const Members& members, const Step& step, const Watch& watch) {
  Transport& transport = mesh_.transport();
  if (compare_calls_ && !transport.interruptible()) {
    meeting_.meet(members, step.signature, watch);
    meeting_.commit(members, watch);
  }
  if (members == mesh_.everyone() && transport.run_natively(step)) return;
  StepPatience patience(mesh_, watch);
  exchanger_.run(members, step, patience);
}

}  // namespace goc10d::remote
