// A double of libnccl.so.2. A non-blocking communicator connects and launches in the background, as
// NCCL's does, and may not be used meanwhile. A kernel that fails spins until it is aborted.
// A GPU has room for one kernel at a time, so ranks that launch in different orders deadlock.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <utility>

#include "gpu.h"
#include "kernel.h"
#include "panel.h"

using namespace doubles;

namespace {

std::mutex last_error_mutex;
std::string& last_error = *new std::string;

ncclResult_t report(const Failure& failure) {
  std::lock_guard lock(last_error_mutex);
  last_error = failure.detail;
  return failure.result;
}

ncclResult_t forbid(const std::string& what) {
  violation(what);
  return report({ncclInvalidUsage, what});
}

}  // namespace

struct ncclComm {
  ncclComm(Membership membership, bool blocking)
      : membership(membership),
        blocking(blocking),
        network(membership.rank, membership.size, aborted) {}

  // Does the work of a call, in the background unless the communicator is blocking.
  ncclResult_t perform(std::function<void()> work) {
    state = ncclInProgress;
    background = std::async(std::launch::async, [this, work = std::move(work)] {
      ncclResult_t in_progress = ncclInProgress;
      if (attempt(work)) state.compare_exchange_strong(in_progress, ncclSuccess);
    });
    if (!blocking) return ncclInProgress;
    background.wait();
    return state;
  }

  bool attempt(const std::function<void()>& work) try {
    work();
    return true;
  } catch (const Failure& failure) {
    if (!aborted) state = report(failure);
    return false;
  }

  void suffer(int64_t fault) const {
    if (fault == kFailLater) throw Failure{ncclSystemError, "injected failure"};
    if (fault == kStall) network.stall();
  }

  const Membership membership;
  const bool blocking;
  std::atomic<bool> aborted{false};
  std::atomic<ncclResult_t> state{ncclSuccess};
  Network network;
  std::future<void> background;
  std::shared_ptr<ncclComm> self;  // until the abort; kernels hold it longer
  std::map<ncclRedOp_t, std::pair<double, ncclDataType_t>> factors;
};

namespace {

// The calls of this thread since ncclGroupStart.
struct Group {
  int depth = 0;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Task> tasks;
  int64_t fault = 0;
  ncclResult_t error = ncclSuccess;
};
thread_local Group group;

// The kernels of one GPU, which run in the order of their launches.
class Launches {
 public:
  static Launches& of(int device) {
    static auto& all = *new std::array<Launches, 256>;
    return all.at(device);
  }

  // NCCL's rules for several communicators on one GPU.
  void begin() {
    const char* implicit = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    if (launching_++ > 0) violation("threads race to launch on one GPU");
    std::lock_guard lock(mutex_);
    if (!order_.empty() && (implicit == nullptr || std::atoi(implicit) == 0)) {
      violation("kernels of two communicators are on one GPU in no order");
    }
  }
  void add(const ncclComm* comm) {
    std::lock_guard lock(mutex_);
    order_.push_back(comm);
    launching_--;
  }
  void await_room(const ncclComm* comm) {
    while (!comm->aborted && !is_first(comm)) usleep(100);
  }
  void remove(const ncclComm* comm) {
    std::lock_guard lock(mutex_);
    order_.erase(std::find(order_.begin(), order_.end(), comm));
  }

 private:
  bool is_first(const ncclComm* comm) {
    std::lock_guard lock(mutex_);
    return order_.front() == comm;
  }

