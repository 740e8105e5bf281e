// Whether a peer still takes part in a group.
#pragma once

#include "core/errors.h"
#include "core/text.h"

namespace goc10d {

enum class Presence : uint8_t {
  kPresent,
  kClosed,
  kDead,
  kUnreachable,  // it has never been heard from, so it may be either
};

// The kPeerLost error for a peer that is not present. A transport may add what it has seen.
inline Error lost(int peer, Presence presence, const std::string& detail = "") {
  const char* how = " died, or exited without closing the group";
  if (presence == Presence::kClosed) how = " closed the group";
  if (presence == Presence::kUnreachable) {
    how = " cannot be reached: it has closed the group or died, or a firewall is in the way";
  }
  return {Code::kPeerLost, text("rank ", peer, how, detail.empty() ? "" : " (" + detail + ")"),
          peer};
}

}  // namespace goc10d
