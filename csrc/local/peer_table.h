// Who shares the segment, which of them are still there, and who failed first.
#pragma once

#include <memory>

#include "core/os.h"
#include "core/presence.h"
#include "core/published_word.h"
#include "local/segment.h"

namespace goc10d::local {

// What tells threads from processes.
class Host {
 public:
  virtual ~Host() = default;

  virtual const char* backend_name() const = 0;
  // Segment(size).bytes() of memory, which all ranks see.
  virtual std::byte* memory() const = 0;
  // Whether a rank can follow its peers' pointers.
  virtual bool one_address_space() const = 0;
  // Any thread may ask.
  virtual bool alive(int rank) const = 0;
  // All ranks call it, unless they have one address space, and get one new file of `bytes`. If it
  // could not be made or received, the descriptor is negative.
  virtual Descriptor share_file(size_t /*bytes*/, const WaitContext& /*ctx*/) const {
    return Descriptor();
  }
  // Ranks outside the segment that compete for the same cores.
  virtual int competitors() const { return 0; }
  // What errors call a rank, when these ranks are part of a larger group.
  virtual int label(int rank) const { return rank; }
};

class PeerTable final : public WaitGraph, public PublishedWord {
 public:
  PeerTable(std::unique_ptr<Host> host, int rank, int size);
  PeerTable(const PeerTable&) = delete;
  PeerTable& operator=(const PeerTable&) = delete;
  ~PeerTable();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int label(int rank) const { return host_->label(rank); }
  const Host& host() const { return *host_; }
  const Segment& segment() const { return segment_; }

  // The worst is assumed until count_cores.
  Contention contention() const { return contention_; }
  // Call once all ranks have arrived.
  void count_cores();
  // The part of a wait for peers that comes before sleeping. See SpinWait::poll.
  template <class Ready, class Count>
  bool poll(SpinWait& wait, Ready ready, Count count) const {
    return wait.poll(
        ready, contention_, [this] { avoid_shared_core(); }, count);
  }

  void mark_closed() {
    segment_.rank_state(rank_).closed.store(true);
    std::atomic_thread_fence(std::memory_order_seq_cst);  // before a last look at the peers
  }
  Presence presence(int peer) const;
  void check_present(int peer) const;

  bool failed() const { return segment_.header().first_to_fail.load() != 0; }
  // Throws the first failure of any rank, so that all of them name the same cause.
  void throw_if_failed() const {
    if (failed()) throw first_failure();
  }
  // Publishes this rank's failure unless there is one already, and wakes every rank.
  void report(const Error& cause);

  WaitNode& own_node() override { return segment_.rank_state(rank_).waits; }

  void publish(uint64_t word) override {
    segment_.rank_state(rank_).published.store(word, std::memory_order_relaxed);
  }
  uint64_t fetch(int peer) override { return segment_.rank_state(peer).published; }
  bool is_passive() const override { return true; }

 private:
  void avoid_shared_core() const;
  std::vector<int> probe(int first) override;
  Error first_failure() const;
  void wake_all() const;

  std::unique_ptr<Host> host_;
  int rank_;
  int size_;
  Segment segment_;
  Contention contention_ = Contention::kCores;
  std::mutex report_mutex_;
};

}  // namespace goc10d::local
