// Bucketing, and broadcast_coalesced on a backend that records its steps.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <set>

#include "core/buckets.h"
#include "core/group.h"
#include "ranks.h"

namespace goc10d {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

Tensor sized(DType dtype, size_t count, Device device = {}) {
  return {nullptr, count, dtype, device};
}

template <class T>
Tensor over(std::vector<T>& values, DType dtype) {
  return {reinterpret_cast<std::byte*>(values.data()), values.size(), dtype, {}};
}

std::vector<Bucket> buckets_of(const std::vector<Tensor>& tensors,
                               const std::vector<size_t>& limits) {
  return assign_buckets({tensors.data(), tensors.size()}, limits);
}

TEST(BucketsTest, CloseOnceTheyReachTheirLimits) {
  std::vector<Tensor> tensors(6, sized(DType::kFloat32, 10));
  EXPECT_THAT(buckets_of(tensors, {40, 81}), ElementsAre(Bucket{0}, Bucket{1, 2, 3}, Bucket{4, 5}));
}

TEST(BucketsTest, MixNeitherDtypesNorDevices) {
  Device other{Device::kVirtual, 1};
  EXPECT_THAT(buckets_of({sized(DType::kFloat32, 1), sized(DType::kInt32, 1),
                          sized(DType::kFloat32, 1, other), sized(DType::kFloat32, 1)},
                         {100}),
              ElementsAre(Bucket{0, 3}, Bucket{1}, Bucket{2}));
}

// Stands in for all other ranks.
class Recorder final : public ProcessGroup {
 public:
  const char* name() const override { return "recorder"; }
  size_t step_bytes() const override { return 1 << 20; }
  size_t alone_bytes() const override { return 64 << 10; }
  void run(const Step& step, const WaitContext& /*ctx*/) override {
    steps.emplace_back(step.dtype, step.longest);
    if (on_step) on_step(step);
  }
  void post(const Transfer& /*transfer*/) override {}
  Completion await(const WaitContext& /*ctx*/) override { return {}; }
  void abort(const Error& /*cause*/) override {}

  std::vector<std::pair<DType, size_t>> steps;
  std::function<void(const Step&)> on_step;
};

// Rank 1 of 2.
class BroadcastCoalescedTest : public ::testing::Test {
 protected:
  void broadcast(const std::vector<Tensor>& tensors, int root, size_t buffer_bytes) {
    group_.number_next_call(0);
    group_.describe(Kind::kBroadcast, Form::kCoalesced, root) = {
        {tensors.data(), tensors.size()}, {}, buffer_bytes};
    group_.run();
  }

