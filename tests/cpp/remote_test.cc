// RemoteGroup over a Transport in memory, which shows what no real one lets a test see.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "core/group.h"
#include "remote/remote_group.h"

namespace goc10d::remote {
namespace {

constexpr int kSize = 3;
constexpr std::chrono::minutes kPatience{2};

// Like MPI, it delivers only when pumped, and has an exchange that cannot be left.
struct Network {
  // Runs before each letter leaves, on the sender's thread.
  std::function<void(const Letter&, int to)> on_send = [](const Letter&, int) {};
  // Whether the letters from one rank to another must wait for a later pump.
  std::function<bool(int from, int to)> held = [](int, int) { return false; };
  std::atomic<int> entries{0};  // into an exchange

  std::mutex mutex;
  std::map<std::pair<int, int>, std::deque<std::vector<Letter>>> unread;  // by sender and addressee
  size_t most_unread = 0;
};

class Port final : public Transport {
 public:
  Port(Network& network, int rank) : network_(network), rank_(rank) {}

  const char* name() const override { return "memory"; }
  size_t step_bytes() const override { return 1 << 20; }
  bool needs_pumping() const override { return true; }
  bool interruptible() const override { return false; }
  void start(Inbox& inbox) override { inbox_ = &inbox; }
  void stop() override {}

  Letter& next_letter(int /*peer*/) override { return draft_[0]; }

  void send_letter(int peer) override {
    const Letter& letter = draft_[0];
    network_.on_send(letter, peer);
    std::vector<Letter> copy(letter.bytes / sizeof(Letter) + 1);
    std::memcpy(copy.data(), &letter, letter.bytes);
    std::lock_guard lock(network_.mutex);
    auto& queue = network_.unread[{rank_, peer}];
    queue.push_back(std::move(copy));
    network_.most_unread = std::max(network_.most_unread, queue.size());
  }

  void pump() override {
    for (int peer = 0; peer < kSize; peer++) {
      if (network_.held(peer, rank_)) continue;
      std::unique_lock lock(network_.mutex);
      auto letters = std::exchange(network_.unread[{peer, rank_}], {});
      lock.unlock();
      for (const std::vector<Letter>& letter : letters) inbox_->deliver(letter[0]);
    }
  }

  void exchange(const std::vector<Parcel>& /*sends*/, const std::vector<Parcel>& /*receives*/,
                Patience& /*patience*/) override {
    network_.entries++;
  }

