// A rank's handle on a group: everything that is the same on all backends.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/call.h"
#include "core/chunker.h"
#include "core/process_group.h"

namespace goc10d {

// One thread at a time calls run, and one at a time calls await; the rest may come from any thread.
// A refused call (kInvalid, or kUnavailable for its tensors) leaves the group usable. Any other
// error breaks it, and is thrown again by every later call.
class Group {
 public:
  // `timeout` bounds each wait for a peer.
  Group(std::unique_ptr<ProcessGroup> backend, int rank, int size, Clock::duration timeout);

  const char* backend_name() const { return backend_->name(); }
  // See ProcessGroup::alone_bytes. On any backend, each step on a device waits for its stream.
  size_t alone_bytes(bool on_host) const {
    return on_host ? backend_->for_host().alone_bytes() : kMostAloneBytes;
  }

  // Comes before each collective, so that a refused one has spent its number too and the next
  // cannot pair with the peers' last. 0 stands for the number after the last.
  void number_next_call(uint32_t sequence) { sequence_ = sequence != 0 ? sequence : sequence_ + 1; }
  // Describes the next collective. The caller adds its tensors to the result, and calls run.
  Operands& describe(Kind kind, Form form = Form::kFlat, int root = 0, ReduceOp op = ReduceOp::kSum,
                     double factor = 1);
  void run(Interrupt interrupt = {});
  // A collective like run; see ProcessGroup::allocate.
  std::shared_ptr<std::byte> allocate(size_t bytes, bool wanted, Interrupt interrupt);

  // See ProcessGroup::try_send and try_receive. This one never spins.
  bool try_transfer(const Transfer& transfer);
  // The tensor, with its shape and strides, stays in use until await returns its id or throws.
  void post(const Transfer& transfer);
  Completion await(Interrupt interrupt);
  // Posts one or two transfers, and awaits until they have completed, passing any other completions
  // to `on_other`. It gives the transfers the highest ids there are, and sets the peer of each.
  void run_transfers(Transfer* transfers, size_t count, Interrupt interrupt,
                     const std::function<void(Completion)>& on_other);
  // See ProcessGroup's.
  void withdraw(uint64_t id);
  uint32_t features() const { return backend_->features(); }
  // Throws a deadline whose peer is at the end of the chain of waits from `peer`. It breaks
  // nothing.
  [[noreturn]] void explain_deadline(int peer, const std::string& message);

  // Breaks nothing, whatever it throws; see ProcessGroup::check_present.
  void check_present(int peer);

  // See ProcessGroup's.
  const std::string& address() const { return address_; }
  void disconnect(int peer, const std::string& reason);

  // A deadline is explained first, which may take timeouts::kRootCause.
  void abort(const Error& cause);

  // Leaves the group while no call runs. Unless it is broken, throws as ProcessGroup::close does.
  void close();

  // For a wait in a collective of this group.
  WaitContext wait_context(Interrupt interrupt) const {
    return {failure_, timeout_, interrupt, graph_, &WaitNode::collective, collective_waits_};
  }

  // Comes while no call runs.
  void count_waits(WaitCounters collectives, WaitCounters transfers) {
    collective_waits_ = collectives;
    transfer_waits_ = transfers;
  }

 private:
  bool try_in_backend(const Transfer& transfer, bool spin);
  template <class Body>
  auto breaking_on_error(Body body);
  template <class Body>
  auto awaiting(Interrupt interrupt, Body body);
  void validate(const Transfer& transfer) const;

  std::unique_ptr<ProcessGroup> backend_;
  WaitGraph* graph_;
  WaitCounters collective_waits_;
  WaitCounters transfer_waits_;
  std::string address_;
  int rank_;
  int size_;
  Clock::duration timeout_;
  Chunker chunker_;
  Buffer scratch_;  // for calls of form kMulti
  Step step_;       // kept, because zeroing a new one takes as long as the rest of a tiny call
  uint32_t sequence_ = 0;
  bool closed_ = false;
  FirstError failure_;
};

inline Operands& Group::describe(Kind kind, Form form, int root, ReduceOp op, double factor) {
  step_.signature = {};
  step_.signature.sequence = sequence_;
  step_.signature.form = kind != Kind::kBarrier ? form : Form::kFlat;
  step_.kind = step_.signature.kind = kind;
  step_.op = step_.signature.op = reduces(kind) ? op : ReduceOp::kSum;
  step_.root = step_.signature.root = rooted(kind) ? root : 0;
  step_.factor = factor;
  step_.longest = 0;
  step_.stores = Stores::kCached;
  step_.device = {};
  return step_.operands = {};
}

}  // namespace goc10d
