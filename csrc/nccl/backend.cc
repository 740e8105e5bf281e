#include "nccl/backend.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "core/chunker.h"
#include "core/shared_library.h"
#include "core/text.h"
#include "nccl/collectives.h"
#include "nccl/gpu_detector.h"
#include "nccl/placement.h"
#include "nccl/rounds.h"
#include "nccl/transfers.h"

namespace goc10d::nccl {
namespace {

// What a rank tells the others before a call.
struct RankPlacement {
  GpuId gpu;  // for kOneGpu
  Placement::Spread spread;
};
using RankPlacements = std::vector<RankPlacement>;

// Runs the steps on GPUs with NCCL, and leaves everything else to the host. Subclasses say, in
// choose, which calls come here.
class GpuGroup : public ProcessGroup {
 public:
  GpuGroup(std::unique_ptr<ProcessGroup> host, const Membership& membership)
      : host_(std::move(host)),
        context_{*host_, {}},
        rank_(membership.rank),
        size_(membership.size),
        rounds_(*host_, size_) {}

  size_t step_bytes() const override { return kLaunchBytes; }
  const ProcessGroup& for_host() const override { return *host_; }
  bool reaches(Device device) const override { return device.type == Device::kCuda; }

  // The parts of a cut call are not contiguous, as ncclAllGather and ncclReduceScatter need them.
  // So those calls stay whole, unless some rank needs scratch memory for a view.
  size_t long_step_bytes(Device /*device*/, const Step& step, const WaitContext& ctx) override {
    bool needs_whole = step.kind == Kind::kAllGather || step.kind == Kind::kReduceScatter;
    if (!needs_whole || step.signature.form == Form::kList) return kLaunchBytes;
    bool direct = in_reach(*this, step.operands.dst[0]) && in_reach(*this, step.operands.src[0]);
    std::vector<uint8_t> all = rounds_.all_gather<uint8_t>(direct, step.signature, ctx);
    return std::count(all.begin(), all.end(), 0) == 0 ? SIZE_MAX : kLaunchBytes;
  }

  void run(const Step& step, const WaitContext& ctx) override {
    if (step.device.host()) return rounds_.run(step, ctx);
    if (step.longest == 0) return;
    auto all_reduce_max = [&](Timestamp ours) {
      std::vector<Timestamp> all = rounds_.all_gather(ours, step.signature, ctx);
      return *std::max_element(all.begin(), all.end());
    };
    run_step(*current_.at(step.device.index), step, rank_, size_, all_reduce_max, ctx);
  }

  std::shared_ptr<std::byte> allocate(size_t bytes, bool wanted, const Step& barrier,
                                      const WaitContext& ctx) override {
    return host_->allocate(bytes, wanted, barrier, ctx);
  }

  bool try_send(const Transfer& send) override { return host_->try_send(send); }
  bool try_receive(const Transfer& receive, bool spin) override {
    return host_->try_receive(receive, spin);
  }
  void post(const Transfer& transfer) override { host_->post(transfer); }
  Completion await(const WaitContext& ctx) override { return host_->await(ctx); }
  void withdraw(uint64_t id) override { host_->withdraw(id); }
  uint32_t features() const override { return host_->features(); }
  void drop_transfers() noexcept override { host_->drop_transfers(); }
  void check_present(int peer) override { host_->check_present(peer); }
  std::string address() const override { return host_->address(); }
  void disconnect(int peer, const std::string& reason) override { host_->disconnect(peer, reason); }
  WaitGraph* wait_graph() override { return host_->wait_graph(); }
  void abort(const Error& cause) override { host_->abort(cause); }
  void close() override { host_->close(); }

 protected:
  // A small round before a call.
  RankPlacements exchange_placements(const Placement& ours, const Signature& signature,
                                     const WaitContext& ctx) {
    RankPlacement placement{{}, ours.spread};
    if (ours.spread == Placement::kOneGpu) placement.gpu = identify(ours.device);
    return rounds_.all_gather(placement, signature, ctx);
  }

