#include "nccl/communicator.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/os.h"
#include "core/shared_library.h"
#include "core/text.h"
#include "device/drivers/cuda.h"

namespace goc10d::nccl {
namespace {

// The variable beats a communicator's config, and nothing could end the wait of a blocking one.
// An empty value counts as none, and also keeps NCCL from taking one out of nccl.conf.
void keep_communicators_nonblocking() {
  constexpr const char* kName = "NCCL_COMM_BLOCKING";
  if (variable(kName) != "0") setenv(kName, "", 1);  // NOLINT(concurrency-mt-unsafe)
}

Library load() {
  SharedLibrary file({kLibrary});
  keep_communicators_nonblocking();
  Library loaded;
  file.load(loaded.get_version, "ncclGetVersion");
  int version = 0;
  if (loaded.get_version(&version) != kSuccess || version < kOldestVersion) {
    throw Error(Code::kUnavailable, text(kLibrary, " is ", describe_version(version), ", and ",
                                         describe_version(kOldestVersion), " or later is needed"));
  }
  loaded.each([&](auto& function, const char* symbol) { file.load(function, symbol); });
  return loaded;
}

template <class Body>
void ignoring_errors(Body body) noexcept {
  try {
    body();
  } catch (...) {
    return;
  }
}

}  // namespace

const Library& library() {
  static const Library loaded = load();
  return loaded;
}

std::string describe_version(int code) {
  int major = code < 10000 ? 1000 : 10000;  // the code gained a digit with 2.9
  return text("NCCL ", code / major, ".", code % major / 100, ".", code % 100);
}

void check(Result result, const char* call) {
  if (result == kSuccess || result == kInProgress) return;
  std::string detail = library().get_last_error(nullptr);
  throw Error(
      result == kRemoteError ? Code::kPeerLost : Code::kInternal,
      text(call, ": ", library().get_error_string(result), detail.empty() ? "" : ": ", detail));
}

GpuId identify(Device device) {
  const cuda::Driver& driver = device::cuda_driver();
  cuda::DeviceHandle handle = 0;
  cuda::Uuid uuid{};
  if (driver.device_get(&handle, device.index) != cuda::kSuccess ||
      driver.device_get_uuid(&uuid, handle) != cuda::kSuccess) {
    throw Error(Code::kInternal, text("the driver does not identify ", describe(device)));
  }
  GpuId id;
  std::memcpy(id.data(), &uuid, sizeof uuid);
  return id;
}

UniqueId new_unique_id() {
  UniqueId id{};
  check(library().get_unique_id(&id), "ncclGetUniqueId");
  return id;
}

Communicator::Communicator(CommContext& context, Device device, const UniqueId& id,
                           const std::vector<int>& members, int self, const WaitContext& ctx)
    : context_(context),
      peers_(members),
      device_(device),
      stream_(device::open(device).new_stream()) {
  int size = static_cast<int>(members.size());
  int rank = static_cast<int>(std::find(members.begin(), members.end(), self) - members.begin());
  peers_.erase(peers_.begin() + rank);
  device::CudaScope scope(device_);
  try {
    Config config;
    config.blocking = 0;
    check(library().comm_init_rank_config(&comm_, size, id, rank, &config),
          "ncclCommInitRankConfig");
    wait([&] { return settled(); }, "waiting for NCCL to connect the ranks", ctx);
  } catch (...) {
    fail();
  }
}

Communicator::~Communicator() {
  ignoring_errors([&] { end(library().comm_destroy, context_.teardown); });
}

void Communicator::run(const std::function<void()>& enqueue, const AllReduceMax& all_reduce_max,
                       const WaitContext& ctx) {
  device::CudaScope scope(device_);
  LaunchTurn turn(device_);  // after a failure it lasts until the kernel has been aborted
  try {
    while (!turn.agree(all_reduce_max)) {
      wait([&] { return turn.unblocked(); },
           "waiting for this process to free GPU memory or load kernels", ctx);
    }
    wait([&] { return turn.has_come(); }, "waiting for an earlier NCCL kernel on this GPU", ctx,
         [&](Clock::duration /*backoff*/) { turn.pause(); });
    launch(enqueue);
    // Until NCCL has settled, its kernel may not be on the stream yet.
    wait([&] { return settled(); }, "waiting for NCCL to launch its kernel", ctx);
    turn.launched();
    if (has_implicit_order()) turn.release();
    std::unique_ptr<device::Event> end = stream_->record();
    wait([&] { return settled() && end->done(); }, "waiting for NCCL's kernel to finish", ctx);
  } catch (...) {
    fail();
  }
}

void Communicator::launch(const std::function<void()>& enqueue) {
  check(library().group_start(), "ncclGroupStart");
  try {
    enqueue();
  } catch (...) {
    library().group_end();  // a group left open would swallow this thread's later calls
    throw;
  }
  check(library().group_end(), "ncclGroupEnd");
}

// Whether NCCL's own threads are done with the last call. Throws what they have met.
bool Communicator::settled() const {
  Result state = kSuccess;
  check(library().comm_get_async_error(comm_, &state), "ncclCommGetAsyncError");
  check(state, "NCCL failed in the background");
  return state == kSuccess;
}

// No event tells of a launch that has finished and of an error alike, so by default it polls.
void Communicator::wait(const std::function<bool()>& done, const char* what, const WaitContext& ctx,
                        const std::function<void(Clock::duration)>& pause) {
  Clock::time_point all_present = Clock::now();
  auto on_tick = [&](Code why) {
    // A peer may finish its part of a call, and leave, a little before this rank's part is done.
    if (std::optional<Error> loss = find_lost_peer(); !loss) {
      all_present = Clock::now();
    } else if (loss->code() != Code::kPeerLost ||
               Clock::now() - all_present >= timeouts::kFinishCall) {
      throw Error(*loss);
    }
    if (why != Code::kOk) throw Error(why, what);
  };
  wait_until(ctx.uncounted(), done, on_tick, pause);
}

// Aborts, and throws the error being handled.
void Communicator::fail() {
  Error error = explain(current_error());
  // This comes first, so that the peers have the cause when their connections break.
  context_.host.abort(error);
  abort();
  throw Error(error);
}

std::optional<Error> Communicator::find_lost_peer() const try {
  for (int peer : peers_) context_.host.check_present(peer);
  return std::nullopt;
} catch (const Error& error) {
  return error;
}

// NCCL knows only that a connection broke, and calls that an internal error if it led to a peer's
// proxy. The host may soon know whose it was, and why.
Error Communicator::explain(const Error& error) const {
  bool vague = error.code() == Code::kPeerLost || error.code() == Code::kInternal;
  if (!vague || error.peer() != kNoRank) return error;
  std::optional<Error> loss;
  poll_for(timeouts::kRootCause, [&] { return (loss = find_lost_peer()).has_value(); });
  if (!loss || error.code() == Code::kPeerLost) return loss.value_or(error);
  return {loss->code(), text(loss->what(), "; this rank then met ", error.what()), loss->peer(),
          loss->origin()};
}

void Communicator::abort() noexcept {
  ignoring_errors([&] {
    AsyncTeardown awaited;
    end(library().comm_abort, awaited);
  });
  // Kernels take a moment to notice, and use the tensors until then.
  ignoring_errors([&] { stream_->synchronize(); });
}

void Communicator::end(Result (*how)(Comm), AsyncTeardown& teardown) {
  if (comm_ == nullptr) return;
  teardown.start([how, comm = comm_, device = device_, outlives_comm = stream_] {
    device::CudaScope scope(device);
    how(comm);
  });
  comm_ = nullptr;
}

}  // namespace goc10d::nccl
