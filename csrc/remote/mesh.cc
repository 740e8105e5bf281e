#include "remote/mesh.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>
#include <utility>

namespace goc10d::remote {

void Mesh::Turn::post(const Members& members, Letter::Type type, const void* body,
                      size_t bytes) const {
  for (int peer : members) {
    if (peer != mesh_.rank_) post(peer, type, body, bytes);
  }
}

uint64_t Mesh::Turn::release_frame(int peer) const {
  Outbox& outbox = mesh_.outboxes_[peer];
  return ++outbox.released - outbox.credited;
}

Mesh::Mesh(std::unique_ptr<Transport> transport, int rank, int size)
    : transport_(std::move(transport)),
      rank_(rank),
      everyone_(size),
      outboxes_(size),
      news_(rank, size) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  transport_->start(*this);
}

Mesh::~Mesh() {
  try {
    Turn(*this).post(everyone_, Letter::kGoodbye);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the peers will see a lost link instead
  }
  transport_->stop();
}

// Needs sending_mutex_.
void Mesh::post(int peer, Letter::Type type, const void* body, size_t bytes) {
  Outbox& outbox = outboxes_[peer];
  if (outbox.told_goodbye) return;
  outbox.told_goodbye = type == Letter::kGoodbye;
  outbox.credited = outbox.released;

  Letter& letter = transport_->next_letter(peer);
  letter = {type, rank_, static_cast<uint32_t>(sizeof(Letter) + bytes), outbox.released};
  if (bytes != 0) std::memcpy(letter.body(), body, bytes);
  if (peer == rank_) return file(letter);
  transport_->send_letter(peer);
}

void Mesh::deliver(const Letter& letter) {
  file(letter);
  if (letter.type != Letter::kGoodbye && letter.type != Letter::kPing) return;
  // The answer to a goodbye tells the peer that we have all its letters, so that it can close the
  // link.
  std::unique_lock sending(sending_mutex_, std::defer_lock);
  if (!transport_->needs_pumping()) sending.lock();  // pump holds it already
  post(letter.from, letter.type == Letter::kPing ? Letter::kPong : Letter::kGoodbye);
}

template <class Change>
void Mesh::change_news(Change change) {
  std::lock_guard lock(mutex_);
  change();
  news_.changes++;
  changed_.notify_all();
}

void Mesh::file(const Letter& letter) {
  Frames frames;  // copied outside the lock
  if (letter.type == Letter::kFrame) {
    size_t bytes = letter.bytes - sizeof(Letter);
    frames.resize(bytes / sizeof(Frame) + 1);
    std::memcpy(frames.data(), letter.body(), bytes);
  }
  change_news([&] { news_.file(letter, std::move(frames)); });
}

void Mesh::disconnect(int peer) {
  change_news([&] {
    if (news_[peer].presence == Presence::kPresent) news_[peer].presence = Presence::kDead;
  });
}

void Mesh::wake() {
  change_news([] {});
}

void Mesh::pump() {
  if (!transport_->needs_pumping()) return;
  Turn turn(*this);
  transport_->pump();
}

bool Mesh::arrivals_pending() {
  if (!transport_->needs_pumping()) return false;
  Turn turn(*this);
  return transport_->arrivals_pending();
}

// A transport that must be pumped is looked at ever more rarely, so that its delay stays a fraction
// of the wait so far.
void Mesh::pause(Clock::time_point since, uint64_t seen) {
  constexpr std::chrono::microseconds kYieldFor{500};
  Clock::duration most = Watch::kTick;
  if (transport_->needs_pumping()) {
    Clock::duration waited = Clock::now() - since;
    most = waited < kYieldFor ? Clock::duration::zero() : std::min(most / 2, waited / 8);
  }
  if (most == Clock::duration::zero()) {
    std::this_thread::yield();
  } else {
    await(most, [&](const News& news) { return news.changes != seen; });
  }
  pump();
}

void Mesh::report(const Error& cause) {
  if (cause.code() != Code::kClosed) {
    Notice notice{Report::of(cause), steps_};
    Turn(*this).post(everyone_, Letter::kFailure, &notice, sizeof notice);
    transport_->give_up();
  }
  wake();
}

}  // namespace goc10d::remote