  // Makes the communicator between the placements' GPUs the one for this rank's `device`.
  void connect(Device device, const RankPlacements& placements, const Signature& signature,
               const WaitContext& ctx) {
    std::vector<GpuId> gpus;
    for (const RankPlacement& placement : placements) gpus.push_back(placement.gpu);
    std::unique_ptr<Communicator>& communicator = communicators_[gpus];
    if (communicator == nullptr) {
      UniqueId id = rounds_.broadcast(rank_ == 0 ? new_unique_id() : UniqueId{}, signature, ctx);
      std::vector<int> all(size_);
      std::iota(all.begin(), all.end(), 0);
      communicator = std::make_unique<Communicator>(context_, device, id, all, rank_, ctx);
    }
    current_[device.index] = communicator.get();
  }

  bool connected(Device device) const { return current_.count(device.index) > 0; }

  const std::unique_ptr<ProcessGroup> host_;
  CommContext context_;
  const int rank_;
  const int size_;

 private:
  Rounds rounds_;
  std::map<std::vector<GpuId>, std::unique_ptr<Communicator>> communicators_;
  std::map<int, Communicator*> current_;  // by the index of this rank's device
};

// The backend "nccl". It refuses a CUDA tensor rather than take a slow path.
class NcclGroup final : public GpuGroup {
 public:
  NcclGroup(std::unique_ptr<ProcessGroup> host, const Membership& membership)
      : GpuGroup(std::move(host), membership),
        compare_calls_(membership.compare_calls),
        transfers_(context_, rank_, membership.ctx.timeout()) {}

  const char* name() const override { return "nccl"; }

  void validate(const Step& step) const override {
    if (step.kind == Kind::kBarrier) return;
    Placement placement = locate(step, rank_);
    if (placement.unreduced) {
      throw Error(Code::kInvalid, text("NCCL has no ", name_of(step.op), " of ",
                                       name_of(*placement.unreduced), "; the backend auto has"));
    }
    require(placement.spread != Placement::kScattered || step.signature.form == Form::kCoalesced,
            "NCCL needs a rank's tensors on one GPU; the backend auto takes them anywhere");
  }

  void validate(const Transfer& transfer) const override {
    require(transfer.tag == 0, "NCCL has no tags: use 0, or the backend auto");
    require(transfer.peer != kAnySource, "NCCL has no AnySource; the backend auto has");
  }

  ProcessGroup& choose(const Step& step, const WaitContext& ctx) override {
    const Signature& signature = step.signature;
    Placement ours = locate(step, rank_);
    exchanges_at_each_step_ = ours.spread == Placement::kScattered;
    if (compare_calls_) {
      RankPlacements placements = exchange_placements(ours, signature, ctx);
      exchanges_at_each_step_ = std::any_of(
          placements.begin(), placements.end(),
          [](const RankPlacement& placement) { return placement.spread == Placement::kScattered; });
      if (!exchanges_at_each_step_) prepare(ours, placements, signature, ctx);
    } else if (ours.spread == Placement::kOneGpu && !connected(ours.device)) {
      prepare(ours, exchange_placements(ours, signature, ctx), signature, ctx);
    }
    bool on_host = ours.spread == Placement::kNoGpu && !exchanges_at_each_step_;
    return on_host ? host_->choose(step, ctx) : *this;
  }

  void run(const Step& step, const WaitContext& ctx) override {
    if (exchanges_at_each_step_ && step.kind != Kind::kBarrier) {
      Placement ours{step.device.host() ? Placement::kNoGpu : Placement::kOneGpu, step.device, {}};
      prepare(ours, exchange_placements(ours, step.signature, ctx), step.signature, ctx);
    }
    GpuGroup::run(step, ctx);
  }

  bool try_send(const Transfer& /*send*/) override { return false; }
  bool try_receive(const Transfer& /*receive*/, bool /*spin*/) override { return false; }
  void post(const Transfer& transfer) override { transfers_.post(transfer); }
  Completion await(const WaitContext& ctx) override { return transfers_.await(ctx); }
  // No transfer can be withdrawn: a queue's thread starts on it at once, under another id.
  uint32_t features() const override { return host_->features() & kUsesMpi; }
  void drop_transfers() noexcept override { transfers_.drop(); }

