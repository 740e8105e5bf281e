// The backend for ranks anywhere. `gloo` and `mpi` differ only in their Transport.
#pragma once

#include <memory>

#include "core/courier.h"
#include "remote/exchanger.h"
#include "remote/meeting.h"
#include "remote/mesh.h"
#include "remote/mesh_wire.h"

namespace goc10d::remote {

class RemoteGroup final : public ProcessGroup {
 public:
  // Returns once all ranks have joined.
  RemoteGroup(std::unique_ptr<Transport> transport, const Membership& membership);

  const char* name() const override { return mesh_.transport().name(); }
  size_t step_bytes() const override { return mesh_.transport().step_bytes(); }

  void run(const Step& step, const Watch& watch) override;
  void post(const Transfer& transfer) override { courier_.post(transfer); }
  Completion await(const Watch& watch) override { return courier_.await(watch); }
  void check_present(int peer) override;
  void abort(const Error& cause) override { mesh_.report(cause); }

  // The two halves of run, for `hybrid`. All ranks compare a call, at its first step. Then some of
  // them perform a step, whose root and parts go by their positions in `members`.
  void compare(const Step& step, const Watch& watch);
  void run_among(const Members& members, const Step& step, const Watch& watch);

  // Runs all that a step does, and finds the rank at fault if a deadline passes in it.
  template <class Body>
  void as_one_step(Body body) {
    try {
      body();
    } catch (const Error& error) {
      explain(error);
    }
    mesh_.count_step();
  }

 private:
  [[noreturn]] void explain(const Error& error);

  Mesh mesh_;
  Meeting meeting_{mesh_};
  MeshWire wire_{mesh_};
  Courier courier_;
  Exchanger exchanger_;
  bool compare_calls_;
  uint32_t compared_ = 0;  // the sequence number of the last call compared
};

}  // namespace goc10d::remote
