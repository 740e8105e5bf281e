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
constexpr std::chrono::minutes kTimeout{2};

// Like MPI, it delivers only within progress, and has an exchange that cannot be left.
struct Network {
  // Runs before each control message leaves, on the sender's thread.
  std::function<void(const ControlMessage&, int to)> on_send = [](const ControlMessage&, int) {};
  // Whether the control messages from one rank to another must wait for a later progress.
  std::function<bool(int from, int to)> held = [](int, int) { return false; };
  std::atomic<int> entries{0};  // into an exchange

  std::mutex mutex;
  std::map<std::pair<int, int>, std::deque<std::vector<ControlMessage>>>
      unread;  // by sender and addressee
  size_t most_unread = 0;
};

class Port final : public Transport {
 public:
  Port(Network& network, int rank) : network_(network), rank_(rank) {}

  const char* name() const override { return "memory"; }
  size_t step_bytes() const override { return 1 << 20; }
  bool needs_progress() const override { return true; }
  bool interruptible() const override { return false; }
  void start(Inbox& inbox) override { inbox_ = &inbox; }
  void stop() override {}

  ControlMessage& next_message(int /*peer*/) override { return frame_[0]; }

  void send_message(int peer) override {
    const ControlMessage& message = frame_[0];
    network_.on_send(message, peer);
    std::vector<ControlMessage> copy(message.bytes / sizeof(ControlMessage) + 1);
    std::memcpy(copy.data(), &message, message.bytes);
    std::lock_guard lock(network_.mutex);
    auto& queue = network_.unread[{rank_, peer}];
    queue.push_back(std::move(copy));
    network_.most_unread = std::max(network_.most_unread, queue.size());
  }

  void progress() override {
    for (int peer = 0; peer < kSize; peer++) {
      if (network_.held(peer, rank_)) continue;
      std::unique_lock lock(network_.mutex);
      auto messages = std::exchange(network_.unread[{peer, rank_}], {});
      lock.unlock();
      for (const std::vector<ControlMessage>& message : messages) inbox_->deliver(message[0]);
    }
  }

  void exchange(const std::vector<PeerBuffer>& /*sends*/,
                const std::vector<PeerBuffer>& /*receives*/,
                const AbortCheck& /*abort_check*/) override {
    network_.entries++;
  }

 private:
  Network& network_;
  int rank_;
  Inbox* inbox_ = nullptr;
  Slots frame_{1};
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
      WaitContext ctx(failure, kTimeout, {});
      try {
        auto backend = std::make_unique<RemoteGroup>(std::make_unique<Port>(network, rank),
                                                     Membership{rank, kSize, store, ctx, ""});
        groups[rank] = std::make_unique<Group>(std::move(backend), rank, kSize, kTimeout);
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
  network.on_send = [&](const ControlMessage& message, int to) {
    if (message.type == ControlMessage::kFailure && message.from == 0 && to == 1) {
      reporting.set_value();
      committed.get_future().wait();
    }
    if (message.type == ControlMessage::kCommit && message.from == 2 && to == 1)
      committed.set_value();
  };
  Interrupt expired{[](uintptr_t) { return static_cast<int32_t>(Code::kDeadline); }};
  auto body = [&](Group& group, int rank) {
    if (rank == 2) reporting.get_future().wait();
    all_reduce(group, 8, rank == 0 ? expired : Interrupt());
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kDeadline));
  EXPECT_EQ(network.entries, 0);
}

// Rank 2 gets the arrival of rank 1 only after a few calls of progress with the failure of rank 0
// in hand.
TEST(Remote, ACallFinishesAlthoughAFasterRankFailedAfterIt) {
  Network network;
  std::atomic<bool> holding{false};
  std::atomic<bool> reported{false};
  std::promise<void> formed;
  int progress_calls = 0;
  network.held = [&](int from, int to) {
    return from == 1 && to == 2 && holding && (!reported || ++progress_calls < 4);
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
  FailureMessage failure{Report::of({Code::kAborted, "disk full"}), 5};
  slots[0] = {ControlMessage::kFailure, 1, sizeof(ControlMessage) + sizeof failure, 0};
  std::memcpy(slots[0].body(), &failure, sizeof failure);
  PeerStates states(0, kSize);
  states.record(slots[0], {});
  EXPECT_NO_THROW(states.throw_if_step_failed(4));
  EXPECT_THROW(states.throw_if_step_failed(5), Error);
}

TEST(Remote, UnreadMessagesNeverOutnumberTheSlots) {
  constexpr int kTransfers = 40;
  Network network;
  auto body = [](Group& group, int rank) {
    std::vector<std::byte> sent(3 * ControlMessage::kMaxBytes, static_cast<std::byte>(rank));
    std::vector received(kTransfers, std::vector<std::byte>(sent.size()));
    int previous = (rank + kSize - 1) % kSize;
    if (rank == 1)
      std::this_thread::sleep_for(2 * timeouts::kTick);  // control messages pile up meanwhile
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
  EXPECT_LE(network.most_unread, ControlMessage::kSlots);
}

}  // namespace
}  // namespace goc10d::remote
