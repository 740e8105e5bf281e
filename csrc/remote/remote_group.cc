#include "remote/remote_group.h"

#include <numeric>
#include <utility>

#include "core/text.h"

namespace goc10d::remote {
namespace {

class StepPatience final : public Patience {
 public:
  StepPatience(Mesh& mesh, const Watch& watch) : mesh_(mesh), watch_(watch) {}

  void check(int peer, bool cut) override {
    watch_.throw_if_aborted();
    mesh_.throw_if_long_reported();
    if (cut) mesh_.explain_cut(peer);
    if (!since_) since_ = Clock::now();
    if (Code why = watch_.expired(*since_); why != Code::kOk) {
      mesh_.throw_if_reported();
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
      courier_(mesh_, membership.rank, membership.size),
      exchanger_(mesh_.transport(), membership.rank),
      all_(membership.size),
      compare_calls_(membership.compare_calls) {
  std::iota(all_.begin(), all_.end(), 0);
  try {
    mesh_.meet(all_, Signature(), membership.watch);
  } catch (...) {
    mesh_.report(current_error());  // or peers that got through would blame this rank for leaving
    throw;
  }
}

void RemoteGroup::compare(const Step& step, const Watch& watch) {
  bool due = compare_calls_ && step.signature.sequence != compared_;
  if (due || step.kind == Kind::kBarrier) mesh_.meet(all_, step.signature, watch);
  compared_ = step.signature.sequence;
}

void RemoteGroup::run(const Step& step, const Watch& watch) {
  // Where run_among meets anyway, that compares the calls too.
  bool moves = step.kind != Kind::kBarrier && step.longest != 0;
  explaining_deadline([&] {
    if (!moves || mesh_.transport().interruptible()) compare(step, watch);
    if (moves) run_among(all_, step, watch);
  });
}

void RemoteGroup::run_among(const Members& members, const Step& step, const Watch& watch) {
  Transport& transport = mesh_.transport();
  if (compare_calls_ && !transport.interruptible()) {
    mesh_.meet(members, step.signature, watch);
    mesh_.commit(members, watch);
  }
  if (members == all_ && transport.run_natively(step)) return;
  StepPatience patience(mesh_, watch);
  exchanger_.run(members, step, patience);
}

}  // namespace goc10d::remote
