#include "local/local_group.h"

#include <algorithm>
#include <utility>

#include "core/p2p_engine.h"
#include "core/text.h"
#include "local/algorithms.h"
#include "local/ring_channel.h"

namespace goc10d::local {
namespace {

// Long enough to hide the cost of a step, short enough for a staged view to stay in cache.
constexpr size_t kStepBytes = 2 << 20;
// Each step synchronises with the GPU, which costs more than reducing kStepBytes there.
constexpr size_t kGpuStepBytes = 32 << 20;
// A step that needs no scratch memory is bounded only so that a call notices its cancellation.
constexpr size_t kUnstagedStepBytes = 1 << 30;

// Whether all tensors of the step's call can be used where they lie, on that device.
bool all_direct_on(Device device, const Step& step) {
  auto direct = [&](const Tensor& tensor) { return tensor.device == device && tensor.direct(); };
  const Operands& all = step.operands;
  return std::all_of(all.dst.begin(), all.dst.end(), direct) &&
         std::all_of(all.src.begin(), all.src.end(), direct);
}

// The bytes that a rank reads in the time of one more wait. Below that, the algorithm with fewer
// waits wins although it moves more.
constexpr size_t kBytesPerWait = 8 << 10;

class LocalGroup final : public ProcessGroup {
 public:
  LocalGroup(std::unique_ptr<Host> host, const Membership& membership)
      : peers_(std::move(host), membership.rank, membership.size),
        direct_(peers_.host().one_address_space() || membership.size == 1),
        workspace_(peers_),
        channel_(peers_, regions_),
        p2p_(channel_, membership.rank, membership.size) {
    workspace_.barrier.arrive_and_wait(Step(), membership.ctx);
    peers_.count_cores();
  }

  const char* name() const override { return peers_.host().backend_name(); }
  size_t step_bytes() const override { return kStepBytes; }
  size_t long_step_bytes(Device device, const Step& step, const WaitContext& ctx) override {
    if (!direct_) return kStepBytes;
    struct Memory {
      Device device;
      bool direct;
    };
    FlagBarrier& barrier = workspace_.barrier;
    barrier.write_inline(Memory{device, all_direct_on(device, step)});
    barrier.arrive_and_wait(step, ctx);
    bool unstaged = true;
    for (int peer = 0; peer < barrier.size(); peer++) {
      auto theirs = barrier.read_inline<Memory>(peer);
      if (theirs.device.type != Device::kCuda) return kStepBytes;
      unstaged = unstaged && theirs.direct && theirs.device == device;
    }
    return unstaged ? kUnstagedStepBytes : kGpuStepBytes;
  }
  // A step has up to two waits. Two ranks with a core each break even between 8 and 17 kB.
  size_t alone_bytes() const override { return 2 * wait_bytes(); }
  bool reaches(Device /*device*/) const override { return direct_; }

  // A rank cannot give up while it reduces its peers' tensors, so it loads its kernels first.
  ProcessGroup& choose(const Step& step, const WaitContext& ctx) override {
    if (direct_ && reduces(step.kind)) {
      for (const Tensor& tensor : step.operands.dst) wait_for_kernels(tensor.device, ctx);
    }
    return *this;
  }

  void run(const Step& step, const WaitContext& ctx) override {
    if (step.kind == Kind::kBarrier) return workspace_.barrier.arrive_and_wait(step, ctx);
    size_t size = peers_.size();
    // The other algorithms copy what a rank gives to the host, where no peer would read it.
    if (size == 1 && !step.device.host()) return run_directly(workspace_, step, ctx);
    bool per_rank = src_per_rank(step.kind);
    if (outgoing_parts(step.kind, peers_.size()) * step.longest <= kInlineBytes) {
      return run_inline(workspace_, step, ctx);
    }
    bool is_long = step.longest * (size - 1) > wait_bytes();
    if (direct_ && is_long) return run_directly(workspace_, step, ctx);
    if (allocations_ > 0 && is_long && run_in_region(workspace_, regions_, step, ctx)) return;
    if (reduces(step.kind) && !per_rank && is_long && shards_pay(step)) {
      return reduce_in_shards(workspace_, step, ctx);
    }
    if (rooted(step.kind)) return run_one_way(workspace_, step, ctx);
    if (per_rank) return run_in_mailboxes(workspace_, step, ctx);
    run_in_bcast_buffers(workspace_, step, ctx);
  }

