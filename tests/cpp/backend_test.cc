// What every backend does, seen through the C interface.
#include <array>
#include <atomic>
#include <future>
#include <numeric>

#include "ranks.h"

namespace goc10d::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using Ints = std::vector<int32_t>;

// From none, through each algorithm, to several steps.
constexpr std::array<size_t, 6> kCounts = {0, 3, 500, 40'001, 300'007, 1'100'003};

Ints ramp(size_t count, int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

// The sum of ramp(count, first + rank) over the ranks.
Ints summed_ramps(size_t count, int first, int size) {
  Ints values = ramp(count, first);
  for (int32_t& value : values) value = value * size + size * (size - 1) / 2;
  return values;
}

int32_t past_deadline(uintptr_t /*user*/) { return GOC10D_DEADLINE; }

class BackendTest : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { NEED(GetParam()); }

  static void on(int size, const std::function<void(Rank&)>& body) {
    run_ranks(GetParam(), size, body);
  }

  static void for_each_case(const std::function<void(Rank&, size_t count)>& body) {
    for (int size : {1, 2, 3}) {
      on(size, [&](Rank& self) {
        for (size_t count : kCounts) body(self, count);
      });
    }
  }
};

INSTANTIATE_TEST_SUITE_P(All, BackendTest, ::testing::Values("threaded", "shm", "gloo", "fabric"),
                         [](const auto& info) { return info.param; });

TEST_P(BackendTest, AllReduce) {
  for_each_case([](Rank& self, size_t count) {
    Ints x = ramp(count, self.rank);
    EXPECT_OK(self.run(GOC10D_ALL_REDUCE, {view(x)}));
    EXPECT_TRUE(x == summed_ramps(count, 0, self.size)) << count;
  });
}

TEST_P(BackendTest, ReduceChangesOnlyTheRoot) {
  for_each_case([](Rank& self, size_t count) {
    Ints x = ramp(count, self.rank);
    int root = self.size - 1;
    EXPECT_OK(self.run(GOC10D_REDUCE, {view(x)}, {}, [&](goc10d_call& c) { c.root = root; }));
    EXPECT_TRUE(x ==
                (self.rank == root ? summed_ramps(count, 0, self.size) : ramp(count, self.rank)));
  });
}

TEST_P(BackendTest, Broadcast) {
  for_each_case([](Rank& self, size_t count) {
    Ints x = ramp(count, self.rank);
    int root = self.size - 1;
    EXPECT_OK(self.run(GOC10D_BROADCAST, {view(x)}, {}, [&](goc10d_call& c) { c.root = root; }));
    EXPECT_TRUE(x == ramp(count, root)) << count;
  });
}

TEST_P(BackendTest, AllGatherInPlace) {
  for_each_case([](Rank& self, size_t count) {
    Ints all(count * self.size);
    int32_t* ours = all.data() + count * self.rank;
    std::iota(ours, ours + count, count * self.rank);
    EXPECT_OK(self.run(GOC10D_ALL_GATHER, {view(all)}, {view(ours, count)}));
    EXPECT_TRUE(all == ramp(all.size(), 0)) << count;
  });
}

TEST_P(BackendTest, ReduceScatter) {
  for_each_case([](Rank& self, size_t count) {
    Ints all = ramp(count * self.size, self.rank);
    Ints ours(count);
    EXPECT_OK(self.run(GOC10D_REDUCE_SCATTER, {view(ours)}, {view(all)}));
    EXPECT_TRUE(ours == summed_ramps(count, static_cast<int>(count) * self.rank, self.size));
  });
}

TEST_P(BackendTest, AllToAllOfUnevenLists) {
  on(3, [](Rank& self) {
    auto length = [](int from, int to) { return kCounts.at((from * 3 + to) % kCounts.size()); };
    std::vector<Ints> sent(3);
    std::vector<Ints> received(3);
    Rank::Tensors dst;
    Rank::Tensors src;
    for (int peer = 0; peer < 3; peer++) {
      src.push_back(view(sent[peer] = ramp(length(self.rank, peer), 10 * self.rank + peer)));
      dst.push_back(view(received[peer] = Ints(length(peer, self.rank))));
    }
    EXPECT_OK(self.run(GOC10D_ALL_TO_ALL, dst, src, [](goc10d_call& c) { c.form = GOC10D_LIST; }));
    for (int peer = 0; peer < 3; peer++) {
      EXPECT_TRUE(received[peer] == ramp(length(peer, self.rank), 10 * peer + self.rank));
    }
  });
}

