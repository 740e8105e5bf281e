#include "mpi/channel.h"

namespace goc10d::mpi {

using remote::Letter;

constexpr int kLetterTag = 0;

Channel::Channel(Handle comm, int size) : comm_(comm), outboxes_(size), goodbyes_due_(size - 1) {}

bool Channel::done(Handle& request) const {
  if (request == 0) return true;
  int flag = 0;
  Status status;
  mpi_.check(mpi_.test(&request, &flag, &status), "MPI_Test");
  if (flag != 0) request = 0;
  return flag != 0;
}

Letter& Channel::next_letter(int peer) {
  Outbox& outbox = outboxes_[peer];
  // The peer has read the slot's last letter, so MPI has at most to notice that.
  while (!done(outbox.requests[outbox.sent % Letter::kSlots])) {
  }
  return outbox.slots[outbox.sent];
}

void Channel::send_letter(int peer) {
  Outbox& outbox = outboxes_[peer];
  const Letter& letter = outbox.slots[outbox.sent];
  Handle& request = outbox.requests[outbox.sent++ % Letter::kSlots];
  mpi_.check(mpi_.isend(&letter, static_cast<int>(letter.bytes), mpi_.byte, peer, kLetterTag, comm_,
                        &request),
             "MPI_Isend");
}

void Channel::pump(remote::Inbox* inbox) {
  while (goodbyes_due_ > 0) {
    if (receive_ == 0) {
      mpi_.check(mpi_.irecv(&incoming_[0], Letter::kMaxBytes, mpi_.byte, mpi_.any_source,
                            kLetterTag, comm_, &receive_),
                 "MPI_Irecv");
    }
    if (!done(receive_)) return;
    if (incoming_[0].type == Letter::kGoodbye) goodbyes_due_--;
    if (inbox != nullptr) inbox->deliver(incoming_[0]);
  }
}

bool Channel::try_close() {
  pump(nullptr);
  bool idle = goodbyes_due_ == 0;
  for (Outbox& outbox : outboxes_) {
    for (Handle& request : outbox.requests) idle = done(request) && idle;
  }
  if (idle) mpi_.check(mpi_.comm_free(&comm_), "MPI_Comm_free");
  return idle;
}

}  // namespace goc10d::mpi
