#include "core/chunker.h"

#include <array>
#include <cstring>

#include "core/group.h"
#include "ranks.h"

namespace goc10d::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

// Stands in for peers whose lists are all empty, and counts the bytes that come from them.
class EmptyPeers final : public ProcessGroup {
 public:
  explicit EmptyPeers(int size) : size_(size) {}

  const char* name() const override { return "empty peers"; }
  size_t step_bytes() const override { return kAlwaysOneStep; }
  void run(const Step& step, const WaitContext& /*ctx*/) override {
    for (int peer = 0; peer < size_; peer++) received += step.dst[peer].bytes;
    if (step.longest == 0) return;
    // One peer's digests balance those of this rank.
    std::array<uint64_t, 2> ours{};
    ASSERT_EQ(step.src[0].bytes, sizeof ours);
    std::memcpy(ours.data(), step.src[0].data, sizeof ours);
    for (int peer = 0; peer < size_; peer++) {
      std::array<uint64_t, 2> theirs{0, peer == 0 ? ours[1] : peer == 1 ? -ours[1] : 0};
      std::memcpy(step.dst[peer].data, theirs.data(), sizeof theirs);
    }
  }
  void post(const Transfer& /*transfer*/) override {}
  Completion await(const WaitContext& /*ctx*/) override { return {}; }
  void abort(const Error& /*cause*/) override {}

  size_t received = 0;

 private:
  int size_;
};

TEST(ListLengths, TakeTwoWordsFromEachRank) {
  constexpr int kRanks = 1024;
  auto* backend = new EmptyPeers(kRanks);
  Group group{std::unique_ptr<ProcessGroup>(backend), 0, kRanks, std::chrono::minutes(1)};
  std::vector<Tensor> parts(kRanks, {nullptr, 0, DType::kFloat32, {}});
  group.number_next_call(0);
  Tensors list{parts.data(), parts.size()};
  group.describe(Kind::kAllToAll, Form::kList) = {list, list};
  group.run();
  EXPECT_EQ(backend->received, kRanks * 2 * sizeof(uint64_t));
}

constexpr int kRanks = 4;
using Length = std::function<size_t(int from, int to)>;

size_t usual(int from, int to) { return 10 + 4 * from + to; }

// Every rank must fail with the message, and keep its dst.
void expect_mismatch(const char* backend, int kind, const Length& sent, const Length& expected,
                     const std::string& message) {
  constexpr int kRoot = 2;
  constexpr size_t kRoom = 100;
  run_ranks(backend, kRanks, [&](Rank& rank) {
    std::vector<float> in(kRanks * kRoom, 1);
    std::vector<float> out(kRanks * kRoom, 0);
    Rank::Tensors dst;
    Rank::Tensors src;
    for (int peer = 0; peer < kRanks; peer++) {
      if (kind != GOC10D_SCATTER || peer == kRoot)
        dst.push_back(view(&out[peer * kRoom], expected(peer, rank.rank)));
      if (kind != GOC10D_GATHER || peer == kRoot)
        src.push_back(view(&in[peer * kRoom], sent(rank.rank, peer)));
    }
    Outcome outcome = rank.run(kind, dst, src, [&](goc10d_call& call) {
      call.form = GOC10D_LIST;
      call.root = kRoot;
    });
    EXPECT_EQ(outcome.code, GOC10D_MISMATCH);
    EXPECT_THAT(outcome.message, HasSubstr(message));
    EXPECT_THAT(out, Each(0));
  });
}

Length usual_but(int odd_from, int odd_to, size_t length) {
  return
      [=](int from, int to) { return from == odd_from && to == odd_to ? length : usual(from, to); };
}

class ListMismatchTest : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { NEED(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(All, ListMismatchTest,
                         ::testing::Values("threaded", "shm", "gloo", "fabric"),
                         [](const auto& info) { return info.param; });

TEST_P(ListMismatchTest, AllNameTheTwoRanksAndLengths) {
  expect_mismatch(GetParam(), GOC10D_ALL_TO_ALL, usual_but(3, 1, 0), usual,
                  "rank 3 sends 0 elements to rank 1, which expects 23");
  expect_mismatch(GetParam(), GOC10D_GATHER, usual_but(1, 2, 99), usual,
                  "rank 1 sends 99 elements to rank 2, which expects 16");
  expect_mismatch(GetParam(), GOC10D_SCATTER, usual, usual_but(2, 3, 7),
                  "rank 2 sends 21 elements to rank 3, which expects 7");
}

// The totals of these lists agree, so a plain sum of lengths would pass them.
TEST_P(ListMismatchTest, MismatchesDoNotCancelAndTheFirstIsNamed) {
  expect_mismatch(
      GetParam(), GOC10D_ALL_TO_ALL, usual, [](int from, int to) { return usual(to, from); },
      "rank 0 sends 11 elements to rank 1, which expects 14");
  expect_mismatch(GetParam(), GOC10D_ALL_TO_ALL, usual_but(3, 0, 23), usual_but(1, 2, 17),
                  "rank 1 sends 16 elements to rank 2, which expects 17");
}

}  // namespace
}  // namespace goc10d::testing
