// The parts of a rank of a PyTorch Gloo group.
//
// It makes the very calls that PyTorch's ProcessGroupGloo makes, with the same options and tags: a
// counter for collectives, and the user's tag as the slot of a send. A Python peer expects nothing
// else, so calls are not compared, and failures are known only as Gloo reports them.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "gloo/connection.h"

namespace goc10d::gloo::pytorch {

Error from_gloo(const std::exception& error);

// Throws kInvalid unless PyTorch has a twin of the call.
void validate(const Step& step);

// Performs the one step of an admitted call. It throws Gloo's own exceptions.
void perform(const Context& context, const Step& step, uint32_t tag);

// Sends and receives. Gloo can wait on only one buffer at a time, so each has a thread.
class Transfers {
 public:
  explicit Transfers(::gloo::Context& context) : context_(context) {}
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers() { drop(); }

  void post(const Transfer& transfer);
  Completion await(const WaitContext& ctx);
  // Returns once Gloo has let go of every tensor. Later transfers are ignored.
  void drop();
  void wake() { changed_.notify_all(); }

 private:
  struct Pending {
    explicit Pending(const Transfer& posted) : transfer(posted) {}

    // Gloo gets a view, or a tensor on a device, as one piece of host memory.
    bool staged() const { return !transfer.tensor.contiguous() || !transfer.tensor.device.host(); }
    Tensor flat();
    void begin(::gloo::Context& context);
    Completion finish();

    Transfer transfer;
    std::vector<std::byte> packed;
    Buffer buffer;
    std::thread waiter;
    std::optional<Error> failure;
    bool done = false;
  };

  void wait_for(Pending& pending);

  ::gloo::Context& context_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Pending> pending_;
  bool dropped_ = false;
};

}  // namespace goc10d::gloo::pytorch
