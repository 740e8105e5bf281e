// One phase of a long step: bulk transfers straight from and to the caller's memory, in chunks of
// which several are in flight. So a slow link stays busy, and a chunk is used while it is in cache.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "remote/control_plane.h"

namespace goc10d::remote {

// One thread at a time uses it.
class BulkExchange {
 public:
  using OnChunk = std::function<void(size_t chunk)>;

  explicit BulkExchange(ControlPlane& control) : control_(control) {}

  // Calls start(chunk) for each chunk in turn, and finish(chunk) once the transfers that were added
  // by then have ended. At most `depth` chunks are between the two. On return or throw it has let
  // go of the memory.
  void run(size_t chunks, size_t depth, const OnChunk& start, const OnChunk& finish,
           const WaitContext& ctx);

  // For start and finish. Empty spans are left out.
  void add_send(int peer, Span span) { add(peer, span, true); }
  void add_receive(int peer, Span span) { add(peer, span, false); }

 private:
  struct Leg {
    int peer;
    bool sending;
    size_t chunk;  // whose finish it comes before
    std::unique_ptr<Request> request;
  };

  void add(int peer, Span span, bool sending);
  void wait_through(size_t chunk, const WaitContext& ctx);
  void wait(const Leg& leg, const WaitContext& ctx);

  ControlPlane& control_;
  std::deque<Leg> legs_;
  size_t started_ = 0;  // chunks
};

}  // namespace goc10d::remote
