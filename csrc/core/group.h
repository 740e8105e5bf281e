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

  // Comes before each collective, so that a refused one has spent its number too and the next
  // cannot pair with the peers' last. 0 stands for the number after the last.
  void number_next_call(uint32_t sequence) { sequence_ = sequence != 0 ? sequence : sequence_ + 1; }
  void run(const Call& call);
  // A collective like run; see ProcessGroup::allocate.
  std::shared_ptr<std::byte> allocate(size_t bytes, bool wanted, Interrupt interrupt);

  // See ProcessGroup::try_send.
  bool try_send(const Transfer& send);
  // The tensor, with its shape and strides, stays in use until await returns its id or throws.
  void post(const Transfer& transfer);
  Completion await(Interrupt interrupt);
  // Posts one or two transfers, and awaits until they have completed, passing any other completions
  // to `on_other`. It gives the transfers the highest ids there are, and sets the peer of each.
  void run_transfers(Transfer* transfers, size_t count, Interrupt interrupt,
                     const std::function<void(Completion)>& on_other);

  // Breaks nothing, whatever it throws; see ProcessGroup::check_present.
  void check_present(int peer);

  // A deadline is explained first, which may take timeouts::kRootCause.
  void abort(const Error& cause);

  // Leaves the group while no call runs. Unless it is broken, throws as ProcessGroup::close does.
  void close();

  // For a wait in a collective of this group.
  WaitContext wait_context(Interrupt interrupt) const {
    return {failure_, timeout_, interrupt, graph_};
  }

 private:
  template <class Body>
  auto breaking_on_error(Body body);
  template <class Body>
  auto awaiting(Interrupt interrupt, Body body);
  void validate(const Transfer& transfer) const;

  std::unique_ptr<ProcessGroup> backend_;
  WaitGraph* graph_;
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

}  // namespace goc10d
