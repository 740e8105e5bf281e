// MPI as a Transport.
//
// Long broadcasts, and long sums of the types that every library adds correctly, are MPI's own
// collectives. The rest is exchanged with sends and receives and reduced by our kernels: MPI has no
// 16-bit floats, leaves NaN in a minimum to chance, and Open MPI's vector code saturates narrow
// integers.
#include "mpi/backend.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "core/text.h"
#include "mpi/runtime.h"

namespace goc10d::mpi {
namespace {

using remote::Message;

// Keeps every count far below the 2^31 of MPI's interface.
constexpr size_t kStepBytes = 16 << 20;
constexpr size_t kShortBytes = 16 << 10;
constexpr size_t kAlignRanksBytes = 64 << 10;

constexpr remote::Transport::Traits traits() {
  remote::Transport::Traits traits{"mpi"};
  traits.step_bytes = kStepBytes;
  traits.payload_bytes = Channel::kPayloadBytes;
  traits.short_bytes = kShortBytes;
  traits.blocking = true;
  traits.uses_mpi = true;
  return traits;
}

constexpr int kDataTag = 1;

// It cannot be abandoned, so it is waited for even after an error, for the sake of its memory.
class BulkTransfer final : public remote::Request {
 public:
  ~BulkTransfer() override {
    Status status;
    if (handle != 0) library().wait(&handle, &status);
  }

  State state() const override { return handle != 0 ? kPending : kDone; }
  void block() override {
    Status status;
    Handle waited = std::exchange(handle, 0);
    library().check(library().wait(&waited, &status), "MPI_Wait");
  }

  Handle handle = 0;
};

class Communicator final : public remote::Transport {
 public:
  Communicator(Runtime::Reference runtime, std::unique_ptr<Channel> channel, int size)
      : Transport(mpi::traits()),
        runtime_(std::move(runtime)),
        channel_(std::move(channel)),
        comm_(channel_->comm()),
        size_(size) {}

  void start(remote::Inbox& inbox) override { inbox_ = &inbox; }
  void stop() override {
    try {
      Runtime::instance().close(std::move(channel_));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): finalize meets it again
    }
  }

  void send(int peer, Message message) override {
    std::lock_guard lock(channel_mutex_);
    channel_->send(peer, std::move(message));
  }
  bool flushed(int peer, remote::Header::Type type) override {
    std::lock_guard lock(channel_mutex_);
    return channel_->flushed(peer, type);
  }

  bool progress() override {
    auto receive = [&] {
      std::lock_guard lock(channel_mutex_);
      return channel_->receive();
    };
    std::lock_guard in_order(progress_mutex_);
    bool any = false;
    for (Message message; (message = receive()); any = true) inbox_->deliver(std::move(message));
    return any;
  }

  std::unique_ptr<remote::Request> start_send(int peer, uint64_t /*tag*/, Span span) override {
    auto send = std::make_unique<BulkTransfer>();
    mpi_.check(
        mpi_.isend(span.data, count(span, 1), mpi_.byte, peer, kDataTag, comm_, &send->handle),
        "MPI_Isend");
    return send;
  }
  std::unique_ptr<remote::Request> start_receive(int peer, uint64_t /*tag*/, Span span) override {
    auto receive = std::make_unique<BulkTransfer>();
    mpi_.check(
        mpi_.irecv(span.data, count(span, 1), mpi_.byte, peer, kDataTag, comm_, &receive->handle),
        "MPI_Irecv");
    return receive;
  }

  bool run_natively(const Step& step) override {
    if (step.kind == Kind::kBroadcast) {
      Span span = step.dst[0];
      mpi_.check(mpi_.bcast(span.data, count(span, 1), mpi_.byte, step.root, comm_), "MPI_Bcast");
      return true;
    }
    auto [type, size] = summable(step.dtype);
    bool sums = step.op == ReduceOp::kSum || step.op == ReduceOp::kAvg;
    if (step.kind != Kind::kAllReduce || !sums || size == 0) return false;
    Span span = step.dst[0];
    auto* in_place = reinterpret_cast<void*>(mpi_.in_place);  // NOLINT(performance-no-int-to-ptr)
    // Control rounds release the ranks some microseconds apart. Open MPI's late rank would then
    // copy its peer's data before it offers its own, and the two copies would not overlap.
    if (uint32_t none = 0; span.bytes >= kAlignRanksBytes) {
      mpi_.check(mpi_.allreduce(in_place, &none, 1, mpi_.uint32, mpi_.sum, comm_), "MPI_Allreduce");
    }
    mpi_.check(mpi_.allreduce(in_place, span.data, count(span, size), type, mpi_.sum, comm_),
               "MPI_Allreduce");
    if (step.op == ReduceOp::kAvg) remote::divide(span, step.dtype, size_);
    return true;
  }

