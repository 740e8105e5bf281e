// Whether a peer still takes part in a group.
#pragma once

#include "core/errors.h"
#include "core/text.h"

namespace goc10d {

enum class Presence : uint8_t { kPresent, kClosed, kDead };

// The kPeerLost error for a peer that is not present.
inline Error lost(int peer, Presence presence) {
  const char* how = presence == Presence::kClosed ? " closed the group"
                                                  : " died, or exited without closing the group";
  return {Code::kPeerLost, text("rank ", peer, how), peer};
}

}  // namespace goc10d
