// A group's communicator, and the control messages that travel on it.
#pragma once

#include <array>
#include <vector>

#include "mpi/library.h"
#include "remote/transport.h"

namespace goc10d::mpi {

// It outlives its group until every peer's goodbye has come: MPI reuses the id of a freed
// communicator, and would hand a straggling control message to the next. One thread at a time uses
// it.
class Channel {
 public:
  Channel(Handle comm, int size);

  Handle comm() const { return comm_; }

  remote::ControlMessage& next_message(int peer);
  void send_message(int peer);
  bool arrivals_pending();
  // For a channel that no ControlPlane has used, which otherwise sends them.
  void send_goodbyes(int rank);

  // Hands the control messages that have come to the inbox, or drops them if it is null.
  void progress(remote::Inbox* inbox);

  // Frees the communicator and returns true, once no control message is on its way.
  bool try_close();

 private:
  struct Outbox {
    remote::Slots slots{remote::ControlMessage::kSlots};
    std::array<Handle, remote::ControlMessage::kSlots> requests{};  // 0 when there is none
    uint64_t sent = 0;
  };

  bool done(Handle& request) const;
  bool start_receive();

  const Library& mpi_ = library();
  Handle comm_;
  std::vector<Outbox> outboxes_;
  remote::Slots incoming_{1};
  Handle receive_ = 0;
  int goodbyes_due_;
};

}  // namespace goc10d::mpi
