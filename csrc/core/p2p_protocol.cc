// The frames of a P2PEngine: what it does on reading each, and when it writes one.
#include <algorithm>
#include <cstring>

#include "core/p2p_engine.h"
#include "core/text.h"

namespace goc10d {
namespace {

// Short enough for other transfers to get their turn, and for a failed sender to wait for.
constexpr size_t kFetchBytes = 1 << 20;

[[noreturn]] void reject_frame(int peer) {
  throw Error(Code::kInternal, text("rank ", peer, " sent a frame that fits no transfer"), peer);
}

size_t elements_in(size_t bytes, DType dtype) {
  return bytes >> __builtin_ctzl(size_of(dtype));  // a division is slow
}

}  // namespace

bool P2PEngine::read(int peer) {
  FrameView in = channel_.peek(peer);
  if (!in) return false;
  Peer& from = peers_[peer];
  switch (in.frame->type) {
    case Frame::kEager:
    case Frame::kRts:
      read_rts(peer, in);
      break;
    case Frame::kMore:
      if (from.eager != nullptr) read_data(*from.eager, in);
      break;
    case Frame::kData:
      read_data(request_of(peer, in.frame->receive, false), in);
      break;
    case Frame::kCts: {
      Request& send = request_of(peer, in.frame->send, true);
      if (from.starting.front() == &send) from.starting.pop();  // its eager data was dropped
      send.theirs = in.frame->receive;
      send.moved = 0;
      send.state = Request::kInProgress;
      from.moving.push(send);
      break;
    }
    case Frame::kFetched:
      request_of(peer, in.frame->send, true);
      break;
    case Frame::kAck:
      complete(request_of(peer, in.frame->send, true));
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

void P2PEngine::read_rts(int peer, FrameView in) {
  const Frame& rts = *in.frame;
  Request* receive = take_receive(peer, rts.tag);
  bool expected = receive != nullptr;
  if (expected) {
    match(*receive, peer, rts.send, rts.count, rts.dtype);
  } else {
    receive = &new_request({0, false, peer, rts.tag, {nullptr, rts.count, rts.dtype, {}}});
    receive->theirs = rts.send;
    unexpected_.push(peer, rts.tag, *receive);
  }
  peers_[peer].eager = expected && rts.type == Frame::kEager ? receive : nullptr;
  if (peers_[peer].eager != nullptr) return read_data(*receive, in);
  if (rts.type == Frame::kRts && rts.bytes == sizeof(RemoteAddress)) {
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
  from.replies.push(receive);
}

void P2PEngine::ask_for_data(Request& receive) {
  Peer& from = peers_[receive.transfer.peer];
  (receive.source && receive.transfer.tensor.is_plain() ? from.moving : from.replies).push(receive);
}

// Long transfers go last, or they would take all the room that a slow peer makes.
bool P2PEngine::write(int peer) {
  Peer& to = peers_[peer];
  bool wrote = false;
  if (Request* receive = to.replies.front()) {
    if (claim(*receive, receive->left() == 0 ? Frame::kAck : Frame::kCts, 0) == nullptr) {
      return false;
    }
    channel_.send(peer);
    to.replies.pop();
    if (receive->left() == 0) complete(*receive);
    wrote = true;
  }
  if (Request* send = to.starting.front()) wrote |= write_start(*send);
  Request* request = to.moving.front();
  if (request == nullptr) return wrote;
  if (!request->transfer.sending) return fetch(*request) || wrote;
  if (!write_data(*request, Frame::kData)) return wrote;
  to.moving.pop();
  if (request->left() > 0) to.moving.push(*request);
  return true;
}

// Writes the next frame of the first send in its peer's `starting`, if there is room.
bool P2PEngine::write_start(Request& send) {
  const Tensor& tensor = send.transfer.tensor;
  if (tensor.bytes() <= channel_.eager_bytes()) {
    if (!write_data(send, send.moved == 0 ? Frame::kEager : Frame::kMore)) return false;
  } else {
    RemoteAddress address{};
    bool exposed = tensor.is_plain() && channel_.expose({tensor.data, tensor.bytes()}, address);
    std::byte* payload = claim(send, Frame::kRts, exposed ? sizeof address : 0);
    if (payload == nullptr) return false;
    if (exposed) std::memcpy(payload, &address, sizeof address);
    channel_.send(send.transfer.peer);
    send.state = Request::kUnanswered;
  }
  if (send.state == Request::kUnanswered) peers_[send.transfer.peer].starting.pop();
  return true;
}

bool P2PEngine::write_data(Request& send, Frame::Type type) {
  const Tensor& tensor = send.transfer.tensor;
  size_t most = elements_in(channel_.payload_bytes(tensor.bytes()), tensor.dtype);
  Slice slice{&tensor, send.moved, std::min(send.left(), most)};
  std::byte* payload = claim(send, type, slice.bytes());
  if (payload == nullptr) return false;
  channel_.fill(payload, slice);
  channel_.send(send.transfer.peer);
  peers_[send.transfer.peer].flowed = true;
  send.moved += slice.count;
  if (send.left() == 0) send.state = Request::kUnanswered;
  return true;
}

// Reads a part of the first receive in its peer's `moving`. The frame tells the sender that the
// transfer is not stuck.
bool P2PEngine::fetch(Request& receive) {
  const Tensor& tensor = receive.transfer.tensor;
  int peer = receive.transfer.peer;
  if (claim(receive, Frame::kFetched, 0) == nullptr) return false;
  Slice slice{&tensor, receive.moved,
              std::min(receive.left(), elements_in(kFetchBytes, tensor.dtype))};
  bool fetched = channel_.fetch({slice.data(), slice.bytes()}, peer, *receive.source);
  receive.source->offset += slice.bytes();
  receive.moved = fetched ? receive.moved + slice.count : 0;
  Peer& from = peers_[peer];
  from.flowed = true;
  from.moving.pop();
  if (fetched && receive.left() > 0) {
    channel_.send(peer);
    from.moving.push(receive);
  } else {
    from.replies.push(receive);
  }
  return true;
}

// Fills the header of the request's next frame and returns its payload, or null if there is no
// room.
std::byte* P2PEngine::claim(Request& request, Frame::Type type, size_t bytes) {
  const Transfer& transfer = request.transfer;
  FrameView out = channel_.claim(transfer.peer, bytes);
  if (!out) return nullptr;
  *out.frame = {type,
                transfer.tensor.dtype,
                static_cast<uint32_t>(bytes),
                transfer.sending ? request.number : request.theirs,
                transfer.sending ? request.theirs : request.number,
                transfer.tag,
                transfer.tensor.count};
  request.stuck.reset();
  return out.payload;
}

}  // namespace goc10d
