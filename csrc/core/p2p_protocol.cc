// The frames of a P2PEngine: what it does on reading each, and when it writes one.
#include <algorithm>
#include <cstring>
#include <utility>

#include "core/p2p_engine.h"
#include "core/text.h"

namespace goc10d {
namespace {

[[noreturn]] void reject_frame(int peer) {
  throw Error(Code::kInternal, text("rank ", peer, " sent a frame that fits no transfer"), peer);
}

size_t elements_in(size_t bytes, DType dtype) {
  return bytes >> __builtin_ctzl(size_of(dtype));  // a division is slow
}

}  // namespace

// A message of one frame needs no Request on either side, unless it has to wait.
bool P2PEngine::try_send(const Transfer& send) {
  size_t bytes = send.tensor.bytes();
  if (needs_flush_ || bytes > channel_.payload_bytes(bytes)) return false;
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock.owns_lock() || any_deferred_.load() || failure_) return false;
  Peer& to = peers_[send.peer];
  if (to.starting.front() != nullptr || channel_.has_left(send.peer) || !has_credit(send)) {
    return false;
  }
  std::byte* payload =
      claim(send.peer, {Frame::kEager, send.tensor.dtype, 0, static_cast<uint32_t>(bytes), 0, 0,
                        send.tag, send.tensor.count});
  if (payload == nullptr) return false;
  to.spent += credit_for(bytes);
  write_payload(send.peer, payload, {&send.tensor, 0, send.tensor.count});
  channel_.notify(send.peer);
  return true;
}

// With nothing else under way, the peer's next frame is this receive's if it fits at all.
bool P2PEngine::try_receive(const Transfer& receive, bool spin) {
  const Tensor& tensor = receive.tensor;
  size_t bytes = tensor.bytes();
  if (receive.peer == kAnySource || bytes > channel_.payload_bytes(bytes)) return false;
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock.owns_lock() || pending_ > 0 || !unexpected_.empty() || any_deferred_.load() || failure_)
    return false;
  FrameView in = spin ? channel_.peek_soon(receive.peer) : channel_.peek(receive.peer);
  if (!in || in.frame->type != Frame::kEager || in.frame->tag != receive.tag ||
      in.frame->dtype != tensor.dtype || in.frame->count != tensor.count) {
    return false;
  }
  peers_[receive.peer].regained = in.frame->credit;
  Slice{&tensor, 0, tensor.count}.unpack(in.payload);
  channel_.release(receive.peer);
  free_credit(receive.peer, bytes);
  channel_.notify(receive.peer);
  return true;
}

bool P2PEngine::read(int peer) {
  FrameView in = channel_.peek(peer);
  if (!in) return false;
  Peer& from = peers_[peer];
  from.regained = in.frame->credit;
  switch (in.frame->type) {
    case Frame::kEager:
    case Frame::kRts:
      read_rts(peer, in);
      break;
    case Frame::kMore:
      if (from.eager == nullptr) reject_frame(peer);
      read_data(*from.eager, in);
      break;
    case Frame::kData:
      read_data(request_of(peer, in.frame->receive, false), in);
      break;
    case Frame::kCredit:
      break;
    case Frame::kCts: {
      Request& send = request_of(peer, in.frame->send, true);
      send.theirs = in.frame->receive;
      send.source.reset();
      send.moved = 0;
      send.state = Request::kInProgress;
      from.moving.push(send);
      break;
    }
    case Frame::kFetched:
    case Frame::kAck: {
      Request& send = request_of(peer, in.frame->send, true);
      if (send.source) channel_.advance(*send.source);
      if (in.frame->type == Frame::kAck) complete(send);
    }
  }
  channel_.release(peer);
  return true;
}

// Counts the frame that names the request as its progress.
P2PEngine::Request& P2PEngine::request_of(int peer, uint32_t number, bool sending) {
  if (number >= requests_.size()) reject_frame(peer);
  Request& request = *requests_[number];
  const Transfer& transfer = request.transfer;
  if (request.state == Request::kInactive || transfer.peer != peer || transfer.sending != sending) {
    reject_frame(peer);
  }
  request.stuck.reset();
  return request;
}

