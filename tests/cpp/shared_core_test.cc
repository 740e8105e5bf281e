#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <memory>

#include "local/peer_table.h"
#include "local/ring_channel.h"
#include "platform/memory.h"

namespace goc10d::local {
namespace {

class TestHost final : public Host {
 public:
  explicit TestHost(std::byte* memory) : memory_(memory) {}

  const char* backend_name() const override { return "test"; }
  std::byte* memory() const override { return memory_; }
  bool one_address_space() const override { return true; }
  bool alive(int /*rank*/) const override { return true; }

 private:
  std::byte* memory_;
};

// Returns whether rank 1 left its core in a wait for a frame, when rank 0 had stalled there.
bool leaves_core(Clock::time_point stalled_at) {
  platform::Mapping mapping(Segment(2).bytes(), -1);
  PeerTable lower(std::make_unique<TestHost>(mapping.data()), 0, 2);
  PeerTable higher(std::make_unique<TestHost>(mapping.data()), 1, 2);
  higher.count_cores();
  Regions regions;
  RingChannel channel(higher, regions);

  int core = platform::current_core();
  lower.segment().rank_state(0).stalled_core = core;
  lower.segment().rank_state(0).stalled_at = stalled_at;
  const RankState& state = higher.segment().rank_state(1);
  FirstError failure;
  channel.wait([&] { return state.stalled_at.load() != Clock::time_point(); },
               WaitContext(failure, std::chrono::minutes(1), {}));
  return state.stalled_at.load() != Clock::time_point() && state.stalled_core != core;
}

// The scheduler may move the thread too, so this goes by the majority.
TEST(SharedCoreTest, ATransferLeavesTheCoreOfAPeerThatIsStillPolling) {
  if (platform::current_core() < 0 || platform::usable_cores().count() < 2) {
    ASSERT_EQ(std::getenv("GOC10D_TEST_NO_SKIPS"), nullptr) << "there are no two cores to choose";
    GTEST_SKIP() << "it takes a system on which a thread can choose between two cores";
  }
  constexpr int kTrials = 100;
  constexpr std::chrono::seconds kFarOff{10};
  platform::CoreSet usable = platform::usable_cores();
  int from_polling = 0;
  int from_sleeping = 0;
  for (int trial = 0; trial < kTrials; trial++) {
    from_polling += leaves_core(Clock::now() + kFarOff) ? 1 : 0;
    from_sleeping += leaves_core(Clock::now() - kFarOff) ? 1 : 0;
  }
  EXPECT_GT(from_polling, kTrials / 2);
  EXPECT_LT(from_sleeping, kTrials / 2);
  EXPECT_EQ(platform::usable_cores(), usable);
}

}  // namespace
}  // namespace goc10d::local
