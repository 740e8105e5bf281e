//go:build gloo

// A rank of a PyTorch Gloo group.
//
// It makes the very calls that PyTorch's ProcessGroupGloo makes, with the same options and tags: a
// counter for collectives, and the user's tag as the slot of a send. A Python peer expects nothing
// else, so calls are not compared, and failures are known only as Gloo reports them.
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>

#include <atomic>
#include <cstring>
#include <list>
#include <utility>

#include "core/os.h"
#include "core/text.h"
#include "gloo/backend.h"
#include "gloo/connection.h"
#include "kernels/reduce.h"

namespace goc10d::gloo {
namespace {

Error from_gloo(const std::exception& error) {
  bool late = std::strstr(error.what(), "Timed out") != nullptr;  // the type is the same for both
  return {late ? Code::kDeadline : Code::kPeerLost, text("in Gloo: ", error.what())};
}

// Gloo cuts a reduction into segments by the size of its elements, and needs no more of their type.
template <size_t kSize>
void set_output(::gloo::AllreduceOptions& options, Span span) {
  using Element = std::array<std::byte, kSize>;
  options.setOutput(reinterpret_cast<Element*>(span.data), span.bytes / kSize);
}

class PyTorchGroup final : public ProcessGroup {
 public:
  explicit PyTorchGroup(const Membership& membership)
      : rank_(membership.rank),
        size_(membership.size),
        context_(connect(membership, open_device(membership.address), "")) {
    context_->setTimeout(std::chrono::ceil<std::chrono::milliseconds>(membership.watch.timeout()));
  }
  ~PyTorchGroup() override { end_transfers(); }

  const char* name() const override { return "gloo"; }
  size_t step_bytes() const override { return SIZE_MAX; }  // a call is one of PyTorch's

  void run(const Step& step, const Watch& watch) override {
    std::atomic<Code> why{Code::kOk};
    try {
      Ticker::Subscription ticks(ticker_, [&] {
        if (why == Code::kOk && (why = watch.interrupted()) != Code::kOk) cut_links();
      });
      perform(step, tag_++);
    } catch (const ::gloo::Exception& error) {
      throw why == Code::kOk ? from_gloo(error) : Error(why, "waiting for the PyTorch group");
    }
  }

  void post(const Transfer& transfer) override {
    require(transfer.peer != rank_, "a rank of a PyTorch group cannot send to itself");
    std::lock_guard lock(mutex_);
    if (ended_) return;  // await reports why
    Pending& pending = pending_.emplace_back(transfer);
    try {
      pending.begin(*context_);
      SignalsBlocked blocked;
      pending.waiter = std::thread([this, &pending] { wait_for(pending); });
    } catch (...) {
      pending_.pop_back();
      throw from_gloo(current_error());
    }
  }

  Completion await(const Watch& watch) override {
    try {
      std::unique_lock lock(mutex_);
      while (true) {
        for (auto each = pending_.begin(); each != pending_.end(); ++each) {
          if (!each->done) continue;
          Completion completion = each->finish();
          pending_.erase(each);
          return completion;
        }
        watch.throw_if_aborted();
        if (Code why = watch.interrupted(); why != Code::kOk) throw Error(why, "in a transfer");
        changed_.wait_for(lock, Watch::kTick);
      }
    } catch (...) {
      end_transfers();
      throw;
    }
  }

  void abort(const Error& cause) override {
    if (cause.code() != Code::kClosed || running_) cut_links();
    changed_.notify_all();
  }

 private:
  // Gloo can wait on only one buffer at a time, so each transfer has a thread.
  struct Pending {
    explicit Pending(const Transfer& posted) : transfer(posted) {}

    // Gloo gets a view, or a tensor on a device, as one piece of host memory.
    bool staged() const { return !transfer.tensor.contiguous() || !transfer.tensor.device.host(); }
    Tensor flat() {
      const Tensor& tensor = transfer.tensor;
      return staged() ? Tensor{packed.data(), tensor.count, tensor.dtype, {}} : tensor;
    }

    void begin(::gloo::Context& context) {
      if (staged()) packed.resize(transfer.tensor.bytes());
      if (staged() && transfer.sending) copy(flat(), transfer.tensor);
      buffer = context.createUnboundBuffer(flat().data, transfer.tensor.bytes());
      if (transfer.sending) return buffer->send(transfer.peer, transfer.tag);
      if (transfer.peer != kAnySource) return buffer->recv(transfer.peer, transfer.tag);
      std::vector<int> others;
      for (int peer = 0; peer < context.size; peer++) {
        if (peer != context.rank) others.push_back(peer);
      }
      buffer->recv(others, transfer.tag);
    }

    Completion finish() {
      waiter.join();
      if (failure) throw Error(*failure);
      if (staged() && !transfer.sending) copy(transfer.tensor, flat());
      return {transfer.id, transfer.peer};
    }

