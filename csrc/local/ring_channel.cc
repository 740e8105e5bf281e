#include "local/ring_channel.h"

#include <algorithm>
#include <numeric>

#include "kernels/copy.h"

namespace goc10d::local {

RingChannel::RingChannel(const PeerTable& peers, const Regions& regions)
    : peers_(peers), regions_(regions), segment_(peers.segment()), rank_(peers.rank()) {
  for (int peer = 0; peer < peers.size(); peer++) {
    Link& link =
        links_.emplace_back(Link{&segment_.ring(rank_, peer), &segment_.ring(peer, rank_)});
    link.block_count = Ring::kBlocks;
    std::iota(link.blocks.begin(), link.blocks.end(), rank_ <= peer ? 0 : Ring::kBlocks);
  }
}

// In several frames, the receiver copies one while the sender copies the next. They are equally
// long, so that each is written over lines that the last frame in its block has warmed.
size_t RingChannel::payload_bytes(size_t bytes) const {
  constexpr size_t kWorthAFrame = 24 << 10;
  size_t frames = std::min(bytes / kWorthAFrame, kEagerFrames);
  size_t share = frames <= 1 ? bytes : bytes / frames;
  return std::min((share + kLine) / kLine * kLine, segment_.block_bytes());
}

FrameView RingChannel::view_of(Ring::Slot& slot, int peer, size_t payload_bytes) const {
  bool fits = payload_bytes <= kInlineBytes;
  return {&slot.frame, fits ? slot.inline_data.data() : segment_.block(rank_, peer, slot.block)};
}

void RingChannel::collect_blocks(Link& link) {
  std::atomic<uint32_t>& returned = link.out->returned_blocks;
  if (returned.load(std::memory_order_relaxed) == 0) return;
  uint32_t bits = returned.exchange(0);
  for (link.warm &= ~bits; bits != 0; bits &= bits - 1) {
    link.blocks[link.block_count++] = __builtin_ctz(bits);
  }
}

FrameView RingChannel::claim(int peer, size_t payload_bytes) {
  Link& link = links_[peer];
  Ring& ring = *link.out;
  if (link.sent - link.released == Ring::kSlots) {
    link.released = ring.released.load(std::memory_order_acquire);
    if (link.sent - link.released == Ring::kSlots) return {};
  }
  Ring::Slot& slot = ring.slots[link.sent % Ring::kSlots];
  if (payload_bytes > kInlineBytes) {
    if (link.block_count == 0) collect_blocks(link);
    if (link.block_count == 0) return {};
    slot.block = link.blocks[link.block_count - 1];
    claimed_warm_ = (link.warm >> slot.block & 1) != 0;
  }
  return view_of(slot, peer, payload_bytes);
}

void RingChannel::fill(std::byte* payload, const Slice& slice) {
  if (!slice.tensor->is_plain()) return slice.pack(payload);
  claimed_warm_ ? copy_bytes(payload, slice.data(), slice.bytes())
                : writer_.copy(payload, slice.data(), slice.bytes());
}

void RingChannel::send(int peer) {
  Link& link = links_[peer];
  Ring::Slot& slot = link.out->slots[link.sent % Ring::kSlots];
  size_t used = offsetof(Ring::Slot, inline_data);
  if (slot.frame.bytes > kInlineBytes) {
    link.block_count--;
  } else {
    used += slot.frame.bytes;
  }
  slot.number.store(++link.sent, std::memory_order_release);
  prefetch_for_writing(&link.out->slots[link.sent % Ring::kSlots], used);
  idle_ = false;
}

FrameView RingChannel::peek(int peer) {
  Link& link = links_[peer];
  Ring::Slot& slot = link.in->slots[link.received % Ring::kSlots];
  prefetch_rest(&slot, sizeof slot);
  if (slot.number.load(std::memory_order_acquire) != link.received + 1) return {};
  return view_of(slot, peer, slot.frame.bytes);
}

FrameView RingChannel::peek_soon(int peer) {
  FrameView in;
  SpinWait::spin([&] { return static_cast<bool>(in = peek(peer)); }, peers_.contention());
  return in;
}

void RingChannel::release(int peer) {
  Link& link = links_[peer];
  const Ring::Slot& slot = link.in->slots[link.received % Ring::kSlots];
  if (slot.frame.bytes > kInlineBytes) {
    collect_blocks(link);  // they count as held, or the peer could be left with none
    link.blocks[link.block_count++] = slot.block;
    link.warm |= 1U << slot.block;
    uint32_t returned = 0;
    while (link.block_count > kKeptBlocks) returned |= 1U << link.blocks[--link.block_count];
    if (returned != 0) link.in->returned_blocks.fetch_or(returned);
  }
  link.in->released.store(++link.received, std::memory_order_release);
  idle_ = false;
}

bool RingChannel::wait(const std::function<bool()>& progress, const WaitContext& ctx) {
  // Frames that a peer wrote before it failed are still good, so they are read first.
  if (peers_.failed() && !progress()) peers_.throw_if_failed();
  bool happened = false;
  auto ready = [&] {
    return happened = progress() || (woken_.load() && woken_.exchange(false)) || peers_.failed();
  };
  auto count = [&](Clock::duration waited) { ctx.count_wait(waited); };
  if (!idle_ && peers_.poll(spin_wait_, ready, count)) return true;
  Clock::time_point since = Clock::now();
  segment_.rank_state(rank_).frame_event.sleep_unless(ready, timeouts::kTick);
  idle_ = !happened;
  if (idle_) count(Clock::now() - since);  // or else the time went into moving data
  return false;
}

void RingChannel::wake() {
  woken_.store(true);
  notify(rank_);
}

Presence RingChannel::presence(int peer) {
  Presence presence = peers_.presence(peer);
  // A peer that left after a failure is not its cause, which wait goes on to throw.
  return peers_.failed() ? Presence::kPresent : presence;
}

uint64_t RingChannel::abandoned(int peer) {
  if (peers_.presence(peer) == Presence::kPresent) return 0;
  return links_[peer].sent - links_[peer].out->released.load();
}

// Region 0 stands for the address space that threads share.
bool RingChannel::expose(int /*peer*/, Span span, RemoteAddress& address) {
  address = {0, reinterpret_cast<uintptr_t>(span.data)};
  if (!peers_.host().one_address_space()) {
    std::shared_ptr<Region> region = regions_.find([&](const Region& r) { return r.holds(span); });
    if (!region) return false;
    address = {region->id(), static_cast<uint64_t>(span.data - region->own())};
  }
  return exposed_ = true;
}

// This rank raises its mark and then looks whether the peer has revoked, while the peer revokes
// and then looks for marks, so one of the two always sees the other.
Fetched RingChannel::fetch(const Slice& dst, int peer, RemoteAddress address) {
  std::shared_ptr<Region> region =
      regions_.find([&](const Region& r) { return r.id() == address.region; });
  if (!dst.tensor->is_plain() || (address.region != 0 && !region)) return Fetched::kNever;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* src =
      region ? region->part(peer) + address.offset : reinterpret_cast<std::byte*>(address.offset);
  const std::atomic<bool>& revoked = segment_.rank_state(peer).revoked;
  std::atomic<bool>& mark = segment_.rank_state(rank_).fetching;
  mark.store(true);
  if (!revoked.load()) copy_bytes(dst.data(), src, dst.bytes());
  mark.store(false);
  return revoked.load() ? Fetched::kNever : Fetched::kYes;
}

// A process can be stopped in a fetch, so only threads are waited for. A peer's mapping outlives
// ours, and the peer discards what it has read.
void RingChannel::revoke() noexcept {
  if (!exposed_) return;
  segment_.rank_state(rank_).revoked.store(true);
  for (int peer = 0; peers_.host().one_address_space() && peer < peers_.size(); peer++) {
    poll_for(Clock::duration::max(), [&] { return !segment_.rank_state(peer).fetching.load(); });
  }
}

}  // namespace goc10d::local
