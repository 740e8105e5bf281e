#include "core/group.h"

#include <algorithm>
#include <utility>

#include "core/coalesced.h"
#include "core/multi.h"

namespace goc10d {

Group::Group(std::unique_ptr<ProcessGroup> backend, int rank, int size, Clock::duration timeout)
    : backend_(std::move(backend)),
      graph_(backend_->wait_graph()),
      address_(backend_->address()),
      rank_(rank),
      size_(size),
      timeout_(timeout),
      chunker_(*backend_, rank, size) {}

template <class Body>
auto Group::breaking_on_error(Body body) {
  failure_.throw_if_set();
  try {
    return body();
  } catch (...) {
    Error error = current_error();
    // Those two codes promise the caller a usable group.
    bool refusal = error.code() == Code::kInvalid || error.code() == Code::kUnavailable;
    abort(refusal ? Error(Code::kInternal, error.what(), error.peer()) : error);
    failure_.rethrow();
  }
}

void Group::run(Interrupt interrupt) {
  Step& step = step_;
  bool on_devices = check(step, rank_, size_);
  backend_->validate(step);
  WaitContext ctx = wait_context(interrupt);
  breaking_on_error([&] {
    if (step.kind == Kind::kBarrier) return backend_->run(step, ctx);
    if (on_devices) wait_for_owners(step, rank_, ctx);
    if (step.signature.form == Form::kCoalesced) return run_coalesced(chunker_, step, ctx);
    if (step.signature.form == Form::kMulti) return run_multi(chunker_, scratch_, step, ctx);
    return chunker_.run(step, ctx);
  });
}

std::shared_ptr<std::byte> Group::allocate(size_t bytes, bool wanted, Interrupt interrupt) {
  Step barrier;
  barrier.signature.sequence = sequence_;
  barrier.signature.count = bytes;
  barrier.signature.dtype = DType::kUint8;
  WaitContext ctx = wait_context(interrupt);
  return breaking_on_error([&] {
    backend_->run(barrier, ctx);
    return bytes == 0 ? nullptr : backend_->allocate(bytes, wanted, barrier, ctx);
  });
}

void Group::validate(const Transfer& transfer) const {
  check(transfer.tensor);
  bool any = !transfer.sending && transfer.peer == kAnySource;
  require(any || (transfer.peer >= 0 && transfer.peer < size_), "the peer is outside the group");
  require(transfer.tag >= 0, "the tag is negative");
  backend_->validate(transfer);
}

bool Group::try_transfer(const Transfer& transfer) {
  validate(transfer);
  return breaking_on_error([&] { return try_in_backend(transfer, /*spin=*/false); });
}

bool Group::try_in_backend(const Transfer& transfer, bool spin) {
  if (!transfer.tensor.device.host()) return false;
  return transfer.sending ? backend_->try_send(transfer) : backend_->try_receive(transfer, spin);
}

void Group::post(const Transfer& transfer) {
  validate(transfer);
  breaking_on_error([&] { backend_->post(transfer); });
}

template <class Body>
auto Group::awaiting(Interrupt interrupt, Body body) try {
  WaitContext ctx(failure_, timeout_, interrupt, graph_, &WaitNode::transfer, transfer_waits_);
  return breaking_on_error([&] { return body(ctx); });
} catch (...) {
  backend_->drop_transfers();
  throw;
}

Completion Group::await(Interrupt interrupt) {
  return awaiting(interrupt, [&](const WaitContext& ctx) { return backend_->await(ctx); });
}

void Group::run_transfers(Transfer* transfers, size_t count, Interrupt interrupt,
                          const std::function<void(Completion)>& on_other) {
  Transfer* end = transfers + count;
  for (Transfer* each = transfers; each != end; each++) {
    validate(*each);
    each->id = UINT64_MAX - (each - transfers);
  }
  awaiting(interrupt, [&](const WaitContext& ctx) {
    unsigned pending = 0;  // a bit for each transfer
    for (Transfer* each = transfers; each != end; each++) {
      if (pending == 0 && try_in_backend(*each, /*spin=*/true)) continue;
      backend_->post(*each);
      pending |= 1U << (each - transfers);
    }
    while (pending != 0) {
      Completion done{};
      try {
        done = backend_->await(ctx);
      } catch (const Error& error) {
        bool interrupted = error.peer() == kNoRank && error.code() == ctx.interrupted();
        throw interrupted ? gave_up_on(transfers[__builtin_ctz(pending)], error.code()) : error;
      }
      if (uint64_t own = UINT64_MAX - done.id; own < count) {
        transfers[own].peer = done.peer;
        pending &= ~(1U << own);
      } else {
        on_other(done);
      }
    }
  });
}

void Group::withdraw(uint64_t id) {
  require((features() & kWithdraws) != 0, "this backend cannot withdraw a transfer");
  backend_->withdraw(id);
}

void Group::explain_deadline(int peer, const std::string& message) {
  require(peer >= 0 && peer < size_, "the peer is outside the group");
  failure_.throw_if_set();
  Error deadline(Code::kDeadline, message, peer);
  throw graph_ != nullptr ? graph_->explain_anew(deadline, rank_) : deadline;
}

void Group::check_present(int peer) {
  require(peer == kAnySource || (peer >= 0 && peer < size_), "the peer is outside the group");
  failure_.throw_if_set();
  if (peer != rank_) backend_->check_present(peer);
}

void Group::disconnect(int peer, const std::string& reason) {
  require(peer >= 0 && peer < size_ && peer != rank_, "the peer is no other rank of the group");
  backend_->disconnect(peer, reason);
}

void Group::close() {
  abort({Code::kClosed, "this rank closed the group"});
  try {
    failure_.rethrow();
  } catch (const Error& failure) {
    if (failure.code() != Code::kClosed || std::exchange(closed_, true)) return;
  }
  backend_->close();
}

void Group::abort(const Error& cause) {
  if (failure_.is_set()) return;
  Error explained = wait_context({}).explain(cause);
  if (failure_.set(explained)) backend_->abort(explained);
}

}  // namespace goc10d
