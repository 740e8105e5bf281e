#include "core/p2p_engine.h"

#include <algorithm>
#include <utility>

#include "core/copy_engine.h"
#include "core/text.h"

namespace goc10d {
namespace {

bool fits(const Transfer& receive, int peer, int64_t tag) {
  return !receive.sending && receive.tag == tag &&
         (receive.peer == peer || receive.peer == kAnySource);
}

std::string waiting_for(const Transfer& transfer) {
  return text("waiting for rank ", transfer.peer, transfer.sending ? " to receive" : " to send",
              " tag ", transfer.tag);
}

}  // namespace

void P2PEngine::post(const Transfer& transfer) {
  {
    std::lock_guard lock(posted_mutex_);
    posted_.push_back(transfer);
  }
  channel_.wake();
}

Completion P2PEngine::await(const WaitContext& ctx) {
  while (completed_.empty()) {
    ctx.throw_if_aborted();
    bool moved = advance(ctx);
    if (!completed_.empty()) break;
    require(!requests_.empty(), "no transfer is queued");
    if (Clock::now() >= next_check_) {
      check_peers(ctx);
    } else if (!moved) {
      ctx.set_awaited(newest_peer());
      channel_.wait();
    }
  }
  ctx.set_awaited(kNoRank);
  Completion completion = completed_.front();
  completed_.pop_front();
  return completion;
}

// Takes at most one frame from each peer and gives at most one for each transfer, so that all move
// evenly. Returns whether anything happened.
bool P2PEngine::advance(const WaitContext& ctx) {
  bool moved = take_posted(ctx);
  for (int peer = 0; peer < size_; peer++) {
    if (const Frame* frame = channel_.peek(peer)) {
      read(peer, *frame);
      channel_.release(peer);
      moved = true;
    }
  }
  full_.assign(size_, false);
  // Long transfers go last, or the oldest would take all the room that a slow peer makes.
  for (bool long_ones : {false, true}) {
    for (auto next = requests_.begin(); next != requests_.end();) {
      auto request = next++;
      if (is_long(*request) == long_ones) moved |= write(request);
    }
  }
  return moved;
}

bool P2PEngine::is_long(const Request& request) const {
  const Tensor& tensor = request.transfer.tensor;
  return request.state == Request::kFlowing && tensor.bytes() > channel_.payload_bytes();
}

bool P2PEngine::take_posted(const WaitContext& ctx) {
  std::vector<Transfer> posted;
  {
    std::lock_guard lock(posted_mutex_);
    posted.swap(posted_);
  }
  CopyEngine owners;
  for (const Transfer& transfer : posted) {
    owners.wait_stream(transfer.tensor);
    Request& request = requests_.emplace_back();
    request.transfer = transfer;
    auto rts = std::find_if(unmatched_.begin(), unmatched_.end(),
                            [&](const Rts& each) { return fits(transfer, each.peer, each.tag); });
    if (rts == unmatched_.end()) continue;
    match(request, *rts);
    unmatched_.erase(rts);
  }
  owners.finish(&ctx);
  return !posted.empty();
}

void P2PEngine::read(int peer, const Frame& frame) {
  if (frame.type == Frame::kRts) {
    Rts rts{peer, frame.tag, frame.rts, frame.count, frame.dtype};
    for (Request& request : requests_) {
      if (request.state == Request::kPosted && fits(request.transfer, peer, rts.tag)) {
        return match(request, rts);
      }
    }
    return unmatched_.push_back(rts);
  }

  bool data = frame.type == Frame::kData;
  auto request = std::find_if(requests_.begin(), requests_.end(), [&](const Request& each) {
    return each.rts == frame.rts && each.transfer.peer == peer && each.transfer.sending != data;
  });
  if (request == requests_.end() || frame.count > request->transfer.tensor.count - request->moved) {
    throw Error(Code::kInternal, text("rank ", peer, " sent a frame that fits no transfer"), peer);
  }
  request->stuck.reset();
  if (data) {
    flowed_[peer] = true;
    Slice{&request->transfer.tensor, request->moved, frame.count}.unpack(frame.payload());
    request->count_moved(frame.count);
  } else if (frame.type == Frame::kCts) {
    request->state = Request::kFlowing;
  } else {
    complete(request);
  }
}

void P2PEngine::match(Request& receive, const Rts& rts) const {
  const Tensor& tensor = receive.transfer.tensor;
  if (tensor.count != rts.count || tensor.dtype != rts.dtype) {
    throw Error(Code::kMismatch,
                text("rank ", rts.peer, " sends ", rts.count, " x ", name_of(rts.dtype),
                     " with tag ", rts.tag, ", but rank ", rank_, " receives ", tensor.count, " x ",
                     name_of(tensor.dtype)),
                rts.peer);
  }
  receive.transfer.peer = rts.peer;
  receive.rts = rts.number;
  receive.state = Request::kMatched;
}

// Writes the request's next frame, if it has one and there is room.
bool P2PEngine::write(Requests::iterator request) {
  const Transfer& transfer = request->transfer;
  const Tensor& tensor = transfer.tensor;
  Request::State state = request->state;
  bool sender_writes = state == Request::kPosted || state == Request::kFlowing;
  bool receiver_writes = state == Request::kMatched || state == Request::kMoved;
  if (!(transfer.sending ? sender_writes : receiver_writes) || full_[transfer.peer]) return false;
  Frame* frame = channel_.claim(transfer.peer);
  if (frame == nullptr) {
    full_[transfer.peer] = true;  // or a later RTS could overtake this one
    return false;
  }

  request->stuck.reset();
  if (state == Request::kPosted) request->rts = ++last_rts_;
  *frame = {Frame::kAck, tensor.dtype, transfer.tag, request->rts, 0};
  if (state == Request::kPosted) {
    frame->type = Frame::kRts;
    frame->count = tensor.count;
    request->state = Request::kRtsSent;
  } else if (state == Request::kMatched) {
    frame->type = Frame::kCts;
    request->state = Request::kFlowing;
  } else if (state == Request::kFlowing) {
    flowed_[transfer.peer] = true;
    frame->type = Frame::kData;
    frame->count =
        std::min(tensor.count - request->moved, channel_.payload_bytes() / size_of(tensor.dtype));
    Slice{&tensor, request->moved, frame->count}.pack(frame->payload());
    request->count_moved(frame->count);
  }
  channel_.send(transfer.peer);
  if (state == Request::kMoved) complete(request);
  return true;
}

void P2PEngine::complete(Requests::iterator request) {
  completed_.push_back({request->transfer.id, request->transfer.peer});
  requests_.erase(request);
}

// The newest transfer is the likeliest one for the program to be blocked on.
int P2PEngine::newest_peer() const {
  static_assert(kAnySource == kNoRank);
  return requests_.back().transfer.peer;
}

void P2PEngine::check_peers(const WaitContext& ctx) {
  ctx.heartbeat();
  Clock::time_point now = Clock::now();
  next_check_ = now + timeouts::kTick;
  if (std::optional<Error> error = find_lost_peer()) {
    // What the peer wrote before it left may yet complete the transfer.
    if (!advance(ctx)) throw Error(*error);
    next_check_ = now;
    return;
  }
  for (Request& request : requests_) {
    // A receive may wait for its sender as long as its caller likes.
    if (!request.transfer.sending && request.state == Request::kPosted) continue;
    bool in_line = request.state == Request::kFlowing && flowed_[request.transfer.peer];
    if (!request.stuck || in_line) request.stuck = now;
    if (ctx.timed_out(*request.stuck)) {
      throw Error(Code::kDeadline, waiting_for(request.transfer), request.transfer.peer);
    }
  }
  flowed_.assign(size_, false);
  if (Code why = ctx.interrupted(); why != Code::kOk) {
    throw Error(why, "waiting for a send or a receive");
  }
}

// A receive from any source fails once a peer has died or the last one has closed the group.
std::optional<Error> P2PEngine::find_lost_peer() {
  std::vector<bool> awaited(size_);
  bool anyone = false;
  for (const Request& request : requests_) {
    if (request.transfer.peer == kAnySource) {
      anyone = true;
    } else {
      awaited[request.transfer.peer] = true;
    }
  }
  int closed = 0;
  for (int peer = 0; peer < size_; peer++) {
    if (peer == rank_ || !(anyone || awaited[peer])) continue;
    Presence presence = channel_.presence(peer);
    if (presence == Presence::kPresent) continue;
    if (awaited[peer] || presence == Presence::kDead) return lost(peer, presence);
    if (++closed == size_ - 1) return Error(Code::kPeerLost, "every peer closed the group", peer);
  }
  return std::nullopt;
}

}  // namespace goc10d