  std::shared_ptr<std::byte> allocate(size_t bytes, bool wanted, const Step& step,
                                      const WaitContext& ctx) override {
    if (peers_.host().one_address_space() || !all_agree(wanted, step, ctx)) return nullptr;
    size_t part_bytes = Region::part_bytes(bytes);
    Descriptor file = share_file(part_bytes * peers_.size(), ctx);
    std::shared_ptr<Region> region;
    try {
      if (file.get() >= 0) {
        region = std::make_shared<Region>(file, allocations_ + 1, part_bytes, peers_.rank(),
                                          peers_.size());
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): all ranks do without, together
    }
    if (!all_agree(region != nullptr, step, ctx)) return nullptr;
    allocations_++;
    regions_.add(region);
    return {region, region->own()};
  }

  bool try_send(const Transfer& transfer) override { return p2p_.try_send(transfer); }
  bool try_receive(const Transfer& receive, bool spin) override {
    return p2p_.try_receive(receive, spin);
  }
  void post(const Transfer& transfer) override { p2p_.post(transfer); }
  Completion await(const WaitContext& ctx) override { return p2p_.await(ctx); }
  void withdraw(uint64_t id) override { p2p_.withdraw(id); }
  uint32_t features() const override {
    return kWithdraws | kHasTags | kSharesMemory |
           (peers_.host().one_address_space() ? kOneAddressSpace : 0);
  }
  void drop_transfers() noexcept override { p2p_.drop(); }

  void check_present(int peer) override {
    if (peer != kAnySource) return peers_.check_present(peer);
    peers_.throw_if_failed();
    for (int each = 0; each < peers_.size(); each++) {
      if (peers_.presence(each) == Presence::kDead) peers_.check_present(each);
    }
  }
  WaitGraph* wait_graph() override { return &peers_; }
  PublishedWord* published_word() override { return &peers_; }

  void abort(const Error& cause) override {
    if (cause.code() != Code::kClosed) return peers_.report(cause);
    // Leaving is no failure: peers mind only if they wait for this rank.
    peers_.segment().header().barrier_event.notify_all();
    channel_.wake();
  }

  void close() override {
    peers_.mark_closed();
    if (peers_.failed()) {
      bool gave = workspace_.barrier.is_ahead() || p2p_.has_sent();
      if (gave) throw_if_mismatch([&] { peers_.throw_if_failed(); });
      return;
    }
    workspace_.barrier.check_unconfirmed();
    p2p_.check_unreceived();
    p2p_.check_undelivered();
  }

 private:
  size_t wait_bytes() const {
    return peers_.contention() == Contention::kCores ? 8 * kBytesPerWait : kBytesPerWait;
  }

  // Two ranks pass the same bytes either way, but in shards each does half of the arithmetic.
  // That repays the second wait once the shards fill the mailboxes.
  bool shards_pay(const Step& step) const {
    return peers_.size() > 2 || (step.kind == Kind::kAllReduce &&
                                 step.longest >= 2 * workspace_.barrier.mailbox_bytes());
  }

  Descriptor share_file(size_t bytes, const WaitContext& ctx) {
    try {
      return peers_.host().share_file(bytes, ctx);
    } catch (const Error&) {
      peers_.throw_if_failed();  // the host knows that a rank has gone, but not over whose fault
      throw;
    }
  }

  bool all_agree(bool yes, const Step& step, const WaitContext& ctx) {
    FlagBarrier& barrier = workspace_.barrier;
    barrier.write_inline(yes);
    barrier.arrive_and_wait(step, ctx);
    for (int peer = 0; peer < barrier.size(); peer++) yes = yes && barrier.read_inline<bool>(peer);
    return yes;
  }

  PeerTable peers_;
  bool direct_;  // whether all ranks have one address space
  Workspace workspace_;
  Regions regions_;
  RingChannel channel_;
  P2PEngine p2p_;
  uint64_t allocations_ = 0;  // the same on all ranks, unlike the regions that they still have
};

}  // namespace

void check_size(int size) {
  if (size > kMaxRanks) {
    throw Error(Code::kInvalid, text("one host holds at most ", kMaxRanks, " ranks, not ", size));
  }
}

std::unique_ptr<ProcessGroup> join(std::unique_ptr<Host> host, const Membership& membership) {
  return std::make_unique<LocalGroup>(std::move(host), membership);
}

}  // namespace goc10d::local