 private:
  static int count(Span span, size_t size) { return static_cast<int>(span.bytes / size); }

  // The MPI type that sums as the dtype does, and its size; 0 if there is none.
  std::pair<Handle, size_t> summable(DType dtype) const {
    switch (dtype) {
      case DType::kFloat32:
      case DType::kComplex64:
        return {mpi_.float32, 4};
      case DType::kFloat64:
      case DType::kComplex128:
        return {mpi_.float64, 8};
      case DType::kInt32:
      case DType::kUint32:
        return {mpi_.uint32, 4};
      case DType::kInt64:
      case DType::kUint64:
        return {mpi_.uint64, 8};
      default:
        return {0, 0};
    }
  }

  const Library& mpi_ = library();
  Runtime::Reference runtime_;
  std::unique_ptr<Channel> channel_;
  Handle comm_;
  int size_;
  remote::Inbox* inbox_ = nullptr;
  std::mutex progress_mutex_;
  std::mutex channel_mutex_;
};

int world_rank() {
  int rank = 0;
  library().check(library().comm_rank(library().comm_world, &rank), "MPI_Comm_rank");
  return rank;
}

std::unique_ptr<remote::RemoteGroup> open(const Runtime::Reference& runtime,
                                          const Membership& membership,
                                          const std::vector<int>& world_ranks, int tag,
                                          const remote::OwnAddress& address) {
  std::unique_ptr<Channel> channel = Runtime::instance().open(world_ranks, tag, membership);
  return std::make_unique<remote::RemoteGroup>(
      std::make_unique<Communicator>(runtime, std::move(channel), membership.size), membership,
      address);
}

}  // namespace

std::string version() { return library().description; }

bool usable() {
  try {
    return launched_by_mpi() && !version().empty();
  } catch (const Error&) {
    return false;
  }
}

std::unique_ptr<remote::RemoteGroup> join(const Membership& membership) {
  Runtime::Reference runtime = Runtime::instance().start(membership);
  // Rank 0's random number is the tag, which keeps apart groups that form at the same time.
  std::string ours = text(world_rank(), " ", 1 + std::random_device()() % kMaxTag);
  std::vector<std::string> all =
      all_gather(membership.store, "mpi", membership.rank, membership.size, ours);
  std::vector<int> world_ranks(all.size());
  std::transform(all.begin(), all.end(), world_ranks.begin(),
                 [](const std::string& theirs) { return std::stoi(theirs); });
  if (std::set(world_ranks.begin(), world_ranks.end()).size() != world_ranks.size()) {
    throw Error(Code::kUnavailable,
                text("backend mpi needs each rank to be a process of one MPI job, but two share an "
                     "MPI rank; does ",
                     version(), " go with the launcher?"));
  }
  return open(runtime, membership, world_ranks, std::stoi(all[0].substr(all[0].find(' '))),
              remote::find_address(membership));
}

std::unique_ptr<remote::RemoteGroup> join_world(const Membership& membership) {
  Runtime::Reference runtime = Runtime::instance().start(membership);
  int rank = world_rank();
  int size = 0;
  library().comm_size(library().comm_world, &size);
  if (rank != membership.rank || size != membership.size) {
    throw Error(Code::kUnavailable,
                text("this is rank ", membership.rank, " of ", membership.size, ", but ", version(),
                     " takes it for rank ", rank, " of ", size,
                     ": name the launcher's own library in C10D_MPI_LIBRARY, or set MASTER_ADDR"));
  }
  std::vector<int> world_ranks(size);
  std::iota(world_ranks.begin(), world_ranks.end(), 0);
  return open(runtime, membership, world_ranks, 0, {});
}

void finalize(Clock::duration timeout) { Runtime::instance().finalize(timeout); }

}  // namespace goc10d::mpi