  Recorder* backend_ = new Recorder();
  Group group_{std::unique_ptr<ProcessGroup>(backend_), 1, 2, std::chrono::minutes(1)};
};

TEST_F(BroadcastCoalescedTest, SendsOneBufferPerDtypeAndLimit) {
  std::vector<float> a(10);
  std::vector<double> b(3);
  std::vector<float> c(6);
  std::vector<float> d(20);
  broadcast({over(a, DType::kFloat32), over(b, DType::kFloat64), over(c, DType::kFloat32),
             over(d, DType::kFloat32)},
            1, 64);
  EXPECT_THAT(backend_->steps, ElementsAre(Pair(DType::kFloat32, 64), Pair(DType::kFloat64, 24),
                                           Pair(DType::kFloat32, 64), Pair(DType::kFloat32, 16)));
}

TEST_F(BroadcastCoalescedTest, AnEmptyListIsStillCompared) {
  broadcast({}, 0, 64);
  EXPECT_EQ(backend_->steps.size(), 1);
}

TEST_F(BroadcastCoalescedTest, ALoneTensorIsNotCopied) {
  std::vector<float> a(1000);
  backend_->on_step = [&](const Step& step) {
    EXPECT_EQ(step.dst[0].data, reinterpret_cast<std::byte*>(a.data()));
  };
  broadcast({over(a, DType::kFloat32)}, 0, 1 << 20);
  EXPECT_EQ(backend_->steps.size(), 1);
}

TEST_F(BroadcastCoalescedTest, ALargeTensorTravelsAlone) {
  std::vector<float> a(2);
  std::vector<float> large(100'000);
  std::vector<float> c(3);
  broadcast({over(a, DType::kFloat32), over(large, DType::kFloat32), over(c, DType::kFloat32)}, 0,
            1 << 20);
  EXPECT_THAT(backend_->steps,
              ElementsAre(Pair(DType::kFloat32, 20), Pair(DType::kFloat32, 400'000)));
}

TEST_F(BroadcastCoalescedTest, TwoBuffersAlternate) {
  constexpr size_t kTensorBytes = 32 << 10;
  std::vector<std::vector<uint8_t>> memory(64, std::vector<uint8_t>(kTensorBytes));
  std::vector<Tensor> tensors;
  tensors.reserve(memory.size());
  for (std::vector<uint8_t>& each : memory) tensors.push_back(over(each, DType::kUint8));
  std::vector<std::byte*> buffers;
  backend_->on_step = [&](const Step& step) {
    buffers.push_back(step.dst[0].data);
    std::memset(step.dst[0].data, static_cast<int>(buffers.size()), step.longest);
  };
  broadcast(tensors, 0, 16 * kTensorBytes);
  ASSERT_EQ(buffers.size(), 4);
  EXPECT_NE(buffers[0], buffers[1]);
  EXPECT_THAT(buffers, ElementsAre(buffers[0], buffers[1], buffers[0], buffers[1]));
  for (size_t i = 0; i < memory.size(); i++) {
    EXPECT_TRUE(memory[i] == std::vector<uint8_t>(kTensorBytes, 1 + i / 16)) << i;
  }
}

TEST_F(BroadcastCoalescedTest, OneThreadCopiesAndTakesNoSignal) {
  constexpr size_t kTensorBytes = 32 << 10;
  std::vector<uint8_t> memory(256 * kTensorBytes);
  std::vector<Tensor> tensors;
  for (size_t at = 0; at < memory.size(); at += kTensorBytes) {
    tensors.push_back({reinterpret_cast<std::byte*>(&memory[at]), kTensorBytes, DType::kUint8, {}});
  }
  std::thread([] {}).join();  // a sanitizer starts its own thread with the first
  auto threads = [] {
    return std::set<std::filesystem::path>(std::filesystem::directory_iterator("/proc/self/task"),
                                           {});
  };
  std::set<std::filesystem::path> before = threads();
  std::set<std::filesystem::path> started;
  backend_->on_step = [&](const Step& /*step*/) {
    for (const auto& thread : threads()) {
      if (before.count(thread) == 0) started.insert(thread);
    }
  };
  broadcast(tensors, 0, 16 * kTensorBytes);
  ASSERT_EQ(started.size(), 1);
  std::ifstream status(*started.begin() / "status");
  std::string field;
  while (status >> field && field != "SigBlk:") {
  }
  uint64_t blocked = 0;
  status >> std::hex >> blocked;
  EXPECT_NE(blocked & uint64_t{1} << (SIGPIPE - 1), 0);
}

TEST(BroadcastCoalescedAmongRanks, DeliversMixedDtypesFromAnyRoot) {
  testing::run_ranks("threaded", 3, [](testing::Rank& self) {
    for (int root = 0; root < self.size; root++) {
      std::vector<float> a(300'000, static_cast<float>(self.rank));
      std::vector<int32_t> b(5, self.rank);
      std::vector<float> empty;
      std::vector<float> c(7, static_cast<float>(self.rank));
      EXPECT_OK(
          self.run(GOC10D_BROADCAST,
                   {testing::view(a), testing::view(b), testing::view(empty), testing::view(c)}, {},
                   [&](goc10d_call& call) {
                     call.form = GOC10D_COALESCED;
                     call.root = root;
                     call.buffer_bytes = 500'000;
                   }));
      EXPECT_TRUE(a == std::vector<float>(a.size(), static_cast<float>(root)));
      EXPECT_EQ(b, std::vector<int32_t>(5, root));
      EXPECT_EQ(c, std::vector<float>(7, static_cast<float>(root)));
    }
  });
}

}  // namespace
}  // namespace goc10d
