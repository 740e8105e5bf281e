// One NCCL communicator with its stream, and the waiting that NCCL leaves to its callers.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/process_group.h"
#include "device/device.h"
#include "nccl/async_teardown.h"
#include "nccl/launch_order.h"
#include "third_party/nccl_abi.h"

namespace goc10d::nccl {

// The size of the launches that a long call is cut into. It bounds the scratch memory for views,
// and is large enough to hide the wait between two launches.
constexpr size_t kLaunchBytes = size_t{1} << 30;

// The loaded library. Throws kUnavailable, with the reason, if it is missing or too old.
const Library& library();
std::string describe_version(int code);

// Throws unless the result is a success, or a call that is still in progress.
void check(Result result, const char* call);

// Names a GPU in every process, whatever CUDA_VISIBLE_DEVICES says.
using GpuId = std::array<char, sizeof(cuda::Uuid)>;
GpuId identify(Device device);

// Starts a service that listens until all ranks have used the id, so make one only to use it.
UniqueId new_unique_id();

// What the communicators of one group share. It outlives them.
struct CommContext {
  ProcessGroup& host;  // knows of the peers
  AsyncTeardown teardown;
};

// It is non-blocking, the only kind that may be aborted at any time. When a method throws, the
// communicator is aborted and its stream is idle. One thread at a time may use it.
class Communicator {
 public:
  // `members` are ranks of the group, `self` among them. NCCL numbers them by their positions.
  Communicator(CommContext& context, Device device, const UniqueId& id,
               const std::vector<int>& members, int self, const WaitContext& ctx);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  Comm handle() const { return comm_; }
  StreamHandle stream() const { return static_cast<StreamHandle>(stream_->native()); }

  // Launches the NCCL calls that `enqueue` makes as one group, in its turn on the GPU, and waits
  // until they are done.
  void run(const std::function<void()>& enqueue, const AllReduceMax& all_reduce_max,
           const WaitContext& ctx);

 private:
  void launch(const std::function<void()>& enqueue);
  bool settled() const;
  void wait(const std::function<bool()>& done, const char* what, const WaitContext& ctx,
            const std::function<void(Clock::duration)>& pause = nap);
  [[noreturn]] void fail();
  std::optional<Error> find_lost_peer() const;
  Error explain(const Error& error) const;
  void abort() noexcept;
  void end(Result (*how)(Comm), AsyncTeardown& teardown);

  CommContext& context_;
  std::vector<int> peers_;
  Device device_;
  std::shared_ptr<device::Stream> stream_;
  Comm comm_ = nullptr;
};

}  // namespace goc10d::nccl
