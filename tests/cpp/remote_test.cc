// RemoteGroup over a Transport in memory, which shows what no real one lets a test see.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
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

// Like MPI, it delivers only within progress, and has bulk transfers that cannot be left.
struct Network {
  // Runs before each control message leaves, on the sender's thread.
  std::function<void(const Header&, int to)> on_send = [](const Header&, int) {};
  // Whether the control messages from one rank to another must wait for a later progress.
  std::function<bool(int from, int to)> held = [](int, int) { return false; };
  std::atomic<int> receives{0};  // of bulk data, which it does not move

  std::mutex mutex;
  std::map<std::pair<int, int>, std::deque<Message>> unread;  // by sender and addressee
  size_t most_unread = 0;
};

constexpr size_t kShort = 8;
constexpr size_t kLong = 3000;
constexpr size_t kPayloadBytes = 1024;

struct Finished final : Request {
  State state() const override { return kDone; }
};

class Port final : public Transport {
 public:
  Port(Network& network, int rank)
      : Transport({"memory", 1 << 20, kPayloadBytes, 64}), network_(network), rank_(rank) {}

  void start(Inbox& inbox) override { inbox_ = &inbox; }
  void stop() override {}

  void send(int peer, Message message) override {
    network_.on_send(*message, peer);
    std::lock_guard lock(network_.mutex);
    auto& queue = network_.unread[{rank_, peer}];
    queue.push_back(std::move(message));
    network_.most_unread = std::max(network_.most_unread, queue.size());
  }
  bool flushed(int /*peer*/, Header::Type /*type*/) override { return true; }

  bool progress() override {
    std::lock_guard in_order(progress_mutex_);
    for (int peer = 0; peer < kSize; peer++) {
      if (network_.held(peer, rank_)) continue;
      std::unique_lock lock(network_.mutex);
      auto messages = std::exchange(network_.unread[{peer, rank_}], {});
      lock.unlock();
      for (Message& message : messages) inbox_->deliver(std::move(message));
    }
    return false;
  }

  std::unique_ptr<Request> start_send(int /*peer*/, uint64_t /*tag*/, Span /*span*/) override {
    return std::make_unique<Finished>();
  }
  std::unique_ptr<Request> start_receive(int /*peer*/, uint64_t /*tag*/, Span /*span*/) override {
    network_.receives++;
    return std::make_unique<Finished>();
  }

 private:
  Network& network_;
  int rank_;
  Inbox* inbox_ = nullptr;
  std::mutex progress_mutex_;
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
  group.number_next_call(0);
  group.describe(Kind::kAllReduce).dst = {&tensor, 1};
  group.run(interrupt);
}

void barrier(Group& group) {
  group.number_next_call(0);
  group.describe(Kind::kBarrier);
  group.run();
}

void broadcast(Group& group, std::vector<std::byte>& data, int root) {
  Tensor tensor = bytes_of(data);
  group.number_next_call(0);
  group.describe(Kind::kBroadcast, Form::kFlat, root).dst = {&tensor, 1};
  group.run();
}

// The text of the mismatch with which the body ends.
std::string mismatch_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::kMismatch);
    return error.what();
  }
  return "no error";
}

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;

TEST(Remote, OnlyALongCallNeedsBulkTransfers) {
  for (size_t bytes : {kShort, kLong}) {
    Network network;
    auto body = [&](Group& group, int) { all_reduce(group, bytes); };
    EXPECT_THAT(run_ranks(network, body), Each(Code::kOk));
    EXPECT_EQ(network.receives, bytes == kShort ? 0 : 2 * kSize * (kSize - 1));
  }
}

TEST(Remote, RanksThatDisagreeEnterNoTransfer) {
  for (size_t other : {kShort, kLong + 1}) {
    Network network;
    auto body = [&](Group& group, int rank) { all_reduce(group, rank == 2 ? other : kLong); };
    EXPECT_THAT(run_ranks(network, body), Each(Code::kMismatch));
    EXPECT_EQ(network.receives, 0);
  }
}

