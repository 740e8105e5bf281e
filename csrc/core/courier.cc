#include "core/courier.h"

#include <algorithm>
#include <utility>

#include "core/mover.h"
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

Error lost(int peer, Presence presence) {
  const char* how = presence == Presence::kClosed ? " closed the group"
                                                  : " died, or exited without closing the group";
  return {Code::kPeerLost, text("rank ", peer, how), peer};
}

void Courier::post(const Transfer& transfer) {
  {
    std::lock_guard lock(posted_mutex_);
    posted_.push_back(transfer);
  }
  wire_.wake();
}

Completion Courier::await(const Watch& watch) {
  while (completed_.empty()) {
    watch.throw_if_aborted();
    bool moved = advance(watch);
    if (!completed_.empty()) break;
    require(!parcels_.empty(), "no transfer is queued");
    if (Clock::now() >= next_check_) {
      check_peers(watch);
    } else if (!moved) {
      wire_.wait();
    }
  }
  Completion completion = completed_.front();
  completed_.pop_front();
  return completion;
}

// Takes at most one frame from each peer and gives at most one for each transfer, so that all move
// evenly. Returns whether anything happened.
bool Courier::advance(const Watch& watch) {
  bool moved = admit_posted(watch);
  for (int peer = 0; peer < size_; peer++) {
    if (const Frame* frame = wire_.peek(peer)) {
      read(peer, *frame);
      wire_.release(peer);
      moved = true;
    }
  }
  full_.assign(size_, false);
  // Long transfers go last, or the oldest would take all the room that a slow peer makes.
  for (bool long_ones : {false, true}) {
    for (auto next = parcels_.begin(); next != parcels_.end();) {
      auto parcel = next++;
      if (is_long(*parcel) == long_ones) moved |= write(parcel);
    }
  }
  return moved;
}

bool Courier::is_long(const Parcel& parcel) const {
  const Tensor& tensor = parcel.transfer.tensor;
  return parcel.state == Parcel::kFlowing && tensor.bytes() > wire_.payload_bytes();
}

bool Courier::admit_posted(const Watch& watch) {
  std::vector<Transfer> posted;
  {
    std::lock_guard lock(posted_mutex_);
    posted.swap(posted_);
  }
  Mover owners;
  for (const Transfer& transfer : posted) {
    owners.follow(transfer.tensor);
    Parcel& parcel = parcels_.emplace_back();
    parcel.transfer = transfer;
    auto offer = std::find_if(unmatched_.begin(), unmatched_.end(), [&](const Offer& each) {
      return fits(transfer, each.peer, each.tag);
    });
    if (offer == unmatched_.end()) continue;
    match(parcel, *offer);
    unmatched_.erase(offer);
  }
  owners.finish(&watch);
  return !posted.empty();
}

void Courier::read(int peer, const Frame& frame) {
  if (frame.type == Frame::kOffer) {
    Offer offer{peer, frame.tag, frame.offer, frame.count, frame.dtype};
    for (Parcel& parcel : parcels_) {
      if (parcel.state == Parcel::kPosted && fits(parcel.transfer, peer, offer.tag)) {
        return match(parcel, offer);
      }
    }
    return unmatched_.push_back(offer);
  }

  bool data = frame.type == Frame::kData;
  auto parcel = std::find_if(parcels_.begin(), parcels_.end(), [&](const Parcel& each) {
    return each.offer == frame.offer && each.transfer.peer == peer && each.transfer.sending != data;
  });
  if (parcel == parcels_.end() || frame.count > parcel->transfer.tensor.count - parcel->moved) {
    throw Error(Code::kInternal, text("rank ", peer, " sent a frame that fits no transfer"), peer);
  }
  parcel->stuck.reset();
  if (data) {
    flowed_[peer] = true;
    Slice{&parcel->transfer.tensor, parcel->moved, frame.count}.unpack(frame.payload());
    parcel->count_moved(frame.count);
  } else if (frame.type == Frame::kAccept) {
    parcel->state = Parcel::kFlowing;
  } else {
    complete(parcel);
  }
}