bool P2PEngine::has_credit(const Transfer& send) const {
  const Peer& to = peers_[send.peer];
  size_t bytes = send.tensor.bytes();
  return bytes <= eager_bytes_ &&
         static_cast<uint16_t>(to.spent - to.regained) + credit_for(bytes) <= most_credit();
}

// Every frame carries the credit, so it takes one of its own only if data flows one way. If there
// is no room for that, the sender learns of it from a later frame, at the latest from a CTS.
void P2PEngine::free_credit(int peer, size_t bytes) {
  Peer& from = peers_[peer];
  from.freed += credit_for(bytes);
  if (static_cast<uint16_t>(from.freed - from.told) < most_credit() / 2) return;
  if (claim(peer, {Frame::kCredit, DType::kUint8, 0, 0, 0, 0, 0, 0}) == nullptr) return;
  channel_.send(peer);
}

void P2PEngine::read_rts(int peer, FrameView in) {
  const Frame& rts = *in.frame;
  bool eager = rts.type == Frame::kEager;
  Request* receive = take_receive(peer, rts.tag);
  bool expected = receive != nullptr;
  if (expected) {
    match(*receive, peer, rts.send, rts.count, rts.dtype);
    if (eager) free_credit(peer, receive->transfer.tensor.bytes());
  } else {
    receive = &new_request({0, false, peer, rts.tag, {nullptr, rts.count, rts.dtype, {}}});
    receive->theirs = rts.send;
    unexpected_.push(peer, rts.tag, *receive);
    if (Tensor& tensor = receive->transfer.tensor; eager) {
      if (rts.count > elements_in(eager_bytes_, rts.dtype)) reject_frame(peer);
      tensor.data = receive->early.emplace(tensor.bytes()).data();
    }
  }
  if (eager) {
    peers_[peer].eager = receive;
    return read_data(*receive, in);
  }
  if (rts.bytes == sizeof(RemoteAddress)) {
    std::memcpy(&receive->source.emplace(), in.payload, sizeof(RemoteAddress));
  }
  if (expected) ask_for_data(*receive);
}

void P2PEngine::read_data(Request& receive, FrameView in) {
  const Tensor& tensor = receive.transfer.tensor;
  Peer& from = peers_[receive.transfer.peer];
  size_t count = elements_in(in.frame->bytes, tensor.dtype);
  if (count > receive.left()) reject_frame(receive.transfer.peer);
  Slice{&tensor, receive.moved, count}.unpack(in.payload);
  receive.moved += count;
  from.flowed = true;
  if (receive.left() > 0) return;
  if (from.eager == &receive) from.eager = nullptr;
  if (!receive.early) complete(receive);
}

void P2PEngine::ask_for_data(Request& receive) {
  Peer& from = peers_[receive.transfer.peer];
  (receive.source ? from.moving : from.replies).push(receive);
}

// Long transfers go last, or they would take all the room that a slow peer makes.
bool P2PEngine::write(int peer) {
  Peer& to = peers_[peer];
  bool wrote = false;
  if (to.flushing.front() != nullptr && channel_.flushed(peer)) {
    while (to.flushing.front() != nullptr) complete(to.flushing.pop());
    wrote = true;
  }
  if (Request* receive = to.replies.front()) {
    if (!write_reply(*receive)) return wrote;
    wrote = true;
  }
  if (Request* send = to.starting.front()) wrote |= write_start(*send);
  Request* request = to.moving.front();
  if (request == nullptr) return wrote;
  if (!request->transfer.sending) return fetch(*request) || wrote;
  if (!write_data(*request, Frame::kData)) return wrote;
  to.moving.pop();
  request->left() > 0 ? to.moving.push(*request) : end_data(*request);
  return true;
}

// For the first receive in its peer's `replies`, if there is room.
bool P2PEngine::write_reply(Request& receive) {
  Peer& to = peers_[receive.transfer.peer];
  Frame::Type type = receive.source ? Frame::kFetched : Frame::kCts;
  if (receive.source && receive.left() == 0) type = Frame::kAck;
  if (claim(receive, type, 0) == nullptr) return false;
  channel_.send(receive.transfer.peer);
  to.replies.pop();
  if (type == Frame::kAck) complete(receive);
  if (type == Frame::kFetched) to.moving.push(receive);
  return true;
}