    Transfer transfer;
    std::vector<std::byte> packed;
    Buffer buffer;
    std::thread waiter;
    std::optional<Error> failure;
    bool done = false;
  };

  void wait_for(Pending& pending) {
    try {
      pending.transfer.sending ? pending.buffer->waitSend()
                               : pending.buffer->waitRecv(&pending.transfer.peer, kNever);
    } catch (const std::exception& error) {
      pending.failure = from_gloo(error);
    }
    std::lock_guard lock(mutex_);
    pending.done = true;
    changed_.notify_all();
  }

  void end_transfers() {
    std::unique_lock lock(mutex_);
    ended_ = true;
    std::list<Pending> ending = std::move(pending_);
    pending_.clear();
    lock.unlock();
    for (Pending& pending : ending) {
      pending.buffer->abortWaitSend();
      pending.buffer->abortWaitRecv();
      if (pending.waiter.joinable()) pending.waiter.join();
    }
  }

  // Closing the links wakes no waiter, but a wait that times out fails them all.
  void cut_links() {
    char byte = 0;
    try {
      context_->createUnboundBuffer(&byte, 1)->waitRecv(std::chrono::milliseconds(1));
    } catch (const ::gloo::IoException&) {  // NOLINT(bugprone-empty-catch): the aim of the wait
    }
  }

  void perform(const Step& step, uint32_t tag) {
    running_ = true;
    auto bytes = [](Span span) { return reinterpret_cast<uint8_t*>(span.data); };
    if (step.kind == Kind::kBarrier) {
      ::gloo::BarrierOptions options(context_);
      options.setTag(tag);
      ::gloo::barrier(options);
    } else if (step.kind == Kind::kBroadcast) {
      ::gloo::BroadcastOptions options(context_);
      options.setTag(tag);
      options.setRoot(step.root);
      options.setOutput(bytes(step.dst[0]), step.longest);
      ::gloo::broadcast(options);
    } else if (step.kind == Kind::kAllReduce) {
      all_reduce(step, tag);
    } else if (step.kind == Kind::kAllGather) {
      ::gloo::AllgatherOptions options(context_);
      options.setTag(tag);
      if (step.src[0].data != step.dst[rank_].data)
        options.setInput(bytes(step.src[0]), step.longest);
      options.setOutput(bytes(step.dst[0]), step.longest * size_);
      ::gloo::allgather(options);
    } else {
      require(step.kind == Kind::kAllToAll, "a PyTorch group does not offer this collective");
      ::gloo::AlltoallOptions options(context_);
      options.setTag(tag);
      options.setInput(bytes(step.src[0]), step.longest * size_);
      options.setOutput(bytes(step.dst[0]), step.longest * size_);
      ::gloo::alltoall(options);
    }
    running_ = false;
  }

  void all_reduce(const Step& step, uint32_t tag) {
    // PyTorch passes complex numbers as pairs of reals, and divides a sum to get a mean.
    DType dtype = step.dtype == DType::kComplex64    ? DType::kFloat32
                  : step.dtype == DType::kComplex128 ? DType::kFloat64
                                                     : step.dtype;
    bool mean = step.op == ReduceOp::kAvg;
    require(step.op != ReduceOp::kPreMulSum && (!mean || size_of(dtype) >= 4),
            "a PyTorch group does not offer this op");
    ReduceOp op = mean ? ReduceOp::kSum : step.op;
    ::gloo::AllreduceOptions options(context_);
    options.setTag(tag);
    size_t size = size_of(dtype);
    (size == 1   ? set_output<1>
     : size == 2 ? set_output<2>
     : size == 4 ? set_output<4>
                 : set_output<8>)(options, step.dst[0]);
    options.setReduceFunction([&](void* out, const void* a, const void* b, size_t count) {
      std::array srcs{static_cast<const std::byte*>(a), static_cast<const std::byte*>(b)};
      auto* dst = static_cast<std::byte*>(out);
      reduce({dtype, op, count, srcs.data(), srcs.size(), &dst, 1, nullptr});
    });
    ::gloo::allreduce(options);
    if (mean) remote::divide(step.dst[0], dtype, size_);
    if (dtype != DType::kBool) return;
    // PyTorch's sum leaves counts in its share of the bytes.
    Span result = step.dst[0];
    for (size_t i = 0; i < result.bytes; i++)
      result.data[i] = std::min(result.data[i], std::byte{1});
  }

  int rank_;
  int size_;
  Context context_;
  Ticker ticker_;
  uint32_t tag_ = 0;
  std::atomic<bool> running_{false};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Pending> pending_;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<ProcessGroup> join_pytorch(const Membership& membership, int major_version) {
  if ((major_version >= 2) != kCurrentGloo) {
    throw Error(Code::kUnavailable, text("this program has ", version(), ", which PyTorch ",
                                         major_version, " cannot talk to"));
  }
  return std::make_unique<PyTorchGroup>(membership);
}

}  // namespace goc10d::gloo