  void abort(const Error& cause) override {
    transfers_.abort(cause);
    GpuGroup::abort(cause);
  }

 private:
  void prepare(const Placement& ours, const RankPlacements& placements, const Signature& signature,
               const WaitContext& ctx) {
    for (int peer = 1; peer < size_; peer++) {
      if (placements[peer].spread == placements[0].spread) continue;
      int on_gpu = placements[0].spread == Placement::kNoGpu ? peer : 0;
      throw Error(Code::kMismatch,
                  text("in ", describe(signature), ", the tensors of rank ", on_gpu,
                       " are on a GPU and those of rank ", peer - on_gpu,
                       " are not, which NCCL cannot serve; the backend auto can"),
                  rank_ == peer ? 0 : peer);
    }
    if (ours.spread == Placement::kOneGpu) connect(ours.device, placements, signature, ctx);
  }

  bool compare_calls_;
  bool exchanges_at_each_step_ = false;  // the buckets of this call are on several devices
  Transfers transfers_;
};

// The backend "auto" on machines with NCCL.
//
// Whether NCCL can serve a call takes a round to find out, which would slow down jobs that never
// use a GPU. So those rounds begin with the first call in which every rank has a CUDA tensor.
class AutoGroup final : public GpuGroup {
 public:
  AutoGroup(std::unique_ptr<ProcessGroup> host, const Membership& membership)
      : GpuGroup(std::move(host), membership),
        detector_(*host_, membership),
        exchanges_placements_(!detector_.works()) {}

  const char* name() const override { return host_->name(); }
  void validate(const Step& step) const override { host_->validate(step); }
  void validate(const Transfer& transfer) const override { host_->validate(transfer); }

  ProcessGroup& choose(const Step& step, const WaitContext& ctx) override {
    const Signature& signature = step.signature;
    Placement ours = locate(step, rank_);
    if (!exchanges_placements_ && ours.spread == Placement::kNoGpu) {
      detector_.pass();
    } else if (exchanges_placements_ || detector_.all_on_gpus(step.kind, ctx)) {
      exchanges_placements_ = true;
      if (ours.unreduced) ours.spread = Placement::kScattered;
      RankPlacements placements = exchange_placements(ours, signature, ctx);
      if (size_ > 1 && each_has_its_own_gpu(placements)) {
        connect(ours.device, placements, signature, ctx);
        return *this;
      }
    }
    return host_->choose(step, ctx);
  }

  void run(const Step& step, const WaitContext& ctx) override {
    if (!exchanges_placements_) detector_.pass();  // until then only barriers come here
    GpuGroup::run(step, ctx);
  }

 private:
  static bool each_has_its_own_gpu(const RankPlacements& placements) {
    std::set<GpuId> gpus;
    return std::all_of(placements.begin(), placements.end(), [&](const RankPlacement& placement) {
      return placement.spread == Placement::kOneGpu && gpus.insert(placement.gpu).second;
    });
  }

  GpuDetector detector_;
  bool exchanges_placements_;
};

}  // namespace

std::string version() {
  device::count(Device::kCuda);
  int code = 0;
  check(library().get_version(&code), "ncclGetVersion");
  return describe_version(code);
}

std::unique_ptr<ProcessGroup> join(std::unique_ptr<ProcessGroup> host,
                                   const Membership& membership) {
  version();
  return std::make_unique<NcclGroup>(std::move(host), membership);
}

std::unique_ptr<ProcessGroup> accelerate(std::unique_ptr<ProcessGroup> host,
                                         const Membership& membership) {
  bool loaded = true;
  try {
    SharedLibrary driver({cuda::kLibrary});
    library();
  } catch (const Error&) {
    loaded = false;
  }
  std::vector<uint8_t> all =
      Rounds(*host, membership.size).all_gather<uint8_t>(loaded, {}, membership.ctx);
  if (std::count(all.begin(), all.end(), 0) != 0) return host;
  return std::make_unique<AutoGroup>(std::move(host), membership);
}

}  // namespace goc10d::nccl
