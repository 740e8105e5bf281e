// How ranks learn that they are all in the same call.
//
// In the round of distance d = 1, 2, 4, ..., each member sends its Signature to the member d places
// on, and compares that of the member d places back. So after ceil(log2 P) rounds each has heard
// from all, through others. The pattern is the same for every call, which is why calls that differ
// still meet. A short call's data rides in the same messages (bruck.h).
//
// A one-way pass, for a short call with a root, leaves out the messages that would carry no data.
// So a member that only gives does not wait, and one that takes compares before it copies. After
// so many calls or bytes a pass is a full one again, which bounds the unread messages and compares
// all calls since the last (call_log.h). Members that differ might wait for each other in silence,
// so one that has waited for a tick sends its neighbours a notice of its calls.
//
// A member that is ahead may wait for many calls of a slow one, and each gets the whole timeout. So
// a member tells its neighbours when it begins a one-way pass, and one that waits for it restarts
// its deadline and tells its own. That cannot go round in a circle: if the calls agree, each member
// waits for one that is in an earlier round.
#pragma once

#include <vector>

#include "remote/call_log.h"
#include "remote/control_plane.h"

namespace goc10d::remote {

// Some ranks of a group, in one of its steps.
struct Team {
  const Members& members;
  int self;  // this rank's position among them
  const Signature& signature;
  const WaitContext& ctx;
  bool runs_ahead = false;  // whether a member that only gives may do so

  int size() const { return static_cast<int>(members.size()); }
  int shifted(int position, int distance) const { return shift(position, distance, size()); }
  int rank_at(int distance) const { return members[shifted(self, distance)]; }
};

// One thread at a time uses it.
class Dissemination {
 public:
  explicit Dissemination(ControlPlane& control)
      : control_(control), log_(control.rank()), peers_(control.everyone().size()) {}

  // Returns once the members that this one depends on have arrived with the same signature. Each
  // round sends give(distance), which comes from new_round, and then calls take(distance, message).
  // `one_way_bytes` is the longest payload if the pass may be one-way, and else 0. In that case
  // only those messages travel for which has_data(sender, distance) holds, which comes before each
  // give and take.
  template <class HasData, class Give, class Take>
  void run(const Team& team, size_t one_way_bytes, HasData has_data, Give give, Take take) {
    begin(team, one_way_bytes);
    for (int distance = 1; distance < team.size(); distance *= 2) {
      if (has_data(team.self, distance) || !one_way_) send(team, distance, give(distance));
      if (has_data(team.shifted(team.self, -distance), distance) || !one_way_) {
        take(distance, receive(team, distance));
      }
    }
    end(team);
  }
  Message new_round(int distance, size_t payload_bytes) {
    return log_.new_round(distance, one_way_ ? Round::kOneWay : Round::kFull, payload_bytes);
  }

  // Returns once all members have arrived with the same signature.
  void barrier(const Team& team) {
    run(
        team, 0, [](int, int) { return false; },
        [&](int distance) { return new_round(distance, 0); }, [](int, const Message&) {});
  }

  // Follows a barrier, and returns on all members or on none. Without it, a rank could enter a
  // transfer that cannot be left on the strength of a message whose sender has since given up.
  void commit(const Team& team);

  // Whether there are calls that not all members have compared yet.
  bool is_ahead() const { return log_.size() > 0; }

  // Whether the peer is known to have taken all that this rank gave it.
  bool has_taken_all(int peer) const { return peers_[peer].given_in == 0; }

  // For a rank that is leaving. They throw for data that it has not taken, and for data of its own
  // that a peer which has left did not, or may not have.
  void check_untaken();
  void check_undelivered();

 private:
  // The one-way passes between two full ones carry at most this much from one member to another.
  static constexpr size_t kMostBytesAhead = 2 << 20;

  struct Peer {
    Signature seen;             // the call that it was last seen in
    Signature given;            // the last call in which it got a round of a one-way pass
    uint32_t one_way_sent = 0;  // such rounds; it wraps around
    size_t given_in = 0;  // the log's size in that call, until the peer is known to be past it
  };

  void begin(const Team& team, size_t one_way_bytes);
  void send(const Team& team, int distance, Message round);
  Message receive(const Team& team, int distance);
  Message take_round(PeerStates::Peer& from, int peer);
  Error late(Code why, int peer) const;
  void send_notices(const Team& team);
  void send_progress(const Team& team);
  void check_senders(PeerStates& states, const Team& team, int distance) const;
  void flush(const Team& team);
  void end(const Team& team);

  ControlPlane& control_;
  CallLog log_;
  std::vector<Peer> peers_;
  size_t bytes_ahead_ = 0;
  RateLimit progress_sent_;
  // These three describe the current pass.
  bool unfinished_ = false;
  bool one_way_ = false;
  bool has_taken_ = false;
};

}  // namespace goc10d::remote