TEST_P(BackendTest, OneRankMayPassAView) {
  on(2, [](Rank& self) {
    constexpr int64_t kCount = 700'000;
    int64_t stride = 1 + self.rank;
    Ints memory(kCount * stride, 1);
    goc10d_tensor tensor = view(memory.data(), kCount);
    tensor.dims = self.rank;
    tensor.shape = &kCount;
    tensor.strides = &stride;
    EXPECT_OK(self.run(GOC10D_ALL_REDUCE, {tensor}));
    Ints want(memory.size(), 1);
    for (int64_t i = 0; i < kCount; i++) want[i * stride] = 2;
    EXPECT_TRUE(memory == want);
  });
}

TEST_P(BackendTest, SendsMatchByTagInOrder) {
  on(2, [](Rank& self) {
    std::array tags = self.rank == 0 ? std::array{7, 7, 9} : std::array{9, 7, 7};
    std::vector<Ints> data;
    data.reserve(tags.size());
    for (int i = 0; i < 3; i++) {
      data.push_back(ramp(200'000, self.rank == 0 ? i : -1));
      int peer = self.rank == 0 ? 1 : GOC10D_ANY_SOURCE;
      EXPECT_OK(self.post(i, self.rank == 0, view(data[i]), peer, tags.at(i)));
    }
    for (int i = 0; i < 3; i++) {
      goc10d_completion done{};
      EXPECT_OK(self.await(&done));
      EXPECT_EQ(done.peer, 1 - self.rank);
    }
    if (self.rank == 0) return;
    EXPECT_TRUE(data == (std::vector{ramp(200'000, 2), ramp(200'000, 0), ramp(200'000, 1)}));
  });
}

TEST_P(BackendTest, SendRecvAroundARing) {
  for_each_case([](Rank& self, size_t count) {
    int previous = (self.rank + self.size - 1) % self.size;
    Ints out = ramp(count, self.rank);
    Ints in(count);
    EXPECT_OK(self.send_recv(view(in), previous, view(out), (self.rank + 1) % self.size));
    EXPECT_TRUE(in == ramp(count, previous));
  });
}

// On shm the two directions share their buffers, and neither may be left without one.
TEST_P(BackendTest, UnequalFlowsInBothDirectionsFinish) {
  on(2, [](Rank& self) {
    constexpr std::array<size_t, 3> kLengths = {1'500'001, 40'003, 600'011};
    for (int round = 0; round < 18; round++) {
      auto message = [&](int rank) { return ramp(kLengths[(rank ? round : round / 3) % 3], rank); };
      int peer = 1 - self.rank;
      Ints out = message(self.rank);
      Ints want = message(peer);
      Ints in(want.size());
      EXPECT_OK(self.send_recv(view(in), peer, view(out), peer));
      EXPECT_TRUE(in == want);
    }
  });
}

TEST_P(BackendTest, SendRecvReportsTheQueuedTransfersThatEndMeanwhile) {
  on(2, [](Rank& self) {
    Ints first = ramp(3, self.rank);
    Ints second = ramp(3, 10 * self.rank);
    EXPECT_OK(self.post(42, self.rank == 1, view(first), 1 - self.rank, 5));
    goc10d_completion done{};
    if (self.rank == 1) EXPECT_OK(self.await(&done));
    goc10d_transfer own{sizeof own, 0,           self.rank, self.rank == 1 ? 0 : GOC10D_ANY_SOURCE,
                        0,          view(second)};
    goc10d_send_recv_call call{};
    call.struct_size = sizeof call;
    (self.rank == 1 ? call.send : call.receive) = &own;
    call.interrupt.user = reinterpret_cast<uintptr_t>(&done);
    call.on_completion = [](uintptr_t user, uint64_t id, int32_t peer) {
      *reinterpret_cast<goc10d_completion*>(user) = {id,
                                                     peer};  // NOLINT(performance-no-int-to-ptr)
    };
    EXPECT_OK(goc10d_send_recv(self.group, &call));
    EXPECT_EQ(done.id, 42U);
    EXPECT_EQ(done.peer, 1 - self.rank);
    EXPECT_EQ(first, ramp(3, 1));
    EXPECT_EQ(second, ramp(3, 10));
    if (self.rank == 0) {
      EXPECT_EQ(call.source, 1);
    }
  });
}

TEST_P(BackendTest, AWithdrawnReceiveLeavesItsMessageToTheNext) {
  on(2, [](Rank& self) {
    Ints unused(3);
    Ints data = ramp(3, self.rank);
    goc10d_completion done{};
    ASSERT_NE(goc10d_group_features(self.group) & GOC10D_WITHDRAWS, 0);
    if (self.rank == 0) {
      EXPECT_OK(self.post(7, false, view(unused), 1, 0));
      EXPECT_CODE(GOC10D_DEADLINE, goc10d_group_explain_deadline(self.group, 1, "waiting"));
      EXPECT_OK(goc10d_withdraw(self.group, 7));
      EXPECT_OK(self.await(&done));
      EXPECT_EQ(done.peer, GOC10D_WITHDRAWN);
      // This comes too late, and must not end the next transfer with that id.
      EXPECT_OK(goc10d_withdraw(self.group, 7));
    }
    EXPECT_OK(self.run(GOC10D_BARRIER));
    EXPECT_OK(self.post(7, self.rank == 1, view(data), 1 - self.rank, 0));
    EXPECT_OK(self.await(&done));
    EXPECT_EQ(done.peer, 1 - self.rank);
    EXPECT_EQ(data, ramp(3, 1));
    EXPECT_EQ(unused, Ints(3));
  });
}

TEST_P(BackendTest, AMatchedReceiveIsNotWithdrawn) {
  on(1, [](Rank& self) {
    Ints out = ramp(1'100'003, 1);
    Ints in(out.size());
    Ints mark(2);
    goc10d_completion done{};
    EXPECT_OK(self.post(1, true, view(out), 0, 1));
    // The long message has been seen once a later one has arrived.
    EXPECT_OK(self.send_recv(view(mark.data(), 1), 0, view(&mark[1], 1), 0));
    EXPECT_OK(self.post(2, false, view(in), 0, 1));
    EXPECT_OK(goc10d_withdraw(self.group, 2));
    for (int i = 0; i < 2; i++) {
      EXPECT_OK(self.await(&done));
      EXPECT_EQ(done.peer, 0);
    }
    EXPECT_TRUE(in == out);
  });
}

TEST_P(BackendTest, ReceivesThatComeFirstStillMatchByTag) {
  for (size_t count : {3, 300'007}) {
    on(2, [&](Rank& self) {
      for (int first_tag : {1, 2, 1}) {
        std::array data{ramp(count, self.rank), ramp(count, 10 * self.rank)};
        auto post = [&](int tag) {
          EXPECT_OK(self.post(tag, self.rank == 1, view(data.at(tag - 1)), 1 - self.rank, tag));
        };
        if (self.rank == 0) post(first_tag), post(3 - first_tag);
        EXPECT_OK(self.run(GOC10D_BARRIER));
        if (self.rank == 1) post(1), post(2);
        goc10d_completion done{};
        for (int i = 0; i < 2; i++) EXPECT_OK(self.await(&done));
        EXPECT_TRUE(data == (std::array{ramp(count, 1), ramp(count, 10)}));
      }
    });
  }
}

TEST_P(BackendTest, ASendFailsIfTheReceiverHasGone) {
  on(2, [](Rank& self) {
    Ints x(3);
    if (self.rank == 0) EXPECT_OK(self.post(0, false, view(x), 1, 0));
    EXPECT_OK(self.run(GOC10D_BARRIER));
    if (self.rank == 0) return self.close();
    while (Outcome(goc10d_group_check_present(self.group, 0)).code == GOC10D_OK) {
      std::this_thread::yield();
    }
    Outcome outcome = self.send(view(x), 0);
    if (outcome.code == GOC10D_OK) outcome = goc10d_group_close(self.group);
    EXPECT_EQ(outcome.code, GOC10D_PEER_LOST) << outcome.message;
    EXPECT_EQ(outcome.peer, 0);
  });
}

// Far more than the credit, so that the givers both run ahead and wait.
TEST_P(BackendTest, GiversRunAheadOfSlowerRanks) {
  constexpr int kRounds = 600;
  on(3, [](Rank& self) {
    for (int round = 0; round < kRounds; round++) {
      size_t count = 1 + round * 37 % 1500;
      Ints x = ramp(count, self.rank == 0 ? round : -1);
      EXPECT_OK(self.run(GOC10D_BROADCAST, {view(x)}));
      ASSERT_TRUE(x == ramp(count, round));
      if (self.rank == 2) continue;
      x = ramp(count, self.rank == 0 ? -round : 0);
      EXPECT_OK(self.rank == 0 ? self.send(view(x), 1) : self.receive(view(x), 0));
      ASSERT_TRUE(x == ramp(count, -round));
    }
    for (int round = 0; round < kRounds; round++) {
      Ints x = ramp(1 + round * 37 % 1500, round + self.rank);
      EXPECT_OK(self.run(GOC10D_REDUCE, {view(x)}));
      ASSERT_TRUE(self.rank != 0 || x == summed_ramps(x.size(), round, self.size));
    }
    EXPECT_OK(goc10d_group_close(self.group));
  });
}

// It is fetched in several parts, which the receiver unpacks.
TEST_P(BackendTest, ALongSendReachesAView) {
  on(2, [](Rank& self) {
    constexpr int64_t kCount = 4'500'001;
    int64_t stride = 1 + self.rank;
    Ints out = ramp(kCount, self.rank);
    Ints in(kCount * stride);
    goc10d_tensor dst = view(in.data(), kCount);
    dst.dims = self.rank;
    dst.shape = &kCount;
    dst.strides = &stride;
    EXPECT_OK(self.send_recv(dst, 1 - self.rank, view(out), 1 - self.rank));
    Ints want(in.size());
    for (int32_t i = 0; i < kCount; i++) want[i * stride] = 1 - self.rank + i;
    EXPECT_TRUE(in == want);
  });
}

TEST_P(BackendTest, BothEndsLearnOfAMismatchedTransfer) {
  for (size_t count : {3, 300'007}) {
    on(2, [&](Rank& self) {
      Ints x(count + self.rank, self.rank);
      Outcome outcome = self.rank == 0 ? self.send(view(x), 1) : self.receive(view(x), 0);
      if (self.rank == 0 && outcome.code == GOC10D_OK) outcome = self.run(GOC10D_BARRIER);
      EXPECT_EQ(outcome.code, GOC10D_MISMATCH) << outcome.message;
      EXPECT_THAT(x, Each(self.rank));
    });
  }
}

TEST_P(BackendTest, AllLearnOfAMismatch) {
  on(3, [](Rank& self) {
    Ints x(self.rank == 2 ? 409'598 : 409'600);
    Outcome outcome = self.run(GOC10D_ALL_REDUCE, {view(x)});
    EXPECT_EQ(outcome.code, GOC10D_MISMATCH);
    EXPECT_THAT(outcome.message,
                AllOf(HasSubstr("rank 2"), HasSubstr("409598"), HasSubstr("409600")));
    EXPECT_CODE(GOC10D_MISMATCH, self.run(GOC10D_BARRIER));
  });
}

TEST_P(BackendTest, ARefusedCallSpendsItsNumber) {
  on(2, [](Rank& self) {
    if (self.rank == 1) EXPECT_CODE(GOC10D_INVALID, self.run(GOC10D_ALL_REDUCE));
    EXPECT_CODE(GOC10D_MISMATCH, self.run(GOC10D_BARRIER));
  });
}

TEST_P(BackendTest, ADeadlineNamesTheLateRank) {
  std::promise<void> gave_up;
  on(2, [&](Rank& self) {
    EXPECT_OK(self.run(GOC10D_BARRIER));
    if (self.rank == 1) return gave_up.get_future().wait();
    Ints x(100'000);
    Outcome outcome = self.run(GOC10D_ALL_REDUCE, {view(x)}, {},
                               [](goc10d_call& c) { c.interrupt.poll = past_deadline; });
    gave_up.set_value();
    EXPECT_EQ(outcome.code, GOC10D_DEADLINE);
    EXPECT_EQ(outcome.peer, 1);
    EXPECT_THAT(outcome.message, HasSubstr("call 1, Barrier"));
  });
}

TEST_P(BackendTest, AClosedPeerIsLost) {
  on(3, [](Rank& self) {
    if (self.rank == 1) return self.close();
    Outcome outcome = self.run(GOC10D_BARRIER);
    EXPECT_EQ(outcome.code, GOC10D_PEER_LOST);
    EXPECT_EQ(outcome.peer, 1);
  });
}

TEST_P(BackendTest, AbortEndsTheCallsOfAllRanks) {
  on(3, [](Rank& self) {
    std::thread aborter;
    if (self.rank == 0)
      aborter = std::thread(goc10d_group_abort, self.group, GOC10D_ABORTED, -1, "disk full");
    Ints x(300'000);
    Outcome outcome = nullptr;
    while (outcome.code == GOC10D_OK) outcome = self.run(GOC10D_ALL_REDUCE, {view(x)});
    if (aborter.joinable()) aborter.join();
    EXPECT_EQ(outcome.code, GOC10D_ABORTED);
    EXPECT_THAT(outcome.message, HasSubstr("disk full"));
  });
}

TEST(AllocTest, ShmWorksOnMemoryThatOutlivesTheGroup) {
  constexpr size_t kCount = 900'001;
  run_ranks("shm", 3, [](Rank& self) {
    goc10d_memory* memory = nullptr;
    EXPECT_OK(goc10d_alloc(self.group, kCount * sizeof(int32_t), 1, 0, {}, &memory));
    ASSERT_NE(memory, nullptr);
    auto* x = static_cast<int32_t*>(goc10d_memory_data(memory));
    EXPECT_THAT(Ints(x, x + 100), Each(0));
    std::iota(x, x + kCount, self.rank);
    EXPECT_OK(self.run(GOC10D_ALL_REDUCE, {view(x, kCount)}));
    self.close();
    EXPECT_TRUE(Ints(x, x + kCount) == summed_ramps(kCount, 0, 3));
    goc10d_memory_free(memory);
  });
}

// The receiver reads the sender's memory itself, unless its own tensor has gaps.
TEST(AllocTest, SendsFromTheMiddleOfSharedMemory) {
  constexpr int64_t kCount = 900'001;
  run_ranks("shm", 2, [](Rank& self) {
    goc10d_memory* memory = nullptr;
    EXPECT_OK(goc10d_alloc(self.group, (kCount + 5) * sizeof(int32_t), 1, 0, {}, &memory));
    ASSERT_NE(memory, nullptr);
    int32_t* out = static_cast<int32_t*>(goc10d_memory_data(memory)) + 5;
    std::iota(out, out + kCount, self.rank);
    int peer = 1 - self.rank;
    int64_t length = kCount;
    int64_t stride = 1 + self.rank;
    Ints in(kCount * stride);
    goc10d_tensor dst = view(in.data(), kCount);
    dst.dims = 1;
    dst.shape = &length;
    dst.strides = &stride;
    EXPECT_OK(self.send_recv(dst, peer, view(out, kCount), peer));
    Ints want(in.size());
    for (int32_t i = 0; i < kCount; i++) want[i * stride] = peer + i;
    EXPECT_TRUE(in == want);
    goc10d_memory_free(memory);
  });
}

TEST(AllocTest, AllRanksDoWithoutIfOneMust) {
  run_ranks("shm", 2, [](Rank& self) {
    goc10d_memory* memory = nullptr;
    EXPECT_OK(goc10d_alloc(self.group, 4096, self.rank, 0, {}, &memory));
    EXPECT_EQ(memory, nullptr);
    EXPECT_OK(goc10d_alloc(self.group, int64_t{1} << 44, 1, 0, {}, &memory));
    EXPECT_EQ(memory, nullptr);
    EXPECT_OK(self.run(GOC10D_BARRIER));
  });
}

}  // namespace
}  // namespace goc10d::testing
