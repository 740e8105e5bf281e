// How ranks learn that they are all in the same call.
#pragma once

#include <vector>

#include "remote/mesh.h"

namespace goc10d::remote {

// One thread at a time uses it.
class Meeting {
 public:
  explicit Meeting(Mesh& mesh) : mesh_(mesh), last_(mesh.everyone().size()) {}

  // Returns once all members have arrived with the same signature.
  void meet(const Members& members, const Signature& signature, const Watch& watch);

  // Follows meet, and returns on all members or on none. Without it, a rank could enter an exchange
  // on the strength of an arrival whose sender has since given up.
  void commit(const Members& members, const Watch& watch);

 private:
  std::vector<LateRank> find_late(News& news, const Members& members, const Signature& ours) const;
  bool take_commits(News& news, const Members& members) const;

  Mesh& mesh_;
  std::vector<Signature> last_;  // the call that each peer was last met in
};

}  // namespace goc10d::remote
