// The bulk connections.
#include <algorithm>
#include <utility>

#include "fabric/connections.h"

namespace goc10d::fabric {
namespace {

using remote::Request;

template <class Multimap>
typename Multimap::node_type take_oldest(Multimap& map, const typename Multimap::key_type& key) {
  auto oldest = map.lower_bound(key);
  if (oldest == map.end() || oldest->first != key) return {};
  return map.extract(oldest);
}

}  // namespace

void Connections::start_receive(Bulk& receive) {
  Group& group = groups_.at(receive.group);
  const Address& from = group.members[receive.peer];
  std::vector<Connection*>& idle = processes_[from.process].idle;
  Match match{receive.peer, receive.tag};
  Connection* connection = nullptr;
  bool fresh = false;
  if (auto earlier = group.receiving.find(match); earlier != group.receiving.end()) {
    // On another connection it would get the data of an earlier receive.
    connection = find_connection(earlier->second);
    if (connection == nullptr) return end(receive, Request::kBroken);
  } else {
    fresh = idle.empty();
    connection = fresh ? &open(Connection::kBulkIn, from.process, nullptr) : idle.back();
    if (!fresh) idle.pop_back();
    connection->clear_to_send = {from.group, group.rank, receive.tag};
    group.receiving[match] = connection->id;
  }
  connection->bulks.push_back(&receive);
  receive.connection = connection;
  if (fresh) return connect(*connection, from);
  if (connection->ready && !post_bulk_receive(*connection, receive)) lose(*connection);
}

// One buffer serves for every ClearToSend, because those that are on their way together are equal.
void Connections::start_bulk(Connection& connection) {
  bool ok = true;
  for (const Bulk* receive : connection.bulks) ok = ok && post_bulk_receive(connection, *receive);
  if (connection.role == Connection::kBulkOut) {
    for (size_t i = 0; i < remote::kMostPending; i++) ok = ok && expect_clear_to_send(connection);
  }
  if (!ok) lose(connection);
}

bool Connections::post_bulk_receive(Connection& connection, const Bulk& receive) {
  Endpoint& endpoint = *connection.endpoint;
  return endpoint.receive(receive.span.data, receive.span.bytes, context(connection, false)) &&
         endpoint.send(&connection.clear_to_send, sizeof(ClearToSend), context(connection, true));
}

void Connections::start_send(Bulk& send) {
  Group& group = groups_.at(send.group);
  Match match{send.peer, send.tag};
  auto cleared = take_oldest(group.cleared, match);
  if (cleared.empty()) {
    group.sends.emplace(match, &send);
  } else if (Connection* connection = find_connection(cleared.mapped())) {
    post_bulk_send(*connection, send);
  } else {
    end(send, Request::kBroken);
  }
}

bool Connections::expect_clear_to_send(Connection& connection) {
  return connection.endpoint->receive(&connection.clear_to_send, sizeof(ClearToSend),
                                      context(connection, false));
}

void Connections::on_clear_to_send(Connection& connection) {
  auto [id, receiver, tag] = connection.clear_to_send;
  Group* group = find_group(id);
  if (group == nullptr) return lose(connection);
  // An endpoint that refuses it has been shut down, which the send finds out too.
  expect_clear_to_send(connection);
  Match match{receiver, tag};
  auto send = take_oldest(group->sends, match);
  if (!send.empty()) return post_bulk_send(connection, *send.mapped());
  group->cleared.emplace(match, connection.id);
}

void Connections::post_bulk_send(Connection& connection, Bulk& send) {
  connection.bulks.push_back(&send);
  send.connection = &connection;
  if (!connection.endpoint->send(send.span.data, send.span.bytes, context(connection, true))) {
    lose(connection);
  }
}

void Connections::on_bulk_ended(Connection& connection) {
  Bulk& oldest = *connection.bulks.front();
  connection.bulks.pop_front();
  if (connection.role == Connection::kBulkIn && connection.bulks.empty()) {
    groups_.at(oldest.group).receiving.erase({oldest.peer, oldest.tag});
    processes_[connection.process].idle.push_back(&connection);
  }
  end(oldest, Request::kDone);
}

void Connections::end(Bulk& bulk, Request::State state) {
  deliveries.push_back({Delivery::kWake, bulk.group, bulk.peer, {}});
  bulk.connection = nullptr;
  bulk.state = state;  // last, because its owner may then destroy it
}

// A send may have ended unnoticed. Its receiver then counts on the connection for other groups.
void Connections::abandon(Bulk& bulk) {
  while (bulk.state == Request::kPending && read_completions()) {
  }
  if (bulk.state != Request::kPending) return;
  if (bulk.connection != nullptr) return lose(*bulk.connection);
  // No later send may take its place.
  std::multimap<Match, Bulk*>& sends = groups_.at(bulk.group).sends;
  auto [first, last] = sends.equal_range({bulk.peer, bulk.tag});
  std::for_each(first, last, [&](const auto& send) { end(*send.second, Request::kBroken); });
  sends.erase(first, last);
}

}  // namespace goc10d::fabric
