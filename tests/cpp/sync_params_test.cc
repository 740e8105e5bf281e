// sync_params and device memory, through the C interface.
#include <vector>

#include "ranks.h"

namespace goc10d::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Ints = std::vector<int32_t>;

// Tensors on virtual devices.
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() {
    for (const goc10d_tensor& tensor : tensors_) {
      EXPECT_OK(goc10d_device_free(GOC10D_VIRTUAL, tensor.device_index, tensor.data));
    }
  }

  void add(int device, Ints values) {
    goc10d_tensor host = view(values);
    goc10d_tensor& placed = tensors_.emplace_back(host);
    placed.device_type = GOC10D_VIRTUAL;
    placed.device_index = device;
    EXPECT_OK(goc10d_device_allocate(GOC10D_VIRTUAL, device, host.count * 4, &placed.data));
    EXPECT_OK(goc10d_copy(&placed, &host));
  }

  Ints read(size_t i) const {
    Ints values(tensors_[i].count);
    goc10d_tensor host = view(values);
    EXPECT_OK(goc10d_copy(&host, &tensors_[i]));
    return values;
  }

  const goc10d_tensor* data() const { return tensors_.data(); }
  size_t size() const { return tensors_.size(); }

 private:
  std::vector<goc10d_tensor> tensors_;
};

Outcome sync(const Rank& rank, size_t count, const Module& params, const Module& buffers) {
  goc10d_replicas replicas{sizeof replicas,
                           count,
                           params.data(),
                           params.size(),
                           buffers.data(),
                           buffers.size(),
                           16,
                           0,
                           {}};
  return goc10d_sync_params(rank.group, &replicas);
}

TEST(SyncParams, CopiesParametersWithinARankAndBuffersFromRankZero) {
  constexpr int kReplicas = 3;
  for (const char* backend : {"threaded", "shm"}) {
    run_ranks(backend, 2, [](Rank& rank) {
      Module params;
      Module buffers;
      int first = rank.rank * kReplicas;
      for (int id = first; id < first + kReplicas; id++) {
        params.add(id, Ints(5, id));
        params.add(id, Ints(1, id));
        buffers.add(id, Ints(9, 100 + id));
      }
      EXPECT_OK(sync(rank, kReplicas, params, buffers));
      for (size_t i = 0; i < params.size(); i++) EXPECT_THAT(params.read(i), Each(first));
      for (size_t i = 0; i < buffers.size(); i++) EXPECT_THAT(buffers.read(i), Each(100));
    });
  }
}

TEST(SyncParams, WaitsForNoPeerWithoutBuffers) {
  run_ranks("threaded", 2, [](Rank& rank) {
    if (rank.rank == 1) return;
    Module params;
    params.add(0, {1});
    params.add(1, {2});
    EXPECT_OK(sync(rank, 2, params, {}));
    EXPECT_THAT(params.read(1), ElementsAre(1));
  });
}

TEST(SyncParams, RefusesUnlikeReplicasAndChangesNothing) {
  run_ranks("threaded", 1, [](Rank& rank) {
    Module alike;
    alike.add(0, {1});
    alike.add(1, {2});
    Module unlike;
    unlike.add(0, {3});
    unlike.add(1, {4, 5});
    EXPECT_THAT(sync(rank, 0, alike, {}).message, HasSubstr("at least one replica"));
    EXPECT_THAT(sync(rank, 3, alike, {}).message, HasSubstr("equal numbers of tensors"));
    EXPECT_THAT(sync(rank, 2, alike, unlike).message, HasSubstr("dtype or length"));
    EXPECT_CODE(GOC10D_INVALID, goc10d_sync_params(rank.group, nullptr));
    EXPECT_THAT(alike.read(1), ElementsAre(2));
    EXPECT_OK(rank.run(GOC10D_BARRIER));
  });
}

TEST(DeviceFunctions, RefuseBadArguments) {
  void* data = &data;
  goc10d_device_info info;
  EXPECT_CODE(GOC10D_INVALID, goc10d_device_allocate(GOC10D_VIRTUAL, 0, -1, &data));
  EXPECT_EQ(data, nullptr);
  EXPECT_CODE(GOC10D_INVALID, goc10d_device_allocate(GOC10D_CPU, 0, 1, &data));
  EXPECT_CODE(GOC10D_UNAVAILABLE, goc10d_device_allocate(GOC10D_VIRTUAL, 0, INT64_MAX, &data));
  EXPECT_CODE(GOC10D_INVALID, goc10d_device_count(GOC10D_VIRTUAL, nullptr));
  EXPECT_CODE(GOC10D_INVALID, goc10d_device_describe(99, 0, &info));
  EXPECT_CODE(GOC10D_UNAVAILABLE, goc10d_device_describe(GOC10D_VIRTUAL, 99, &info));
  EXPECT_OK(goc10d_device_free(GOC10D_VIRTUAL, 0, nullptr));
}

}  // namespace
}  // namespace goc10d::testing
