// The life of a request: posting, matching, waiting, withdrawing and giving up.
#include "core/p2p_engine.h"

#include <algorithm>
#include <exception>
#include <functional>
#include <utility>

#include "core/text.h"

namespace goc10d {
namespace {

// A busy engine reads the clock once in so many passes.
constexpr unsigned kPassesPerCheck = 64;

// A check for timeouts visits every request. Many of them space the checks out.
constexpr std::chrono::microseconds kCheckIntervalPerRequest{5};

// Returns false if the transfer is withdrawn before the work on its stream has ended.
bool await_stream(const PostedTransfer& posted, const WaitContext& ctx,
                  const std::function<bool()>& is_withdrawn) {
  struct Withdrawn : std::exception {};
  std::function<void()> check = [&] {
    ctx.check();
    if (is_withdrawn()) throw Withdrawn();
  };
  try {
    posted.queued.wait(ctx.with_check(check));
  } catch (const Withdrawn&) {
    return false;
  }
  return true;
}

}  // namespace

// Unless a thread is in await, a send goes out at once. A device's stream would have to be waited
// for.
void P2PEngine::post(const Transfer& transfer) {
  std::unique_lock lock(mutex_, std::defer_lock);
  if (transfer.tensor.device.host() && lock.try_lock() && !any_deferred_.load()) {
    try {
      if (!failure_) start(transfer);
    } catch (...) {
      failure_ = std::current_exception();  // for await, which alone may end the other transfers
    }
    return;
  }
  {
    PostedTransfer posted(transfer);
    std::lock_guard deferring(deferred_mutex_);
    deferred_.push_back(std::move(posted));
    withdrawals_.erase(transfer.id);  // that was meant for an earlier transfer with this id
    any_deferred_.store(true);
  }
  channel_.wake();
}

// It is left to await, which alone can tell whether a match has come first.
void P2PEngine::withdraw(uint64_t id) {
  {
    std::lock_guard deferring(deferred_mutex_);
    withdrawals_.insert(id);
    any_deferred_.store(true);
  }
  channel_.wake();
}

Completion P2PEngine::await(const WaitContext& ctx) {
  static_assert(kAnySource == kNoRank);
  std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  while (completed_.front() == nullptr) {
    ctx.throw_if_aborted();
    if (any_deferred_.load()) {
      start_deferred(ctx);
      continue;
    }
    require(pending_ > 0, "no transfer is queued");
    bool brief = progress();
    if (!brief) {
      if (newest_ != nullptr) ctx.set_awaited(newest_->transfer.peer);
      brief = channel_.wait([this] { return progress(); }, ctx);
    }
    bool due = !brief || ++passes_ % kPassesPerCheck == 0;
    if (due && completed_.front() == nullptr) check_peers(ctx);
  }
  ctx.set_awaited(kNoRank);
  Request& request = completed_.pop();
  free_.push(request);
  return {request.transfer.id, request.transfer.peer};
}

void P2PEngine::drop() noexcept {
  std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::make_exception_ptr(Error(Code::kAborted, "a transfer has failed"));
  channel_.revoke();
}

void P2PEngine::start_deferred(const WaitContext& ctx) {
  std::vector<PostedTransfer> transfers;
  std::unordered_set<uint64_t> withdrawals;
  {
    std::lock_guard deferring(deferred_mutex_);
    transfers.swap(deferred_);
    withdrawals.swap(withdrawals_);
    any_deferred_.store(false);
  }
  for (const PostedTransfer& each : transfers) {
    auto is_withdrawn = [&] {
      std::lock_guard deferring(deferred_mutex_);
      return withdrawals.count(each.transfer.id) + withdrawals_.count(each.transfer.id) > 0;
    };
    if (each.transfer.tensor.device.host() || await_stream(each, ctx, is_withdrawn)) {
      start(each.transfer);
      continue;
    }
    Request& request = new_request(each.transfer);
    request.transfer.peer = kWithdrawn;
    completed_.push(request);
  }
  if (!withdrawals.empty()) withdraw_unseen(withdrawals);
}

// One pass serves all ids, because thousands of transfers may share a context.
void P2PEngine::withdraw_unseen(const std::unordered_set<uint64_t>& ids) {
  // A send that is still starting may have written some of its data, or exposed its tensor.
  auto unseen = [&](const Request& request) {
    return ids.count(request.transfer.id) != 0 && request.moved == 0 && !request.source;
  };
  IntrusiveQueue<Request> removed;
  receives_.remove_if(unseen, removed);
  for (int peer : active_) peers_[peer].starting.remove_if(unseen, removed);
  while (removed.front() != nullptr) {
    Request& request = removed.pop();
    Transfer& transfer = request.transfer;
    if (transfer.sending && request.eager) {
      peers_[transfer.peer].spent -= credit_for(transfer.tensor.bytes());
    }
    (transfer.peer == kAnySource ? any_source_receives_ : peers_[transfer.peer].requests)--;
    transfer.peer = kWithdrawn;
    retire(request);
  }
}

void P2PEngine::start(const Transfer& transfer) {
  Request& request = new_request(transfer);
  request.state = transfer.sending ? Request::kInProgress : Request::kUnmatched;
  newest_ = &request;
  pending_++;
  count_request(transfer.peer);
  transfer.sending ? start_send(request) : start_receive(request);
}

void P2PEngine::start_send(Request& send) {
  int peer = send.transfer.peer;
  Peer& to = peers_[peer];
  // Credit may have come in frames that nothing has had a reason to read.
  if (send.transfer.tensor.bytes() <= eager_bytes_) {
    while (!has_credit(send.transfer) && read(peer)) channel_.notify(peer);
  }
  send.eager = has_credit(send.transfer);
  if (send.eager) to.spent += credit_for(send.transfer.tensor.bytes());
  to.starting.push(send);
  while (to.starting.front() == &send && write_start(send)) channel_.notify(peer);
}

void P2PEngine::start_receive(Request& receive) {
  const Transfer& transfer = receive.transfer;
  Request* message = take_unexpected(transfer);
  if (message == nullptr) return receives_.push(transfer.peer, transfer.tag, receive);
  const Transfer& send = message->transfer;
  match(receive, send.peer, message->theirs, send.tensor.count, send.tensor.dtype);
  receive.source = message->source;
  message->early ? take_early_data(receive, *message) : ask_for_data(receive);
  free_.push(*message);
}

// The rest of the data may yet be on its way, and then goes straight to the receive.
void P2PEngine::take_early_data(Request& receive, Request& message) {
  Slice{&receive.transfer.tensor, 0, message.moved}.unpack(message.early->data());
  message.early.reset();
  receive.moved = message.moved;
  free_credit(receive.transfer.peer, receive.transfer.tensor.bytes());
  if (receive.left() == 0) return complete(receive);
  peers_[receive.transfer.peer].eager = &receive;
}

P2PEngine::Request& P2PEngine::new_request(const Transfer& transfer) {
  if (free_.front() == nullptr) {
    free_.push(*requests_.emplace_back(std::make_unique<Request>()));
    requests_.back()->number = requests_.size() - 1;
  }
  Request& request = free_.pop();
  request.transfer = transfer;
  request.order = ++last_order_;
  request.moved = 0;
  request.source.reset();
  request.stuck.reset();
  return request;
}

void P2PEngine::count_request(int peer) {
  auto activate = [&](int rank) {
    if (!std::exchange(peers_[rank].active, true)) active_.push_back(rank);
  };
  if (peer != kAnySource) {
    peers_[peer].requests++;
    return activate(peer);
  }
  if (any_source_receives_++ > 0) return;
  for (int rank = 0; rank < size_; rank++) activate(rank);
}

// The peer's oldest message that fits the receive. A receive from any source goes round the peers,
// from the one after the last that was served, and also looks at what each has in the channel.
P2PEngine::Request* P2PEngine::take_unexpected(const Transfer& receive) {
  int peer = receive.peer;
  if (peer == kAnySource) {
    if (receives_.front(kAnySource, receive.tag) != nullptr) return nullptr;  // that one is first
    int left = size_;
    for (peer = turn_of(receive.tag); left > 0; left--, peer = (peer + 1) % size_) {
      while (unexpected_.front(peer, receive.tag) == nullptr && read(peer)) channel_.notify(peer);
      if (unexpected_.front(peer, receive.tag) != nullptr) break;
    }
  }
  Request* oldest = unexpected_.front(peer, receive.tag);
  if (oldest != nullptr) unexpected_.pop(peer, receive.tag);
  return oldest;
}

// The oldest receive that fits a message.
P2PEngine::Request* P2PEngine::take_receive(int peer, int64_t tag) {
  Request* oldest = receives_.front(peer, tag);
  Request* any = any_source_receives_ > 0 ? receives_.front(kAnySource, tag) : nullptr;
  if (any != nullptr && (oldest == nullptr || any->order < oldest->order)) oldest = any;
  if (oldest != nullptr) receives_.pop(oldest->transfer.peer, tag);
  return oldest;
}

void P2PEngine::match(Request& receive, int peer, uint32_t theirs, size_t count, DType dtype) {
  Transfer& transfer = receive.transfer;
  if (transfer.tensor.count != count || transfer.tensor.dtype != dtype) {
    throw Error(Code::kMismatch,
                text("rank ", peer, " sends ", count, " x ", name_of(dtype), " with tag ",
                     transfer.tag, ", but rank ", rank_, " receives ", transfer.tensor.count, " x ",
                     name_of(transfer.tensor.dtype)),
                peer);
  }
  if (transfer.peer == kAnySource) {
    any_source_receives_--;
    turn_of(transfer.tag) = (peer + 1) % size_;
    count_request(peer);
    transfer.peer = peer;
  }
  receive.theirs = theirs;
  receive.state = Request::kInProgress;
}

void P2PEngine::complete(Request& request) {
  peers_[request.transfer.peer].requests--;
  retire(request);
}

void P2PEngine::retire(Request& request) {
  request.state = Request::kInactive;
  pending_--;
  if (newest_ == &request) newest_ = nullptr;
  completed_.push(request);
}

// Takes at most one frame from each peer, so that all move evenly. Returns whether anything
// happened.
bool P2PEngine::progress() {
  bool moved = false;
  for (size_t i = 0; i < active_.size();) {
    int peer = active_[i];
    if (peers_[peer].requests == 0 && any_source_receives_ == 0) {
      peers_[peer].active = false;
      active_[i] = active_.back();
      active_.pop_back();
      continue;
    }
    bool received = read(peer);
    if (write(peer) || received) {
      channel_.notify(peer);
      moved = true;
    }
    i++;
  }
  return moved;
}

void P2PEngine::check_peers(const WaitContext& ctx) {
  Clock::time_point now = Clock::now();
  if (now < next_check_) return;
  ctx.heartbeat();
  if (std::optional<Error> error = find_lost_peer()) {
    // What the peer wrote before it left may yet complete the transfer.
    if (!progress()) throw Error(*error);
    return;
  }
  next_check_ = now + timeouts::kTick;
  if (now >= next_timeout_check_) check_timeouts(ctx, now);
  if (Code why = ctx.interrupted(); why != Code::kOk) {
    throw Error(why, "waiting for a send or a receive");
  }
}

void P2PEngine::check_timeouts(const WaitContext& ctx, Clock::time_point now) {
  next_timeout_check_ = now + requests_.size() * kCheckIntervalPerRequest;
  for (int peer : active_) {
    Peer& to = peers_[peer];
    to.released_before = std::exchange(to.released, channel_.released(peer));
  }
  for (const std::unique_ptr<Request>& request : requests_) {
    if (request->state == Request::kInactive) continue;
    if (newest_ == nullptr || request->order > newest_->order) newest_ = request.get();
    // A receive may wait for its sender as long as its caller likes.
    if (request->state == Request::kUnmatched) continue;
    const Transfer& transfer = request->transfer;
    if (!request->stuck || is_in_line(*request)) request->stuck = now;
    if (ctx.timed_out(*request->stuck)) throw gave_up_on(transfer, Code::kDeadline);
  }
  for (Peer& peer : peers_) peer.flowed = false;
}

// Whether the request waits behind others, which have moved since the last check.
bool P2PEngine::is_in_line(const Request& request) const {
  const Peer& to = peers_[request.transfer.peer];
  if (request.state == Request::kInProgress) return to.flowed;
  bool was_unread = !request.eager && static_cast<int32_t>(request.rts - to.released_before) > 0;
  return was_unread && to.released != to.released_before;
}

// A receive from any source fails once a peer has died or the last one has closed the group.
std::optional<Error> P2PEngine::find_lost_peer() {
  int closed = 0;
  // One at a time, because on a network each takes a connection.
  if (any_source_receives_ > 0 && watched_ < size_) channel_.watch(watched_++);
  for (int peer : active_) {
    bool awaited = peers_[peer].requests > 0;
    if (peer == rank_ || !(awaited || any_source_receives_ > 0)) continue;
    if (awaited) channel_.watch(peer);
    Presence presence = channel_.presence(peer);
    if (presence == Presence::kPresent) continue;
    if (awaited || presence == Presence::kDead) return channel_.loss(peer, presence);
    if (++closed == size_ - 1) return Error(Code::kPeerLost, "every peer closed the group", peer);
  }
  return std::nullopt;
}

void P2PEngine::check_unreceived() {
  std::lock_guard lock(mutex_);
  auto unreceived = [&](int peer, size_t count, DType dtype, int64_t tag) {
    return Error(Code::kMismatch,
                 text("rank ", peer, " sent ", count, " x ", name_of(dtype), " with tag ", tag,
                      ", but rank ", rank_, " closed the group without receiving it"),
                 peer);
  };
  for (const std::unique_ptr<Request>& request : requests_) {
    const Transfer& send = request->transfer;
    if (request->early) throw unreceived(send.peer, send.tensor.count, send.tensor.dtype, send.tag);
  }
  // The sender of any other message still waits, and so finds out by itself.
  for (int peer = 0; peer < size_; peer++) {
    for (FrameView in; (in = channel_.peek(peer)); channel_.release(peer)) {
      const Frame& frame = *in.frame;
      if (frame.type == Frame::kEager) throw unreceived(peer, frame.count, frame.dtype, frame.tag);
    }
  }
}

bool P2PEngine::has_sent() {
  std::lock_guard lock(mutex_);
  return std::any_of(peers_.begin(), peers_.end(), [](const Peer& to) { return to.got_data; });
}

void P2PEngine::check_undelivered() {
  std::lock_guard lock(mutex_);
  for (int peer = 0; peer < size_; peer++) {
    const Peer& to = peers_[peer];
    if (!to.got_data || channel_.abandoned(peer) <= to.frames_since_data) continue;
    if (channel_.presence(peer) == Presence::kDead) {
      throw Error(Code::kPeerLost,
                  text(channel_.loss(peer, Presence::kDead).what(),
                       ", and may not have received all that rank ", rank_, " sent to it"),
                  peer);
    }
    throw Error(Code::kPeerLost,
                text("rank ", peer, " left without receiving all that rank ", rank_, " sent to it"),
                peer);
  }
}

}  // namespace goc10d