  std::mutex mutex_;
  std::vector<const ncclComm*> order_;
  std::atomic<int> launching_{0};
};

void connect(ncclComm& comm, const std::string& id) {
  comm.network.connect(id);
  Messages devices(comm.membership.size, std::string(1, static_cast<char>(comm.membership.device)));
  comm.network.exchange(Messages(devices), devices);
  bool shared = std::set(devices.begin(), devices.end()).size() < devices.size();
  if (shared && std::getenv("NCCL_HOSTID") == nullptr) {
    throw Failure{ncclInvalidUsage, "Duplicate GPU detected"};
  }
}

ncclResult_t admit(const char* call, Task& task, ncclComm_t comm, cudaStream_t stream) {
  if (comm->state != ncclSuccess) return forbid("the communicator is busy, or has failed");
  if (current_device() != comm->membership.device || device_of(stream) != comm->membership.device) {
    return forbid("the context or the stream is not the communicator's");
  }
  if (group.comm != nullptr && (group.comm != comm || group.stream != stream)) {
    return forbid("the double takes one communicator and one stream in a group");
  }
  if (task.root < 0 || task.root >= comm->membership.size) return forbid("no such rank");
  if (task.op >= ncclNumOps) {
    auto found = comm->factors.find(task.op);
    if (found == comm->factors.end() || found->second.second != task.type) {
      return forbid("the communicator has no such op for this type");
    }
    task.factor = found->second.first;
    task.op = ncclSum;
  }
  int64_t fault = take_fault(call, comm->membership.device);
  if (fault > 0) return report({static_cast<ncclResult_t>(fault), "injected failure"});
  if (fault < 0) group.fault = fault;
  return ncclSuccess;
}

ncclResult_t submit(const char* call, Task task, ncclComm_t comm, cudaStream_t stream) {
  panel().calls[task.kind]++;
  ncclGroupStart();
  ncclResult_t result = admit(call, task, comm, stream);
  if (result != ncclSuccess) group.error = result;
  group.comm = comm;
  group.stream = stream;
  if (task.count > 0) group.tasks.push_back(task);
  ncclResult_t launched = ncclGroupEnd();
  return result != ncclSuccess ? result : launched;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  const char* pretended = std::getenv("GPU_DOUBLES_NCCL_VERSION");
  *version = pretended != nullptr ? std::atoi(pretended) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclUnhandledCudaError:
      return "unhandled cuda error";
    case ncclSystemError:
      return "unhandled system error";
    case ncclInvalidUsage:
      return "invalid usage";
    case ncclRemoteError:
      return "remote process exited or there was a network error";
    default:
      return "internal error";
  }
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::string copy;
  std::lock_guard lock(last_error_mutex);
  copy = last_error;
  return copy.c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  std::snprintf(id->internal, sizeof id->internal, "nccl-double-%08x%08x", random(), random());
  panel().unused_ids++;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* out, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  *out = nullptr;
  if (config->magic != NCCL_API_MAGIC) return forbid("the config is not initialised");
  if (current_device() == kHost) return forbid("ncclCommInitRankConfig without a context");
  if (rank == 0) panel().unused_ids--;
  int64_t fault = take_fault("ncclCommInitRankConfig", current_device());
  if (fault > 0) return report({static_cast<ncclResult_t>(fault), "injected failure"});

  const char* forced = std::getenv("NCCL_COMM_BLOCKING");  // NOLINT(concurrency-mt-unsafe)
  bool blocking = forced != nullptr && *forced != '\0' ? *forced != '0' : config->blocking != 0;
  auto comm = std::make_shared<ncclComm>(Membership{rank, size, current_device()}, blocking);
  comm->self = comm;
  *out = comm.get();
  panel().communicators++;
  return comm->perform([comm = comm.get(), id, fault] {
    comm->suffer(fault);
    connect(*comm, id.internal);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->state != ncclSuccess) return forbid("destroying a busy or failed communicator");
  wait_at_gate();  // as NCCL may wait for the peers
  return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->aborted = true;
  comm->background.wait();
  panel().reduce_ops -= comm->factors.size();
  panel().communicators--;
  std::shared_ptr<ncclComm> last = std::move(comm->self);
  return ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  if (residence != ncclScalarHostImmediate) return forbid("a residence that the double lacks");
  *op = static_cast<ncclRedOp_t>(ncclNumOps + comm->factors.size());
  comm->factors[*op] = {read_scalar(scalar, type), type};
  panel().reduce_ops++;
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  if (comm->factors.erase(op) == 0) return forbid("destroying no op");
  panel().reduce_ops--;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  group.depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth == 0) return forbid("ending no group");
  if (--group.depth > 0) return ncclSuccess;
  Group ended = std::exchange(group, {});
  if (ended.error != ncclSuccess || ended.tasks.empty()) return ended.error;
  panel().launches++;
  Launches* launches = &Launches::of(ended.comm->membership.device);
  launches->begin();
  return ended.comm->perform([ended, launches] {
    if (ended.fault == kLate) wait_at_gate();
    while (!ended.comm->aborted && is_launch_blocked(ended.comm->membership.device)) usleep(100);
    launches->add(ended.comm);
    enqueue(ended.stream, [ended, launches, comm = ended.comm->self] {
      launches->await_room(comm.get());
      bool done = comm->attempt([&] {
        comm->suffer(ended.fault);
        if (panel().skips_data == 0) run_kernel(ended.tasks, comm->membership, comm->network);
      });
      if (!done) comm->attempt([&] { comm->network.stall(); });
      launches->remove(comm.get());
    });
  });
}

ncclResult_t ncclBroadcast(const void* src, void* dst, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit(__func__, {Task::kBroadcast, src, dst, count, type, root}, comm, stream);
}

ncclResult_t ncclAllReduce(const void* src, void* dst, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return submit(__func__, {Task::kAllReduce, src, dst, count, type, 0, op}, comm, stream);
}

ncclResult_t ncclReduce(const void* src, void* dst, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return submit(__func__, {Task::kReduce, src, dst, count, type, root, op}, comm, stream);
}

ncclResult_t ncclAllGather(const void* src, void* dst, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit(__func__, {Task::kAllGather, src, dst, count, type}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* src, void* dst, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return submit(__func__, {Task::kReduceScatter, src, dst, count, type, 0, op}, comm, stream);
}

ncclResult_t ncclSend(const void* src, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit(__func__, {Task::kSend, src, nullptr, count, type, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* dst, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit(__func__, {Task::kRecv, nullptr, dst, count, type, peer}, comm, stream);
}
