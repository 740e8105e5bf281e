// Sends and receives, as a backend sees them.
#pragma once

#include <cstdint>
#include <string>

#include "core/errors.h"
#include "core/stream_events.h"
#include "core/tensor.h"
#include "core/text.h"

namespace goc10d {

constexpr int kAnySource = -1;

// A send or a receive.
struct Transfer {
  uint64_t id;  // the caller's name for it
  bool sending;
  int peer;  // kAnySource is allowed when receiving
  int64_t tag;
  Tensor tensor;  // any view on any device, which a CopyEngine reaches
};

// A transfer that starts later, but must wait only for what its stream held when it was posted.
struct PostedTransfer {
  explicit PostedTransfer(const Transfer& transfer) : transfer(transfer) {
    queued.record(transfer.tensor);
  }

  Transfer transfer;
  StreamEvents queued;
};

// The error for giving up on a transfer, for the reason `why`.
inline Error gave_up_on(const Transfer& transfer, Code why) {
  std::string peer = transfer.peer == kAnySource ? "any rank" : text("rank ", transfer.peer);
  return {why,
          text("waiting for ", peer, transfer.sending ? " to receive" : " to send", " tag ",
               transfer.tag),
          transfer.peer};
}

// The peer in the completion of a transfer that has been withdrawn.
constexpr int kWithdrawn = -2;

struct Completion {
  uint64_t id;
  int peer;
};

}  // namespace goc10d