// Each rank sends two rounds to join, two to compare the call, and two to commit to it. Rank 0 is
// aborted after each of the last four in turn.
TEST(Remote, AllRanksEnterATransferOrNone) {
  for (int fatal_round = 3; fatal_round <= 6; fatal_round++) {
    Network network;
    std::atomic<Group*> first{nullptr};
    std::atomic<int> rounds{0};
    network.on_send = [&](const Header& header, int) {
      rounds += header.type == Header::kRound && header.from == 0 ? 1 : 0;
    };
    std::once_flag once;
    network.held = [&](int, int to) {
      if (to == 0 && rounds >= fatal_round) {
        std::call_once(once, [&] { first.load()->abort({Code::kAborted, "disk full"}); });
      }
      return false;
    };
    run_ranks(network, [&](Group& group, int rank) {
      if (rank == 0) first = &group;
      all_reduce(group, kLong);
    });
    EXPECT_THAT(network.receives.load(), ::testing::AnyOf(0, 2 * kSize * (kSize - 1)))
        << fatal_round;
  }
}

// Rank 0 gives up while the last rank is on its way, so that rank still gets a message of rank 0.
TEST(Remote, NobodyEntersOnTheArrivalOfARankThatGaveUp) {
  Network network;
  std::promise<void> reporting;
  network.on_send = [&](const Header& header, int to) {
    if (header.type == Header::kFailure && header.from == 0 && to == 1) reporting.set_value();
  };
  Interrupt expired{[](uintptr_t) { return static_cast<int32_t>(Code::kDeadline); }};
  auto body = [&](Group& group, int rank) {
    if (rank == 2) reporting.get_future().wait();
    all_reduce(group, kLong, rank == 0 ? expired : Interrupt());
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kDeadline));
  EXPECT_EQ(network.receives, 0);
}

// Rank 2 gets its last round, which is rank 0's, only after a few calls of progress with the
// failure of rank 1 in hand.
TEST(Remote, ACallFinishesAlthoughAFasterRankFailedAfterIt) {
  Network network;
  std::atomic<bool> holding{false};
  std::atomic<bool> reported{false};
  std::promise<void> formed;
  int progress_calls = 0;
  network.held = [&](int from, int to) {
    return from == 0 && to == 2 && holding && (!reported || ++progress_calls < 4);
  };
  auto body = [&](Group& group, int rank) {
    if (rank == 2) {
      holding = true;
      formed.set_value();
    }
    if (rank == 0) formed.get_future().wait();
    barrier(group);
    if (rank != 1) return;
    group.abort({Code::kAborted, "disk full"});
    reported = true;
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kOk));
}

// The takers start only once the root has stopped for them.
TEST(Remote, ARootRunsAheadByABoundedNumberOfCalls) {
  constexpr size_t kCalls = 3 * CallLog::kMostCalls;
  Network network;
  std::promise<void> stopping;
  std::shared_future<void> stopped = stopping.get_future();
  std::atomic<size_t> finished{0};
  std::atomic<size_t> one_way_rounds{0};
  std::once_flag once;
  network.on_send = [&](const Header& header, int) {
    if (header.type != Header::kRound) return;
    Round::Type type = reinterpret_cast<const Round*>(&header + 1)->type;
    one_way_rounds += type == Round::kOneWay ? 1 : 0;
    if (type != Round::kFull || header.from != 0 || finished == 0) return;
    std::call_once(once, [&] {
      EXPECT_EQ(finished, CallLog::kMostCalls - 1);
      stopping.set_value();
    });
  };
  auto body = [&](Group& group, int rank) {
    if (rank != 0) stopped.wait();
    for (size_t i = 0; i < kCalls; i++) {
      std::vector data(kShort, static_cast<std::byte>(rank == 0 ? i : 0));
      broadcast(group, data, 0);
      EXPECT_EQ(data.back(), static_cast<std::byte>(i));
      finished += rank == 0 ? 1 : 0;
    }
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kOk));
  EXPECT_EQ(one_way_rounds, (kCalls - 3) * (kSize - 1)) << "one for each edge of the tree";
  EXPECT_LE(network.most_unread, CallLog::kMostCalls + kMaxUnread);
}

