// The backend for ranks anywhere. `fabric`, `gloo` and `mpi` differ only in their Transport.
#pragma once

#include <memory>

#include "core/p2p_engine.h"
#include "remote/address.h"
#include "remote/control_channel.h"
#include "remote/control_plane.h"
#include "remote/exchanger.h"

namespace goc10d::remote {

class RemoteGroup final : public ProcessGroup {
 public:
  // Returns once all ranks have joined.
  RemoteGroup(std::unique_ptr<Transport> transport, const Membership& membership,
              const OwnAddress& address = {});

  const char* name() const override { return control_.traits().name; }
  size_t step_bytes() const override;
  size_t long_step_bytes(Device device, const Step& step, const WaitContext& ctx) override;

  void run(const Step& step, const WaitContext& ctx) override;
  void post(const Transfer& transfer) override { p2p_.post(transfer); }
  Completion await(const WaitContext& ctx) override { return p2p_.await(ctx); }
  void withdraw(uint64_t id) override { p2p_.withdraw(id); }
  uint32_t features() const override {
    return kWithdraws | kHasTags | (control_.traits().uses_mpi ? kUsesMpi : 0);
  }
  void drop_transfers() noexcept override { p2p_.drop(); }
  void check_present(int peer) override;
  std::string address() const override { return address_; }
  void disconnect(int peer, const std::string& reason) override {
    control_.disconnect(peer, reason);
  }
  WaitGraph* wait_graph() override { return &control_; }
  PublishedWord* published_word() override { return &control_; }
  void abort(const Error& cause) override { control_.report(cause); }
  void close() override;

  // Throws if any rank is known to have left or failed. It makes progress, without which a rank on
  // MPI could not tell whom it waits for.
  void check_all_present();

  // The parts of run, for `hybrid`. Every rank enters a call. Some ranks compare a step and perform
  // it, with its root and parts going by their positions in `members`. Then every rank counts it.
  void enter(const Signature& call) { control_.enter(call); }
  void run_among(const Members& members, const Step& step, const WaitContext& ctx);
  void count_step() { control_.count_step(); }

 private:
  ControlPlane control_;
  ControlChannel channel_{control_};
  P2PEngine p2p_;
  Dissemination dissemination_{control_};
  Exchanger exchanger_{control_, dissemination_};
  std::string address_;
  std::chrono::seconds delivery_;
  bool compare_calls_;
  uint32_t compared_ = 0;  // the sequence number of the last call compared
};

}  // namespace goc10d::remote
