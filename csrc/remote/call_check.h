// How ranks learn that they are all in the same call.
#pragma once

#include <vector>

#include "remote/control_plane.h"

namespace goc10d::remote {

// One thread at a time uses it.
class CallCheck {
 public:
  explicit CallCheck(ControlPlane& control) : control_(control), last_(control.everyone().size()) {}

  // Returns once all members have arrived with the same signature.
  void arrive_and_wait(const Members& members, const Signature& signature, const WaitContext& ctx);

  // Follows arrive_and_wait, and returns on all members or on none. Without it, a rank could enter
  // an exchange on the strength of an arrival whose sender has since given up.
  void commit(const Members& members, const WaitContext& ctx);

 private:
  std::vector<LateRank> find_late(PeerStates& states, const Members& members,
                                  const Signature& ours) const;
  bool take_commits(PeerStates& states, const Members& members) const;

  ControlPlane& control_;
  std::vector<Signature> last_;  // the call that each peer was last seen in
};

}  // namespace goc10d::remote
