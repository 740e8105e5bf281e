// The backend for several hosts, of which some hold several ranks: shared memory within a host, and
// a RemoteGroup across hosts.
//
// Ranks that disagree about a call choose different algorithms, and must still meet to find that
// out. So every call begins with the same three phases, each of which compares signatures: a step
// of each host's ranks, in which the leader hears from all, a step of the leaders, and a step of
// each host's ranks again. The last holds the followers back until their leader knows that all
// ranks agree.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/process_group.h"
#include "hybrid/hosts.h"
#include "hybrid/packed_parts.h"
#include "hybrid/step_cutter.h"
#include "remote/remote_group.h"

namespace goc10d::hybrid {

class HybridGroup final : public ProcessGroup {
 public:
  // `competitors` counts the ranks of other hosts that compete for this host's cores.
  HybridGroup(std::unique_ptr<remote::RemoteGroup> remote, Hosts hosts, int competitors,
              const Membership& membership);

  const char* name() const override { return name_; }
  size_t step_bytes() const override { return remote_->step_bytes(); }

  void run(const Step& step, const WaitContext& ctx) override;
  std::shared_ptr<std::byte> allocate(size_t bytes, bool wanted, const Step& barrier,
                                      const WaitContext& ctx) override;

  void post(const Transfer& transfer) override { remote_->post(transfer); }
  Completion await(const WaitContext& ctx) override { return remote_->await(ctx); }
  void withdraw(uint64_t id) override { remote_->withdraw(id); }
  uint32_t features() const override { return remote_->features(); }
  void drop_transfers() noexcept override { remote_->drop_transfers(); }
  void check_present(int peer) override { remote_->check_present(peer); }
  std::string address() const override { return remote_->address(); }
  void disconnect(int peer, const std::string& reason) override {
    remote_->disconnect(peer, reason);
  }
  WaitGraph* wait_graph() override { return remote_->wait_graph(); }
  PublishedWord* published_word() override { return remote_->published_word(); }
  void abort(const Error& cause) override;
  // Only transfers can leave data behind: whoever gives in a phase waits in a later one, but for a
  // leader whose followers have all arrived.
  void close() override { remote_->close(); }

 private:
  bool leads() const { return rank_ == leaders_[host_]; }

  // All ranks call both. Roots and parts go by local rank in the first, and by host in the second.
  void run_on_host(const Step& phase, const WaitContext& ctx);
  void run_among_leaders(const Step& phase, const WaitContext& ctx);
  // A run_on_host for ranks that are all known to have arrived, which ignores the other hosts.
  void run_locally(const Step& phase, const WaitContext& ctx);

  // collectives.cc
  void run_collective(const Step& step, const WaitContext& ctx);
  void barrier(const Step& step, const WaitContext& ctx);
  void broadcast(const Step& step, const WaitContext& ctx);
  void all_gather(const Step& step, const WaitContext& ctx);
  void all_reduce(const Step& step, const WaitContext& ctx);
  void all_reduce_widened(const Step& step, const WaitContext& ctx);
  void reduce(const Step& step, const WaitContext& ctx);
  void reduce_scatter(const Step& step, const WaitContext& ctx);
  void reduce_on_host(const Step& step, Span partial, const WaitContext& ctx);
  void reduce_scatter_to_leaders(const Step& step, const Parts& src, const WaitContext& ctx);
  void scatter_results(const Step& step, const Parts& parts, Span dst, const WaitContext& ctx);

  std::unique_ptr<remote::RemoteGroup> remote_;
  std::unique_ptr<ProcessGroup> local_;
  Hosts hosts_;
  Members leaders_;
  Members everyone_;
  int rank_;
  int size_;
  int host_;
  const char* name_;

  bool compare_calls_;
  uint32_t sequence_ = 0;    // of the latest call
  bool uncompared_ = false;  // whether the leaders have yet to compare that call
  const std::function<void()> check_other_hosts_ = [this] { remote_->check_all_present(); };

  StepCutter local_cutter_;
  StepCutter widening_cutter_;
  PackedParts partials_;  // of a reduction, in the dtype that it accumulates in
  PackedParts results_;
  std::vector<Span> by_rank_;
  std::vector<Span> by_host_;
};

}  // namespace goc10d::hybrid
