// The control connections.
#include <algorithm>
#include <utility>

#include "fabric/connections.h"

namespace goc10d::fabric {
namespace {

using remote::Header;
using remote::Message;

// The places in Header::route.
constexpr int kToGroup = 0;
constexpr int kFromGroup = 1;
constexpr int kToRank = 2;

constexpr size_t kBodyBytes = remote::kMaxPrefixBytes + remote::kMaxPayloadBytes;
// A longer message is delivered in its receive buffer, and the connection gets a new one.
constexpr size_t kMostCopiedBytes = 16 << 10;
// Well below the length of any provider's queue.
constexpr size_t kMostPosted = 16;

}  // namespace

void Connections::send(uint32_t group, int peer, Message message) {
  Group& ours = groups_.at(group);
  const Address& to = ours.members[peer];
  Connection*& control = processes_[to.process].control;
  bool first = control == nullptr;
  if (first) control = &open(Connection::kControl, to.process, nullptr);
  message->route = {to.group, group, static_cast<uint32_t>(peer)};
  ours.unflushed[peer].at(message->type)++;
  control->outgoing.push_back({std::move(message), group, peer});
  first ? connect(*control, ours, peer) : post_sends(*control);
}

bool Connections::flushed(uint32_t group, int peer, Header::Type type) {
  Group& ours = groups_.at(group);
  if (ours.unflushed[peer].at(type) == 0) return true;
  ours.flush_awaited = true;
  return false;
}

// When two processes connect to each other at once, the one with the lower id wins. The loser keeps
// its own connection, to learn of a death, until it has accepted the winner's.
bool Connections::adopt(Connection& accepted) {
  Connection*& control = processes_[accepted.process].control;
  if (accepted.process == id_) return true;  // both ends are ours, and this one only receives
  if (control != nullptr && !control->wanted.has_value() && id_ < accepted.process) return false;
  if (control != nullptr && control->ready) {
    lose(*control);  // the other end has given it up
  } else if (control != nullptr) {
    accepted.outgoing = std::move(control->outgoing);
    close(*control);
  }
  control = &accepted;
  return true;
}

void Connections::start_control(Connection& connection) {
  for (uint64_t number = 0; number < connection.incoming.size(); number++) {
    post_receive(connection, number);
  }
  post_sends(connection);
}

// An endpoint that has been shut down refuses it, and may still have completions to be read.
void Connections::post_receive(Connection& connection, uint64_t number) {
  Message& buffer = connection.incoming[number % connection.incoming.size()];
  if (!buffer) buffer = Message(Header::kFrame, kBodyBytes);
  connection.endpoint->receive(&*buffer, sizeof(Header) + kBodyBytes, context(connection, false));
}

// A send that is refused is tried again after the next, or dropped with the connection.
void Connections::post_sends(Connection& connection) {
  while (connection.ready &&
         connection.posted < std::min(connection.outgoing.size(), kMostPosted)) {
    const Header& header = *connection.outgoing[connection.posted].message;
    if (!connection.endpoint->send(&header, header.bytes, context(connection, true))) return;
    connection.posted++;
  }
}

// A message that did not get out is never flushed, so its sender waits to hear of the lost peer.
void Connections::on_message_sent(Connection& connection, bool ok) {
  const Outgoing& oldest = connection.outgoing.front();
  if (Group* group = find_group(oldest.group); group != nullptr && ok) {
    group->unflushed[oldest.peer].at(oldest.message->type)--;
    if (std::exchange(group->flush_awaited, false)) {
      deliveries.push_back({Delivery::kWake, oldest.group, oldest.peer, {}});
    }
  }
  connection.outgoing.pop_front();
  connection.posted--;
  post_sends(connection);
}

void Connections::on_message_received(Connection& connection, size_t bytes) {
  uint64_t number = connection.received++;
  Message& buffer = connection.incoming[number % connection.incoming.size()];
  if (bytes < sizeof(Header) || buffer->bytes != bytes) return lose(connection);
  Header header = *buffer;
  if (find_group(header.route[kToGroup]) != nullptr) {
    deliveries.push_back(
        {Delivery::kMessage, header.route[kToGroup], header.from,
         bytes > kMostCopiedBytes ? std::move(buffer) : Message::copy_of(*buffer)});
  } else if (Connection* back = processes_[connection.process].control;
             back != nullptr && header.type != Header::kGoodbye) {
    // The group has been closed here before the two ranks had anything to do with each other.
    Message goodbye(Header::kGoodbye);
    goodbye->from = static_cast<int32_t>(header.route[kToRank]);
    goodbye->route[kToGroup] = header.route[kFromGroup];
    back->outgoing.push_back({std::move(goodbye), 0, header.from});
    post_sends(*back);
  }
  post_receive(connection, number);
}

// A later message makes a new connection.
void Connections::lose_control(Connection& connection) {
  Connection*& control = processes_[connection.process].control;
  if (control != &connection) return;
  control = nullptr;
  for (const auto& [id, group] : groups_) {
    for (int peer = 0; peer < static_cast<int>(group.members.size()); peer++) {
      if (group.members[peer].process != connection.process || peer == group.rank) continue;
      deliveries.push_back({Delivery::kDisconnect, id, peer, {}});
    }
  }
}

}  // namespace goc10d::fabric
