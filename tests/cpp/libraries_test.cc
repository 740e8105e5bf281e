// What is particular to Gloo and MPI. backend_test.cc runs the collectives on Gloo.
#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>

#include "ranks.h"

namespace goc10d::testing {
namespace {

using ::testing::ElementsAre;

Outcome probe(const char* backend) {
  std::array<char, 256> detail{};
  return goc10d_backend_probe(backend, detail.data(), detail.size());
}

#define NEED(backend)                                                         \
  if (Outcome found = probe(backend); found.code != GOC10D_OK) {              \
    ASSERT_EQ(std::getenv("GOC10D_TEST_NO_SKIPS"), nullptr) << found.message; \
    GTEST_SKIP() << found.message;                                            \
  }

auto count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(Gloo, ClosedGroupsLeaveNoThreadOrDescriptor) {
  NEED("gloo");
  std::thread([] {}).join();  // a sanitizer starts its own thread with the first
  auto threads = count_entries("/proc/self/task");
  auto descriptors = count_entries("/proc/self/fd");
  run_ranks("gloo", 3, [](Rank& rank) {
    std::vector<float> values(100'000);
    EXPECT_OK(rank.run(GOC10D_ALL_REDUCE, {view(values)}));
    values.resize(1 + rank.rank);
    EXPECT_CODE(GOC10D_MISMATCH, rank.run(GOC10D_ALL_REDUCE, {view(values)}));
  });
  EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
  // The kernel lists a thread for a moment after it has been joined.
  for (int tries = 0; tries < 1000 && count_entries("/proc/self/task") > threads; tries++) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_LE(count_entries("/proc/self/task"), threads);
}

// ctest gives each case a process, and MPI starts only once in each.
TEST(Mpi, ASingletonStartsServesGroupsAndEnds) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "MPI libraries leak, and hook the allocator as the sanitizers do";
#endif
  NEED("mpi");
  // Open MPI would start a daemon, and listen on every interface.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 1);  // NOLINT(concurrency-mt-unsafe)
  setenv("OMPI_MCA_btl", "self", 1);                  // NOLINT(concurrency-mt-unsafe)
  for (int group = 0; group < 2; group++) {
    run_ranks("mpi", 1, [](Rank& rank) {
      std::vector<float> values{1, 2};
      std::vector<float> gathered(2);
      EXPECT_OK(rank.run(GOC10D_ALL_REDUCE, {view(values)}));
      EXPECT_OK(rank.run(GOC10D_ALL_GATHER, {view(gathered)}, {view(values)}));
      EXPECT_THAT(gathered, ElementsAre(1, 2));
    });
  }
  EXPECT_OK(goc10d_mpi_finalize(120'000'000'000));
  EXPECT_OK(goc10d_mpi_finalize(120'000'000'000));
}

}  // namespace
}  // namespace goc10d::testing
