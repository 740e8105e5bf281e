// Virtual devices, and what the layers above them ask of a device.
#include "device/device.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "core/copy_engine.h"
#include "core/group.h"

namespace goc10d {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Ints = std::vector<int32_t>;

constexpr std::chrono::minutes kTimeout{2};

Device virtual_device(int index) { return {Device::kVirtual, index}; }

Tensor view(Ints& values) {
  return {reinterpret_cast<std::byte*>(values.data()), values.size(), DType::kInt32, {}};
}

Ints read(const Tensor& tensor) {
  Ints values(tensor.count);
  copy(view(values), tensor);
  return values;
}

// Tensors that last as long as it does.
class Arena {
 public:
  Tensor place(Device device, Ints values) {
    Tensor tensor = view(values);
    tensor.device = device;
    tensor.data = buffers_.emplace_back().reserve(tensor.bytes(), device);
    copy(tensor, view(values));
    return tensor;
  }

 private:
  std::vector<Buffer> buffers_;
};

// Sums a and b into a, on a's device.
void add(device::Stream& stream, const Tensor& a, const std::byte* b) {
  std::vector<const std::byte*> srcs{a.data, b};
  stream.reduce({a.dtype, ReduceOp::kSum, a.count, srcs.data(), 2, &a.data, 1, nullptr});
}

TEST(VirtualDevice, CatchesAReductionThatSkipsTheCopyBetweenDevices) {
  Arena arena;
  Tensor ours = arena.place(virtual_device(0), {1, 2});
  Tensor theirs = arena.place(virtual_device(1), {10, 20});
  Tensor on_host = arena.place({}, {10, 20});
  auto stream = device::open(ours.device).new_stream();
  EXPECT_THAT([&] { add(*stream, ours, theirs.data); },
              ThrowsMessage<Error>(HasSubstr("must be on virtual:0 is on virtual:1")));
  EXPECT_THROW(add(*stream, ours, on_host.data), Error);

  Tensor moved = arena.place(ours.device, {0, 0});
  stream->copy({moved.data, moved.device}, {theirs.data, theirs.device}, theirs.bytes(), 1);
  add(*stream, ours, moved.data);
  stream->synchronize();
  EXPECT_THAT(read(ours), ElementsAre(11, 22));
}

TEST(VirtualDevice, RunsNothingUntilSomeoneWaits) {
  Arena arena;
  Tensor src = arena.place(virtual_device(2), {7});
  Ints dst{0};
  auto stream = device::open(src.device).new_stream();
  stream->copy({view(dst).data, {}}, {src.data, src.device}, src.bytes(), 1);
  stream->zero(src.data, src.bytes());
  std::unique_ptr<device::Event> event = stream->record();
  EXPECT_THAT(dst, ElementsAre(0));
  EXPECT_THAT(read(src), ElementsAre(7));

  EXPECT_TRUE(event->done());
  EXPECT_THAT(dst, ElementsAre(7));
  EXPECT_THAT(read(src), ElementsAre(0));
}

TEST(VirtualDevice, RefusesMemoryThatItDoesNotHold) {
  device::Driver& driver = device::open(virtual_device(0));
  std::byte* data = driver.allocate(8);
  auto stream = driver.new_stream();
  EXPECT_NO_THROW(driver.check(data + 4, 4));
  EXPECT_THROW(stream->zero(data + 4, 5), Error);
  EXPECT_THROW(stream->copy({data, {}}, {data + 4, virtual_device(0)}, 4, 1), Error);
  driver.free(data);
  EXPECT_THROW(driver.check(data, 1), Error);
}

// A group of one that records its steps.
class Recorder final : public ProcessGroup {
 public:
  static constexpr size_t kStepBytes = 16;

  Recorder(bool reaches, std::vector<Span>& spans) : reaches_(reaches), spans_(spans) {}

  const char* name() const override { return "recorder"; }
  size_t step_bytes() const override { return kStepBytes; }
  bool reaches(Device /*device*/) const override { return reaches_; }
  void run(const Step& step, const WaitContext& /*ctx*/) override {
    Span span = spans_.emplace_back(step.dst[0]);
    EXPECT_EQ(step.device, span.device);
    check(Tensor{span.data, span.bytes, DType::kUint8, span.device});
  }
  void post(const Transfer& /*transfer*/) override {}
  Completion await(const WaitContext& /*ctx*/) override { return {}; }
  void abort(const Error& /*cause*/) override {}

 private:
  bool reaches_;
  std::vector<Span>& spans_;
};

// Returns where the backend found each step, as in "12 on cpu".
std::vector<std::string> steps_of(bool reaches, Form form, const std::vector<Tensor>& tensors) {
  std::vector<Span> spans;
  Group group(std::make_unique<Recorder>(reaches, spans), 0, 1, kTimeout);
  group.describe(Kind::kBroadcast, form) = {{tensors.data(), tensors.size()}, {}, 1 << 20};
  group.run();
  std::vector<std::string> steps(spans.size());
  for (size_t i = 0; i < spans.size(); i++) {
    steps[i] = std::to_string(spans[i].bytes) + " on " + describe(spans[i].device);
  }
  return steps;
}

TEST(Staging, GivesABackendBoundedHostMemoryUnlessItReachesTheDevice) {
  Arena arena;
  std::vector<Tensor> one{arena.place(virtual_device(1), {1, 2, 3, 4, 5})};
  EXPECT_THAT(steps_of(false, Form::kFlat, one), ElementsAre("16 on cpu", "4 on cpu"));
  EXPECT_THAT(steps_of(true, Form::kFlat, one), ElementsAre("16 on virtual:1", "4 on virtual:1"));
}

TEST(Staging, KeepsEachCoalescedBufferOnItsDevice) {
  Arena arena;
  std::vector<Tensor> tensors{arena.place(virtual_device(0), {1}),
                              arena.place(virtual_device(1), {2}), arena.place({}, {3}),
                              arena.place(virtual_device(0), {4}),
                              arena.place(virtual_device(1), {5, 6})};
  EXPECT_THAT(steps_of(true, Form::kCoalesced, tensors),
              ElementsAre("8 on virtual:0", "12 on virtual:1", "4 on cpu"));
  EXPECT_THAT(steps_of(false, Form::kCoalesced, tensors),
              ElementsAre("8 on cpu", "12 on cpu", "4 on cpu"));
}

}  // namespace
}  // namespace goc10d