// Writes the next frame of the first send in its peer's `starting`, if there is room.
bool P2PEngine::write_start(Request& send) {
  const Tensor& tensor = send.transfer.tensor;
  Peer& to = peers_[send.transfer.peer];
  if (send.eager) {
    if (!write_data(send, send.moved == 0 ? Frame::kEager : Frame::kMore)) return false;
    if (send.left() > 0) return true;
    to.starting.pop();
    end_data(send);
    return true;
  }
  if (RemoteAddress address{};
      !send.source && tensor.is_plain() && tensor.bytes() > eager_bytes_ &&
      channel_.expose(send.transfer.peer, {tensor.data, tensor.bytes()}, address)) {
    send.source = address;
  }
  std::byte* payload = claim(send, Frame::kRts, send.source ? sizeof(RemoteAddress) : 0);
  if (payload == nullptr) return false;
  if (send.source) std::memcpy(payload, &*send.source, sizeof(RemoteAddress));
  channel_.send(send.transfer.peer);
  to.starting.pop();
  send.rts = to.frames;
  send.state = Request::kUnanswered;
  return true;
}

void P2PEngine::end_data(Request& send) {
  if (!needs_flush_) return complete(send);
  send.state = Request::kUnanswered;
  peers_[send.transfer.peer].flushing.push(send);
}

bool P2PEngine::write_data(Request& send, Frame::Type type) {
  const Tensor& tensor = send.transfer.tensor;
  size_t most = elements_in(channel_.payload_bytes(tensor.bytes()), tensor.dtype);
  Slice slice{&tensor, send.moved, std::min(send.left(), most)};
  // The send then waits, and so fails with the reason.
  if (channel_.has_left(send.transfer.peer)) return false;
  std::byte* payload = claim(send, type, slice.bytes());
  if (payload == nullptr) return false;
  write_payload(send.transfer.peer, payload, slice);
  send.moved += slice.count;
  return true;
}

void P2PEngine::write_payload(int peer, std::byte* payload, const Slice& slice) {
  channel_.fill(payload, slice);
  channel_.send(peer);
  Peer& to = peers_[peer];
  to.flowed = to.got_data = true;
  to.frames_since_data = 0;
}

// Reads a part of the first receive in its peer's `moving`. The reply tells the sender that the
// transfer is not stuck, or else asks for the data in frames.
bool P2PEngine::fetch(Request& receive) {
  const Tensor& tensor = receive.transfer.tensor;
  Slice slice{&tensor, receive.moved,
              std::min(receive.left(), elements_in(channel_.fetch_bytes(), tensor.dtype))};
  Fetched fetched = channel_.fetch(slice, receive.transfer.peer, *receive.source);
  if (fetched == Fetched::kNotYet) return false;
  receive.source->offset += slice.bytes();
  receive.moved += slice.count;
  if (fetched == Fetched::kNever) {
    receive.source.reset();
    receive.moved = 0;
  }
  Peer& from = peers_[receive.transfer.peer];
  from.flowed = true;
  from.replies.push(from.moving.pop());
  return true;
}

std::byte* P2PEngine::claim(Request& request, Frame::Type type, size_t bytes) {
  const Transfer& transfer = request.transfer;
  std::byte* payload =
      claim(transfer.peer, {type, transfer.tensor.dtype, 0, static_cast<uint32_t>(bytes),
                            transfer.sending ? request.number : request.theirs,
                            transfer.sending ? request.theirs : request.number, transfer.tag,
                            transfer.tensor.count});
  if (payload != nullptr) request.stuck.reset();
  return payload;
}

// Fills the header of the next frame for the peer and returns its payload, or null if there is no
// room. The caller then sends it.
std::byte* P2PEngine::claim(int peer, Frame frame) {
  FrameView out = channel_.claim(peer, frame.bytes);
  if (!out) return nullptr;
  Peer& to = peers_[peer];
  frame.credit = to.told = to.freed;
  to.frames++;
  to.frames_since_data++;
  *out.frame = frame;
  return out.payload;
}

}  // namespace goc10d
