// The interface that each backend implements.
//
// Group (group.h) has checked the arguments and dealt with views, lists and sheer size, so a
// backend sees only bounded steps on contiguous memory: that of the host, unless it says that it
// reaches a device.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "core/errors.h"
#include "core/published_word.h"
#include "core/step.h"
#include "core/store.h"
#include "core/transfer.h"
#include "core/wait.h"

namespace goc10d {

// For ProcessGroup::close. Any other failure of a peer is that peer's to report.
template <class Rethrow>
void throw_if_mismatch(Rethrow rethrow) {
  try {
    rethrow();
  } catch (const Error& failure) {
    if (failure.code() == Code::kMismatch) throw;
  }
}

// What a backend needs to find its peers. It lasts only while the backend is being made.
struct Membership {
  int rank;
  int size;
  Store& store;
  const WaitContext& ctx;
  std::string address;        // of this host, by which it reached the store; may be empty
  bool compare_calls = true;  // backends for which that costs a round may skip it otherwise
  Clock::duration host_timeout = timeouts::kHost;  // for a host to answer a connection
};

// What callers must know of a backend. The bits are those of goc10d_feature.
enum Feature : uint8_t {
  kWithdraws = 1 << 0,
  kHasTags = 1 << 1,
  kSharesMemory = 1 << 2,
  kOneAddressSpace = 1 << 3,
  kUsesMpi = 1 << 4,
};

// One thread at a time runs steps, and one at a time awaits transfers; post and abort may come
// from any thread. When a method throws, no rank touches that call's memory again, and abort is
// the only call that follows.
class ProcessGroup {
 public:
  virtual ~ProcessGroup() = default;

  virtual const char* name() const = 0;
  virtual uint32_t features() const { return kHasTags; }

  // The most bytes that a step may have on one side, all parts together. Equal on all ranks.
  virtual size_t step_bytes() const = 0;
  // The limit for the steps of one call that is longer than step_bytes, when this rank's tensor is
  // on `device`. Every rank must get the same answer, and may run steps with the signature to
  // agree.
  virtual size_t long_step_bytes(Device /*device*/, const Step& /*step*/,
                                 const WaitContext& /*ctx*/) {
    return step_bytes();
  }

  // The size from which a step of its own costs a tensor less than being packed with others. Equal
  // on all ranks. Over TCP, two ranks break even at 0.3 MB in a broadcast and 1 MB in an
  // all-reduce.
  virtual size_t alone_bytes() const {
    return std::clamp<size_t>(step_bytes() / 16, 512 << 10, kMostAloneBytes);
  }

  // The backend that `choose` gives the calls on host memory.
  virtual const ProcessGroup& for_host() const { return *this; }

  // Whether steps may carry the device's memory. Views are then packed on that device; the tensors
  // of other devices are staged through the host.
  virtual bool reaches(Device /*device*/) const { return false; }

  // These throw to refuse what the backend cannot do, which leaves the group usable.
  virtual void validate(const Step& /*step*/) const {}
  virtual void validate(const Transfer& /*transfer*/) const {}

  // The backend for all steps of a call other than a barrier. Every rank must choose alike, and may
  // run steps with the signature to agree.
  virtual ProcessGroup& choose(const Step& /*step*/, const WaitContext& /*ctx*/) { return *this; }

  // Performs the step, and compares its signature with that of each rank whose data it takes.
  virtual void run(const Step& step, const WaitContext& ctx) = 0;

  // Follows a barrier, on all ranks. Returns `bytes` of zeros that the peers reach directly, or
  // null if the backend has no such memory, or if any rank cannot have it or does not want it.
  virtual std::shared_ptr<std::byte> allocate(size_t /*bytes*/, bool /*wanted*/,
                                              const Step& /*barrier*/, const WaitContext& /*ctx*/) {
    return nullptr;
  }

  // Performs a send of host memory if that needs no wait, and returns whether it did.
  virtual bool try_send(const Transfer& /*send*/) { return false; }

  // The same for a receive, which with `spin` may wait for some microseconds.
  virtual bool try_receive(const Transfer& /*receive*/, bool /*spin*/) { return false; }

  // Queues a transfer behind the earlier ones with the same peer and tag, and may start it. It
  // never waits.
  virtual void post(const Transfer& transfer) = 0;

  // Moves the queued transfers along until one of them completes.
  virtual Completion await(const WaitContext& ctx) = 0;

  // Asks to take back a receive that no sender has matched, or a send of which the peer has seen
  // nothing. Any other transfer goes on. It never waits, and may come from any thread.
  virtual void withdraw(uint64_t /*id*/) {}

  // Follows a failed await. Returns once nothing touches the tensors of the transfers.
  virtual void drop_transfers() noexcept {}

  // Throws if the peer has left or given up, with the group's first failure if there is one. For
  // kAnySource, if any peer has died or given up. It does not block, and may come from any thread.
  virtual void check_present(int /*peer*/) {}

  // The IP address at which other hosts reach this rank. It is empty on all ranks or on none: on
  // all if they share a host.
  virtual std::string address() const { return ""; }

  // Takes the peer's connections for closed, although the network has not said so. Calls that need
  // the peer fail with the reason. It may come from any thread.
  virtual void disconnect(int /*peer*/, const std::string& /*reason*/) {}

  // Null if the backend cannot tell whom its ranks wait for.
  virtual WaitGraph* wait_graph() { return nullptr; }

  // Null if the backend has none.
  virtual PublishedWord* published_word() { return nullptr; }

  // Tells the peers why this rank gives up, and wakes its own waiting calls. Only the first cause
  // counts.
  virtual void abort(const Error& cause) = 0;

  // Comes last for a rank that leaves in order, after an abort with kClosed. A rank that only gives
  // does not wait, so this is its last chance to throw: for data that nobody took, given by this
  // rank or to it, or for a mismatch that a peer has found since this rank gave.
  virtual void close() {}
};

}  // namespace goc10d
