#include "mpi/channel.h"

namespace goc10d::mpi {

using remote::ControlMessage;

constexpr int kControlTag = 0;

Channel::Channel(Handle comm, int size) : comm_(comm), outboxes_(size), goodbyes_due_(size - 1) {}

bool Channel::done(Handle& request) const {
  if (request == 0) return true;
  int flag = 0;
  Status status;
  mpi_.check(mpi_.test(&request, &flag, &status), "MPI_Test");
  if (flag != 0) request = 0;
  return flag != 0;
}

ControlMessage& Channel::next_message(int peer) {
  Outbox& outbox = outboxes_[peer];
  // The peer has read the slot's last control message, so MPI has at most to notice that.
  while (!done(outbox.requests[outbox.sent % ControlMessage::kSlots])) {
  }
  return outbox.slots[outbox.sent];
}

void Channel::send_message(int peer) {
  Outbox& outbox = outboxes_[peer];
  const ControlMessage& message = outbox.slots[outbox.sent];
  Handle& request = outbox.requests[outbox.sent++ % ControlMessage::kSlots];
  mpi_.check(mpi_.isend(&message, static_cast<int>(message.bytes), mpi_.byte, peer, kControlTag,
                        comm_, &request),
             "MPI_Isend");
}

void Channel::send_goodbyes(int rank) {
  for (int peer = 0; peer < static_cast<int>(outboxes_.size()); peer++) {
    if (peer == rank) continue;
    next_message(peer) = {ControlMessage::kGoodbye, rank, sizeof(ControlMessage), 0};
    send_message(peer);
  }
}

bool Channel::arrivals_pending() {
  for (Outbox& outbox : outboxes_) {
    for (size_t slot = 0; slot < ControlMessage::kSlots; slot++) {
      Handle& request = outbox.requests[slot];
      if (request != 0 && outbox.slots[slot].type == ControlMessage::kArrival && !done(request))
        return true;
    }
  }
  return false;
}

// A plain receive from any source would be simpler, but in MPICH 5.0 on UCX it never completes if
// its message has already come from another host.
bool Channel::start_receive() {
  int found = 0;
  Handle message = 0;
  Status status;
  // A probe that finds nothing reads the network, for the next one to look at.
  for (int probes = 0; probes < 2 && found == 0; probes++) {
    mpi_.check(mpi_.improbe(mpi_.any_source, kControlTag, comm_, &found, &message, &status),
               "MPI_Improbe");
  }
  if (found == 0) return false;
  mpi_.check(mpi_.imrecv(&incoming_[0], ControlMessage::kMaxBytes, mpi_.byte, &message, &receive_),
             "MPI_Imrecv");
  return true;
}

void Channel::progress(remote::Inbox* inbox) {
  while (goodbyes_due_ > 0 && (receive_ != 0 || start_receive()) && done(receive_)) {
    if (incoming_[0].type == ControlMessage::kGoodbye) goodbyes_due_--;
    if (inbox != nullptr) inbox->deliver(incoming_[0]);
  }
}

bool Channel::try_close() {
  progress(nullptr);
  bool idle = goodbyes_due_ == 0;
  for (Outbox& outbox : outboxes_) {
    for (Handle& request : outbox.requests) idle = done(request) && idle;
  }
  if (idle) mpi_.check(mpi_.comm_free(&comm_), "MPI_Comm_free");
  return idle;
}

}  // namespace goc10d::mpi
