#include "remote/control_channel.h"

#include <algorithm>
#include <utility>

#include "core/os.h"

namespace goc10d::remote {
namespace {

static_assert(sizeof(Header) + sizeof(Frame) <= kMaxPrefixBytes);

FrameView view_of(const Message& message) {
  return {reinterpret_cast<Frame*>(message.body()), message.body() + sizeof(Frame)};
}

}  // namespace

FrameView ControlChannel::claim(int peer, size_t payload_bytes) {
  uint64_t taken = control_.with_states([&](PeerStates& states) { return states[peer].taken; });
  if (sent_[peer] - taken == kFramesInFlight) return {};
  claimed_ = Message(Header::kFrame, sizeof(Frame) + payload_bytes);
  return view_of(claimed_);
}

void ControlChannel::send(int peer) {
  sent_[peer]++;
  idle_since_.reset();
  control_.post(peer, std::move(claimed_));
}

FrameView ControlChannel::peek(int peer) {
  return control_.with_states([&](PeerStates& states) {
    return states[peer].frames.empty() ? FrameView{} : view_of(states[peer].frames.front());
  });
}

// A peer with more frames here may be waiting for room. If they are taken slowly it hears of each,
// or else one timeout of its own would have to cover several receives.
void ControlChannel::release(int peer) {
  bool more = control_.with_states([&](PeerStates& states) {
    states[peer].frames.pop_front();
    return !states[peer].frames.empty();
  });
  bool due = control_.release_frame(peer) >= kFramesInFlight / 2;
  if (more && !due && credited_[peer].is_due()) due = control_.has_room_for(peer, Header::kCredit);
  if (due) control_.post(peer, Message(Header::kCredit));
}

bool ControlChannel::wait(const std::function<bool()>& /*progress*/, const WaitContext& ctx) {
  uint64_t changes = control_.with_states([&](const PeerStates& states) {
    if (states.changes == seen_) states.throw_if_transfer_failed();  // once all has been read
    return states.changes;
  });
  if (std::exchange(seen_, changes) != changes) {
    idle_since_.reset();
    return true;
  }
  Clock::time_point now = Clock::now();
  if (!idle_since_) {
    idle_since_ = now;
    poller_ = {};
  }
  control_.pause(poller_, backoff_after(now - *idle_since_), seen_);
  ctx.count_wait(Clock::now() - now);
  return false;
}

// A peer that left after a failure is not its cause, which wait goes on to throw.
Presence ControlChannel::presence(int peer) {
  return control_.with_states([&](PeerStates& states) {
    return states.any_failed() ? Presence::kPresent : states[peer].presence;
  });
}

bool ControlChannel::has_left(int peer) {
  return control_.with_states([&](PeerStates& states) {
    return states.any_failed() || states[peer].presence != Presence::kPresent;
  });
}

// A peer that only answered this rank's goodbye goes on, and looks at its frames when it leaves.
// One that died may have taken frames of which it had yet to tell, but nobody can know.
uint64_t ControlChannel::abandoned(int peer) {
  return control_.with_states([&](PeerStates& states) -> uint64_t {
    const PeerStates::Peer& to = states[peer];
    bool goes_on = to.presence == Presence::kPresent || to.answered_goodbye;
    return goes_on ? 0 : sent_[peer] - to.taken;
  });
}

bool ControlChannel::has_taken_all(int peer) {
  return control_.with_states(
      [&](PeerStates& states) { return states[peer].taken == sent_[peer]; });
}

// A transfer that cannot be abandoned would outlast the deadline of its send.
bool ControlChannel::expose(int peer, Span span, RemoteAddress& address) {
  if (!control_.traits().interruptible || peer == control_.rank()) return false;
  address = {++last_tag_, 0};
  start_sends(exposures_[last_tag_] = {peer, span, {}}, last_tag_);
  return true;
}

void ControlChannel::start_sends(Exposure& exposure, uint64_t tag) {
  auto& [peer, rest, requests] = exposure;
  for (; rest.bytes > 0 && requests.size() < kPartsInFlight;
       rest = rest.cut(kFetchBytes, rest.bytes)) {
    requests.push_back(control_.transport().start_send(peer, tag, rest.cut(0, kFetchBytes)));
  }
}

void ControlChannel::advance(RemoteAddress address) {
  Exposure& exposure = exposures_.at(address.region);
  Request& oldest = *exposure.requests.front();
  while (oldest.state() == Request::kPending) {  // only briefly, since the peer has the data
    oldest.block();
    control_.transport().progress();
  }
  exposure.requests.pop_front();
  start_sends(exposure, address.region);
  if (exposure.requests.empty()) exposures_.erase(address.region);
}

// A transfer asks for the parts after `dst` too, unless another with the same peer already does.
// That bounds the scratch memory and the connections.
Fetched ControlChannel::fetch(const Slice& dst, int peer, RemoteAddress address) {
  auto& by_tag = fetches_[peer];
  std::deque<Fetch>& parts = by_tag[address.region];
  for (size_t most = by_tag.size() == 1 ? kPartsInFlight : 1; parts.size() < most;) {
    size_t first = dst.first + parts.size() * dst.count;
    if (first >= dst.tensor->count) break;
    Slice part{dst.tensor, first, std::min(dst.count, dst.tensor->count - first)};
    start_fetch(parts.emplace_back(), part, peer, address.region);
  }
  Fetch& oldest = parts.front();
  Request::State state = oldest.request->state();
  if (state == Request::kPending) return Fetched::kNotYet;
  if (state == Request::kBroken) control_.explain_broken(peer);
  if (!oldest.scratch.empty()) dst.unpack(oldest.scratch.data());
  parts.pop_front();
  if (parts.empty()) by_tag.erase(address.region);
  return Fetched::kYes;
}

void ControlChannel::start_fetch(Fetch& fetch, const Slice& dst, int peer, uint64_t tag) {
  if (!dst.tensor->is_plain()) fetch.scratch.resize(dst.bytes());
  Span span{fetch.scratch.empty() ? dst.data() : fetch.scratch.data(), dst.bytes()};
  fetch.request = control_.transport().start_receive(peer, tag, span);
  if (!control_.traits().blocking) return;
  SignalsBlocked inherited;
  fetch.waiter = std::thread([this, &fetch] {
    while (!fetch.abandoned && fetch.request->state() == Request::kPending) fetch.request->block();
    control_.wake();
  });
}

ControlChannel::Fetch::~Fetch() {
  abandoned = true;
  if (waiter.joinable()) waiter.join();
}

void ControlChannel::revoke() noexcept {
  for (auto& [peer, by_tag] : fetches_) {
    for (auto& [tag, parts] : by_tag) {
      for (Fetch& part : parts) part.abandoned = true;
    }
  }
  fetches_.clear();
  exposures_.clear();
}

}  // namespace goc10d::remote
