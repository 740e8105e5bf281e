// The C interface guards its own pointers and sizes.
#include <array>

#include "ranks.h"

namespace goc10d::testing {
namespace {

TEST(CapiTest, NullIsRefusedOrHarmless) {
  goc10d_group* group = nullptr;
  EXPECT_CODE(GOC10D_INVALID, goc10d_group_create(nullptr, &group));
  EXPECT_CODE(GOC10D_INVALID, goc10d_run(nullptr, nullptr));
  EXPECT_CODE(GOC10D_INVALID, goc10d_try_transfer(nullptr, nullptr, nullptr));
  EXPECT_CODE(GOC10D_INVALID, goc10d_post(nullptr, nullptr));
  EXPECT_CODE(GOC10D_INVALID, goc10d_await(nullptr, {}, nullptr));
  EXPECT_CODE(GOC10D_INVALID, goc10d_copy(nullptr, nullptr));
  EXPECT_CODE(GOC10D_INVALID, goc10d_zero(nullptr));
  EXPECT_CODE(GOC10D_INVALID, goc10d_checksums(nullptr, nullptr, 0));
  EXPECT_CODE(GOC10D_INVALID, goc10d_tensor_sum_of_squares(nullptr, nullptr));
  EXPECT_CODE(GOC10D_INVALID, goc10d_group_close(nullptr));
  goc10d_group_abort(nullptr, GOC10D_ABORTED, -1, nullptr);
  goc10d_group_destroy(nullptr);
  goc10d_memory_free(nullptr);
  goc10d_error_free(nullptr);
}

TEST(CapiTest, ABadConfigIsRefused) {
  goc10d_config good{};
  good.struct_size = sizeof good;
  good.backend = "threaded";
  good.size = 1;
  good.timeout_ns = 1'000'000'000;
  EXPECT_OK(goc10d_memory_store_create(good.timeout_ns, &good.store));
  for (auto spoil : std::initializer_list<void (*)(goc10d_config&)>{
           [](goc10d_config& c) { c.struct_size = 8; },
           [](goc10d_config& c) { c.backend = nullptr; },
           [](goc10d_config& c) { c.backend = "carrier pigeon"; },
           [](goc10d_config& c) { c.rank = 1; },
           [](goc10d_config& c) { c.size = 5000; },
           [](goc10d_config& c) { c.timeout_ns = 0; },
           [](goc10d_config& c) { c.store = {}; },
       }) {
    goc10d_config config = good;
    spoil(config);
    goc10d_group* group = nullptr;
    EXPECT_CODE(GOC10D_INVALID, goc10d_group_create(&config, &group));
    EXPECT_EQ(group, nullptr);
  }
  goc10d_memory_store_destroy(&good.store);
}

TEST(CapiTest, TheFieldsThatAShorterStructLacksAreZero) {
  run_ranks("threaded", 2, [](Rank& self) {
    std::vector<float> x{1};
    auto sized = [&](size_t size) {
      return self.run(GOC10D_ALL_REDUCE, {view(x)}, {}, [&](goc10d_call& call) {
        call.struct_size = size;
        call.op = GOC10D_MAX;
      });
    };
    EXPECT_OK(sized(offsetof(goc10d_call, op)));
    EXPECT_THAT(x, ::testing::ElementsAre(2));
    EXPECT_CODE(GOC10D_INVALID, sized(0));
    EXPECT_CODE(GOC10D_INVALID, sized(offsetof(goc10d_call, dst) + 1));
    EXPECT_CODE(GOC10D_INVALID, sized(sizeof(goc10d_call) + 8));
  });
}

TEST(CapiTest, BadCallsLeaveTheGroupUsable) {
  run_ranks("threaded", 2, [](Rank& self) {
    std::vector<float> x(4);
    std::vector<float> y(4);
    auto spoilt = [&](void (*spoil)(goc10d_tensor&)) {
      goc10d_tensor tensor = view(x);
      spoil(tensor);
      return self.run(GOC10D_ALL_REDUCE, {tensor});
    };
    auto adjusted = [&](void (*adjust)(goc10d_call&)) {
      return self.run(GOC10D_REDUCE, {view(x)}, {}, adjust);
    };
    EXPECT_CODE(GOC10D_INVALID, spoilt([](goc10d_tensor& t) { t.data = nullptr; }));
    EXPECT_CODE(GOC10D_INVALID, spoilt([](goc10d_tensor& t) { t.count = -1; }));
    EXPECT_CODE(GOC10D_INVALID, spoilt([](goc10d_tensor& t) { t.dtype = 0; }));
    EXPECT_CODE(GOC10D_INVALID, spoilt([](goc10d_tensor& t) { t.dtype = 99; }));
    EXPECT_CODE(GOC10D_INVALID, spoilt([](goc10d_tensor& t) { t.dims = 1; }));
    EXPECT_CODE(GOC10D_INVALID, adjusted([](goc10d_call& c) { c.kind = 99; }));
    EXPECT_CODE(GOC10D_INVALID, adjusted([](goc10d_call& c) { c.root = 2; }));
    EXPECT_CODE(GOC10D_INVALID, adjusted([](goc10d_call& c) { c.op = GOC10D_BIT_OR; }));
    EXPECT_CODE(GOC10D_INVALID, adjusted([](goc10d_call& c) { c.dst = nullptr; }));
    EXPECT_CODE(GOC10D_INVALID, self.run(GOC10D_ALL_GATHER, {view(y)}, {view(x)}));
    EXPECT_CODE(GOC10D_INVALID, self.post(0, true, view(x), GOC10D_ANY_SOURCE, 0));
    EXPECT_CODE(GOC10D_INVALID, self.post(0, true, view(x), 0, -1));
    EXPECT_OK(self.run(GOC10D_BARRIER));
  });
}

TEST(CapiTest, CopyTransposes) {
  std::vector<int32_t> from{1, 2, 3, 4, 5, 6};
  std::vector<int32_t> to(6);
  std::array<int64_t, 2> shape{3, 2};
  std::array<int64_t, 2> strides{1, 3};
  goc10d_tensor src = view(from);
  src.dims = 2;
  src.shape = shape.data();
  src.strides = strides.data();
  goc10d_tensor dst = view(to);
  EXPECT_OK(goc10d_copy(&dst, &src));
  EXPECT_THAT(to, ::testing::ElementsAre(1, 4, 2, 5, 3, 6));
}

}  // namespace
}  // namespace goc10d::testing
