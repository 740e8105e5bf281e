//go:build gloo && linux && !goc10d_posix

#include "gloo/pytorch.h"

#include <gloo/common/error.h>

#include <atomic>
#include <cstring>

#include "core/text.h"
#include "gloo/backend.h"
#include "gloo/sigpipe.h"

namespace goc10d::gloo {
namespace pytorch {

Error from_gloo(const std::exception& error) {
  bool late = std::strstr(error.what(), "Timed out") != nullptr;  // the type is the same for both
  return {late ? Code::kDeadline : Code::kPeerLost, text("in Gloo: ", error.what())};
}

}  // namespace pytorch

namespace {

class PyTorchGroup final : public ProcessGroup {
 public:
  explicit PyTorchGroup(const Membership& membership)
      : context_(connect(membership, open_device(membership.address), "")), transfers_(*context_) {
    context_->setTimeout(std::chrono::ceil<std::chrono::milliseconds>(
        std::min<Clock::duration>(membership.ctx.timeout(), kNever)));
  }

  const char* name() const override { return "gloo"; }
  size_t step_bytes() const override { return SIZE_MAX; }  // a call is one of PyTorch's

  void validate(const Step& step) const override { pytorch::validate(step); }
  void validate(const Transfer& transfer) const override {
    require(transfer.peer != context_->rank, "a rank of a PyTorch group cannot be its own peer");
    require(transfer.tag <= INT32_MAX, "PyTorch's tags end at 2147483647");
  }

  void run(const Step& step, const WaitContext& ctx) override {
    std::atomic<Code> why{Code::kOk};
    try {
      Ticker::Subscription ticks(ticker_, [&] {
        if (why != Code::kOk) return;
        why = aborted_ ? Code::kAborted : ctx.interrupted();
        if (why != Code::kOk) cut_links();
      });
      SigpipeDropped dropped;
      pytorch::perform(context_, step, tag_++);
    } catch (const ::gloo::Exception& error) {
      if (why == Code::kOk) throw pytorch::from_gloo(error);
      throw Error(why, "waiting for the PyTorch group");
    }
  }

  void post(const Transfer& transfer) override { transfers_.post(transfer); }
  Completion await(const WaitContext& ctx) override { return transfers_.await(ctx); }
  void drop_transfers() noexcept override { transfers_.drop(); }

  // A dropped link is all that a Python peer can be told.
  void abort(const Error& cause) override {
    aborted_ = true;
    if (cause.code() != Code::kClosed) cut_links();
    transfers_.wake();
  }

 private:
  // Closing the links wakes no waiter, but a wait that times out fails them all.
  void cut_links() {
    char byte = 0;
    try {
      context_->createUnboundBuffer(&byte, 1)->waitRecv(std::chrono::milliseconds(1));
    } catch (const ::gloo::IoException&) {  // NOLINT(bugprone-empty-catch): the aim of the wait
    }
  }

  Context context_;
  pytorch::Transfers transfers_;
  Ticker ticker_;
  uint32_t tag_ = 0;
  std::atomic<bool> aborted_{false};
};

}  // namespace

std::string version_for_pytorch(int major_version) {
  if ((major_version >= 2) == kTalksToPyTorch2) return version();
  throw Error(Code::kUnavailable,
              text("this program has ", version(), ", which PyTorch ", major_version,
                   " cannot talk to: build it against ",
                   kTalksToPyTorch2 ? "Debian 12's libgloo-dev" : "Gloo from its own repository"));
}

std::unique_ptr<ProcessGroup> join_pytorch(const Membership& membership, int major_version) {
  version_for_pytorch(major_version);
  return std::make_unique<PyTorchGroup>(membership);
}

}  // namespace goc10d::gloo
