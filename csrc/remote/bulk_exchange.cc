#include "remote/bulk_exchange.h"

#include <algorithm>
#include <utility>

namespace goc10d::remote {

constexpr uint64_t kCollectiveTag = 0;

void BulkExchange::run(size_t chunks, size_t depth, const OnChunk& start, const OnChunk& finish,
                       const WaitContext& ctx) {
  started_ = 0;
  try {
    for (size_t chunk = 0; chunk < chunks; chunk++) {
      for (; started_ < std::min(chunks, chunk + depth); started_++) start(started_);
      wait_through(chunk, ctx);
      finish(chunk);
    }
    wait_through(chunks, ctx);
  } catch (...) {
    // Abandoning a request breaks its connection. The peers get the cause first, or they would
    // blame that.
    std::deque<Leg> abandoned = std::exchange(legs_, {});
    control_.report(ctx.explain(current_error()));
    throw;
  }
}

void BulkExchange::add(int peer, Span span, bool sending) {
  if (span.bytes == 0) return;
  control_.link(peer);
  Transport& transport = control_.transport();
  legs_.push_back({peer, sending, started_,
                   sending ? transport.start_send(peer, kCollectiveTag, span)
                           : transport.start_receive(peer, kCollectiveTag, span)});
}

void BulkExchange::wait_through(size_t chunk, const WaitContext& ctx) {
  for (; !legs_.empty() && legs_.front().chunk <= chunk; legs_.pop_front())
    wait(legs_.front(), ctx);
}

void BulkExchange::wait(const Leg& leg, const WaitContext& ctx) {
  Request& request = *leg.request;
  if (!control_.traits().interruptible) return request.block();
  Poller poller;
  uint64_t seen = 0;
  auto ended = [&] {
    // A sender that has left may still have its data on the way, unless it has fallen silent.
    bool pointless = control_.with_states([&](PeerStates& states) {
      seen = states.changes;
      if (request.state() == Request::kPending) states.throw_if_step_failed(control_.steps());
      const PeerStates::Peer& peer = states[leg.peer];
      return peer.presence != Presence::kPresent && (leg.sending || !peer.silence.empty());
    });
    if (request.state() == Request::kPending) request.block();
    return request.state() != Request::kPending || pointless;
  };
  auto on_tick = [&](Code why) {
    if (why == Code::kOk) return;
    throw Error(why, text("waiting for rank ", leg.peer, " in the middle of the transfer"),
                leg.peer);
  };
  ctx.set_awaited(leg.peer);
  wait_until(ctx.uncounted(), ended, on_tick, [&](Clock::duration backoff) {
    if (!control_.traits().blocking) control_.pause(poller, backoff, seen);
  });
  if (request.state() != Request::kDone) control_.explain_broken(leg.peer);
}

}  // namespace goc10d::remote