void Courier::match(Parcel& receive, const Offer& offer) const {
  const Tensor& tensor = receive.transfer.tensor;
  if (tensor.count != offer.count || tensor.dtype != offer.dtype) {
    throw Error(Code::kMismatch,
                text("rank ", offer.peer, " sends ", offer.count, " x ", name_of(offer.dtype),
                     " with tag ", offer.tag, ", but rank ", rank_, " receives ", tensor.count,
                     " x ", name_of(tensor.dtype)),
                offer.peer);
  }
  receive.transfer.peer = offer.peer;
  receive.offer = offer.number;
  receive.state = Parcel::kMatched;
}

// Writes the parcel's next frame, if it has one and there is room.
bool Courier::write(Parcels::iterator parcel) {
  const Transfer& transfer = parcel->transfer;
  const Tensor& tensor = transfer.tensor;
  Parcel::State state = parcel->state;
  bool senders_turn = state == Parcel::kPosted || state == Parcel::kFlowing;
  bool receivers_turn = state == Parcel::kMatched || state == Parcel::kMoved;
  if (!(transfer.sending ? senders_turn : receivers_turn) || full_[transfer.peer]) return false;
  Frame* frame = wire_.claim(transfer.peer);
  if (frame == nullptr) {
    full_[transfer.peer] = true;  // or a later offer could overtake this one
    return false;
  }

  parcel->stuck.reset();
  if (state == Parcel::kPosted) parcel->offer = ++offers_;
  *frame = {Frame::kReceipt, tensor.dtype, transfer.tag, parcel->offer, 0};
  if (state == Parcel::kPosted) {
    frame->type = Frame::kOffer;
    frame->count = tensor.count;
    parcel->state = Parcel::kOffered;
  } else if (state == Parcel::kMatched) {
    frame->type = Frame::kAccept;
    parcel->state = Parcel::kFlowing;
  } else if (state == Parcel::kFlowing) {
    flowed_[transfer.peer] = true;
    frame->type = Frame::kData;
    frame->count =
        std::min(tensor.count - parcel->moved, wire_.payload_bytes() / size_of(tensor.dtype));
    Slice{&tensor, parcel->moved, frame->count}.pack(frame->payload());
    parcel->count_moved(frame->count);
  }
  wire_.send(transfer.peer);
  if (state == Parcel::kMoved) complete(parcel);
  return true;
}

void Courier::complete(Parcels::iterator parcel) {
  completed_.push_back({parcel->transfer.id, parcel->transfer.peer});
  parcels_.erase(parcel);
}

void Courier::check_peers(const Watch& watch) {
  Clock::time_point now = Clock::now();
  next_check_ = now + Watch::kTick;
  if (std::optional<Error> error = find_lost_peer()) {
    // What the peer wrote before it left may yet complete the transfer.
    if (!advance(watch)) throw Error(*error);
    next_check_ = now;
    return;
  }
  for (Parcel& parcel : parcels_) {
    // A receive may wait for its sender as long as its caller likes.
    if (!parcel.transfer.sending && parcel.state == Parcel::kPosted) continue;
    bool in_line = parcel.state == Parcel::kFlowing && flowed_[parcel.transfer.peer];
    if (!parcel.stuck || in_line) parcel.stuck = now;
    if (watch.timed_out(*parcel.stuck)) {
      throw Error(Code::kDeadline, waiting_for(parcel.transfer), parcel.transfer.peer);
    }
  }
  flowed_.assign(size_, false);
  if (Code why = watch.interrupted(); why != Code::kOk) {
    throw Error(why, "waiting for a send or a receive");
  }
}

// A receive from any source fails once a peer has died or the last one has closed the group.
std::optional<Error> Courier::find_lost_peer() {
  std::vector<bool> awaited(size_);
  bool anyone = false;
  for (const Parcel& parcel : parcels_) {
    if (parcel.transfer.peer == kAnySource) {
      anyone = true;
    } else {
      awaited[parcel.transfer.peer] = true;
    }
  }
  int closed = 0;
  for (int peer = 0; peer < size_; peer++) {
    if (peer == rank_ || !(anyone || awaited[peer])) continue;
    Presence presence = wire_.presence(peer);
    if (presence == Presence::kPresent) continue;
    if (awaited[peer] || presence == Presence::kDead) return lost(peer, presence);
    if (++closed == size_ - 1) return Error(Code::kPeerLost, "every peer closed the group", peer);
  }
  return std::nullopt;
}

}  // namespace goc10d
