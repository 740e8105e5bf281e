#include "local/local_group.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "local/algorithms.h"
#include "local/ring_wire.h"

namespace goc10d::local {
namespace {

// Long enough to hide the cost of a step, short enough for a staged view to stay in cache.
constexpr size_t kStepBytes = 2 << 20;

// The bytes that a rank reads in the time of one more wait. Below that, the algorithm with fewer
// waits wins although it moves more.
constexpr size_t kBytesPerWait = 8 << 10;

class LocalGroup final : public ProcessGroup {
 public:
  LocalGroup(std::unique_ptr<Host> host, const Membership& membership)
      : roster_(std::move(host), membership.rank, membership.size),
        direct_(roster_.host().one_address_space()),
        bench_(roster_),
        wire_(roster_),
        courier_(wire_, membership.rank, membership.size) {
    bench_.lockstep.meet(Step(), membership.watch);
    roster_.count_cores();
  }

  const char* name() const override { return roster_.host().backend_name(); }
  size_t step_bytes() const override { return kStepBytes; }
  bool reaches(Device /*device*/) const override { return direct_; }

  void run(const Step& step, const Watch& watch) override {
    if (step.kind == Kind::kBarrier) return bench_.lockstep.meet(step, watch);
    size_t size = roster_.size();
    bool per_rank = src_per_rank(step.kind);
    if (step.longest * (per_rank ? size : 1) <= Lockstep::kNoteBytes) {
      return run_in_notes(bench_, step, watch);
    }
    size_t wait_bytes = roster_.crowded() ? 8 * kBytesPerWait : kBytesPerWait;
    bool is_long = step.longest * (size - 1) > wait_bytes;
    if (direct_ && is_long) return run_directly(bench_, step, watch);
    if (allocations_ > 0 && is_long && run_in_region(bench_, regions_, step, watch)) return;
    if (per_rank) return run_in_mailboxes(bench_, step, watch);
    if (reduces(step.kind) && is_long && shares_pay(step))
      return reduce_in_shares(bench_, step, watch);
    run_on_boards(bench_, step, watch);
  }

  std::shared_ptr<std::byte> allocate(size_t bytes, bool wanted, const Step& barrier,
                                      const Watch& watch) override {
    if (direct_ || !all_agree(wanted, barrier, watch)) return nullptr;
    size_t part_bytes = Region::part_bytes(bytes);
    Descriptor file = share_file(part_bytes * roster_.size(), watch);
    std::shared_ptr<Region> region;
    try {
      if (file.get() >= 0) {
        region = std::make_shared<Region>(file, allocations_ + 1, part_bytes, roster_.rank(),
                                          roster_.size());
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): all ranks do without, together
    }
    if (!all_agree(region != nullptr, barrier, watch)) return nullptr;
    allocations_++;
    regions_.erase(std::remove_if(regions_.begin(), regions_.end(),
                                  [](const auto& each) { return each.expired(); }),
                   regions_.end());
    regions_.push_back(region);
    return {region, region->own()};
  }

  void post(const Transfer& transfer) override { courier_.post(transfer); }
  Completion await(const Watch& watch) override { return courier_.await(watch); }

  void check_present(int peer) override { roster_.check_present(peer); }

  void abort(const Error& cause) override {
    if (cause.code() != Code::kClosed) return roster_.report(cause);
    // Leaving is no failure: peers mind only if they wait for this rank.
    roster_.segment().header().turn_bell.ring();
    wire_.wake();
  }

 private:
  // Two ranks pass the same bytes either way, but in shares each does half of the arithmetic.
  // That repays the second wait once the shares fill the mailboxes.
  bool shares_pay(const Step& step) const {
    return roster_.size() > 2 ||
           (step.kind == Kind::kAllReduce && step.longest >= 2 * bench_.lockstep.mailbox_bytes());
  }

  Descriptor share_file(size_t bytes, const Watch& watch) {
    try {
      return roster_.host().share_file(bytes, watch);
    } catch (const Error&) {
      roster_.throw_if_failed();  // the host knows that a rank has gone, but not over whose fault
      throw;
    }
  }

  bool all_agree(bool yes, const Step& barrier, const Watch& watch) {
    Lockstep& lockstep = bench_.lockstep;
    lockstep.write_note(yes);
    lockstep.meet(barrier, watch);
    for (int peer = 0; peer < lockstep.size(); peer++) yes = yes && lockstep.read_note<bool>(peer);
    return yes;
  }

  Roster roster_;
  bool direct_;
  Workbench bench_;
  RingWire wire_;
  Courier courier_;
  Regions regions_;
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