TEST(Remote, TakersGetWhatARootGaveBeforeItFailed) {
  Network network;
  std::promise<void> failing;
  std::shared_future<void> failed = failing.get_future();
  std::atomic<int> served{0};
  std::atomic<int> joined{0};
  auto body = [&](Group& group, int rank) {
    std::vector data(kShort, static_cast<std::byte>(rank + 7));
    for (joined++; joined < kSize;) std::this_thread::yield();
    if (rank != 0) failed.wait();
    broadcast(group, data, 0);
    served += data.back() == std::byte{7} ? 1 : 0;
    if (rank == 0) {
      group.abort({Code::kAborted, "disk full"});
      failing.set_value();
    }
    broadcast(group, data, 0);
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kAborted));
  EXPECT_EQ(served, kSize);
}

TEST(Remote, RanksThatAllWaitForAnotherRootGetAMismatch) {
  Network network;
  run_ranks(network, [](Group& group, int rank) {
    std::vector<std::byte> data(kShort);
    EXPECT_THAT(mismatch_of([&] { broadcast(group, data, (rank + 1) % kSize); }),
                ::testing::ContainsRegex("Broadcast.*root.*, but .*Broadcast.*root"));
  });
}

TEST(Remote, AMismatchNamesTheFirstCallThatDiffered) {
  Network network;
  run_ranks(network, [](Group& group, int rank) {
    std::vector<std::byte> data(kShort);
    auto calls = [&] {
      broadcast(group, data, 0);
      broadcast(group, data, rank == 2 ? 2 : 0);
      broadcast(group, data, 2);
      barrier(group);
    };
    EXPECT_THAT(mismatch_of(calls),
                AllOf(HasSubstr("call 2"), HasSubstr("root 0"), HasSubstr("root 2")));
  });
}

TEST(Remote, OnlyAFailureWithinTheStepEndsItAtOnce) {
  PeerStates states(0, kSize, true);
  states.record(Message::of(Header::kFailure,
                            FailureMessage{Report::of({Code::kAborted, "disk full"}), 1, 5}));
  EXPECT_NO_THROW(states.throw_if_step_failed(4));
  EXPECT_THROW(states.throw_if_step_failed(5), Error);
}

TEST(Remote, ATransferWaitsForTheFramesThatAFailureHasOutrun) {
  PeerStates states(0, kSize, true);
  for (int from : {2, 1}) {
    EXPECT_NO_THROW(states.throw_if_transfer_failed());
    Message failure = Message::of(Header::kFailure,
                                  FailureMessage{Report::of({Code::kAborted, "disk full"}), 1, 5});
    failure->from = from;
    states.record(std::move(failure));
  }
  EXPECT_THROW(states.throw_if_transfer_failed(), Error);
}

TEST(Remote, UnreadMessagesStayFew) {
  constexpr int kTransfers = 40;
  Network network;
  auto body = [](Group& group, int rank) {
    std::vector<std::byte> sent(30 * kPayloadBytes, static_cast<std::byte>(rank));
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
    for (int i = 0; i < kTransfers; i++) all_reduce(group, kShort);
    transfers.get();
    EXPECT_TRUE(received.back() == std::vector(sent.size(), static_cast<std::byte>(previous)));
  };
  EXPECT_THAT(run_ranks(network, body), Each(Code::kOk));
  EXPECT_LE(network.most_unread, kMaxUnread);
}

}  // namespace
}  // namespace goc10d::remote