 private:
  Network& network_;
  int rank_;
  Inbox* inbox_ = nullptr;
  Slots draft_{1};
};

struct NoStore final : Store {
  void set(const std::string& /*key*/, const std::string& /*value*/) override { ADD_FAILURE(); }
  std::string get(const std::string& key) override { throw Error(Code::kInternal, key); }
};

// Returns how the body ended on each rank.
std::array<Code, kSize> run_ranks(Network& network, const std::function<void(Group&, int)>& body) {
  std::array<Code, kSize> codes{};
  std::array<std::unique_ptr<Group>, kSize> groups;  // none closes while another runs
  std::array<std::thread, kSize> threads;
  for (int rank = 0; rank < kSize; rank++) {
    threads[rank] = std::thread([&, rank] {
      NoStore store;
      FirstError failure;
      Watch watch(failure, kPatience, {});
      try {
        auto backend = std::make_unique<RemoteGroup>(std::make_unique<Port>(network, rank),
                                                     Membership{rank, kSize, store, watch, ""});
        groups[rank] = std::make_unique<Group>(std::move(backend), rank, kSize, kPatience);
        body(*groups[rank], rank);
      } catch (const Error& error) {
        codes[rank] = error.code();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return codes;
}

Tensor bytes_of(std::vector<std::byte>& data) {
  return {data.data(), data.size(), DType::kUint8, {}};
}

void all_reduce(Group& group, size_t bytes, Interrupt interrupt = {}) {
  std::vector<std::byte> data(bytes);
  Tensor tensor = bytes_of(data);
  Call call;
  call.kind = Kind::kAllReduce;
  call.dst = {&tensor, 1};
  call.interrupt = interrupt;
  group.number_next_call(0);
  group.run(call);
}

void barrier(Group& group) {
  group.number_next_call(0);
  group.run(Call());
}

using ::testing::Each;

TEST(Remote, RanksThatAgreeAllEnterTheExchange) {
  Network network;
  EXPECT_THAT(run_ranks(network, [](Group& group, int) { all_reduce(group, 8); }), Each(Code::kOk));
  EXPECT_EQ(network.entries, kSize);
}

TEST(Remote, RanksThatDisagreeMoveNoData) {
  Network network;
  auto body = [](Group& group, int rank) { all_reduce(group, rank == 2 ? 9 : 8); };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kMismatch));
  EXPECT_EQ(network.entries, 0);
}

// Rank 0 gives up while the last arrival is on its way, so the last rank sees all three.
TEST(Remote, NobodyEntersOnTheArrivalOfARankThatGaveUp) {
  Network network;
  std::promise<void> reporting;
  std::promise<void> committed;
  network.on_send = [&](const Letter& letter, int to) {
    if (letter.type == Letter::kFailure && letter.from == 0 && to == 1) {
      reporting.set_value();
      committed.get_future().wait();
    }
    if (letter.type == Letter::kCommit && letter.from == 2 && to == 1) committed.set_value();
  };
  Interrupt expired{[](uintptr_t) { return static_cast<int32_t>(Code::kDeadline); }};
  auto body = [&](Group& group, int rank) {
    if (rank == 2) reporting.get_future().wait();
    all_reduce(group, 8, rank == 0 ? expired : Interrupt());
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kDeadline));
  EXPECT_EQ(network.entries, 0);
}

// Rank 2 gets the arrival of rank 1 only after a few pumps with the failure of rank 0 in hand.
TEST(Remote, ACallFinishesAlthoughAFasterRankFailedAfterIt) {
  Network network;
  std::atomic<bool> holding{false};
  std::atomic<bool> reported{false};
  std::promise<void> formed;
  int pumps = 0;
  network.held = [&](int from, int to) {
    return from == 1 && to == 2 && holding && (!reported || ++pumps < 4);
  };
  auto body = [&](Group& group, int rank) {
    if (rank == 2) {
      holding = true;
      formed.set_value();
    }
    if (rank == 1) formed.get_future().wait();
    barrier(group);
    if (rank != 0) return;
    group.abort({Code::kAborted, "disk full"});
    reported = true;
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kOk));
}

TEST(Remote, OnlyAFailureWithinTheStepEndsItAtOnce) {
  Slots slots(1);
  Notice notice{Report::of({Code::kAborted, "disk full"}), 5};
  slots[0] = {Letter::kFailure, 1, sizeof(Letter) + sizeof notice, 0};
  std::memcpy(slots[0].body(), &notice, sizeof notice);
  News news(0, kSize);
  news.file(slots[0], {});
  EXPECT_NO_THROW(news.throw_if_step_failed(4));
  EXPECT_THROW(news.throw_if_step_failed(5), Error);
}

TEST(Remote, UnreadLettersNeverOutnumberTheSlots) {
  constexpr int kTransfers = 40;
  Network network;
  auto body = [](Group& group, int rank) {
    std::vector<std::byte> sent(3 * Letter::kMaxBytes, static_cast<std::byte>(rank));
    std::vector received(kTransfers, std::vector<std::byte>(sent.size()));
    int previous = (rank + kSize - 1) % kSize;
    if (rank == 1) std::this_thread::sleep_for(2 * Watch::kTick);  // letters pile up meanwhile
    for (uint64_t i = 0; i < kTransfers; i++) {
      group.post({2 * i, true, (rank + 1) % kSize, 0, bytes_of(sent)});
      group.post({2 * i + 1, false, previous, 0, bytes_of(received[i])});
    }
    auto transfers = std::async(std::launch::async, [&] {
      for (int i = 0; i < 2 * kTransfers; i++) group.await({});
    });
    for (int i = 0; i < kTransfers; i++) all_reduce(group, 8);
    transfers.get();
    EXPECT_TRUE(received.back() == std::vector(sent.size(), static_cast<std::byte>(previous)));
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kOk));
  EXPECT_LE(network.most_unread, Letter::kSlots);
}

}  // namespace
}  // namespace goc10d::remote
