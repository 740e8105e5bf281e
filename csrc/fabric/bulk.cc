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
    connection->clear_to_send = {from.group, group.rank, receive.tag, 0};
    group.receiving[match] = connection->id;
  }
  connection->bulks.push_back(&receive);
  receive.connection = connection;
  if (connection->clear_to_send.transfers++ == 0 && connection->ready) {
    asking_.push_back(connection->id);
  }
  if (fresh) connect(*connection, group, receive.peer);
}

void Connections::post_bulk_receives(Connection& connection) {
  Endpoint& endpoint = *connection.endpoint;
  const ClearToSend& clear = connection.asked.emplace_back(connection.clear_to_send);
  connection.clear_to_send.transfers = 0;
  bool ok = true;
  for (size_t i = connection.bulks.size() - clear.transfers; i < connection.bulks.size(); i++) {
    Span span = connection.bulks[i]->span;
    ok = ok && endpoint.receive(span.data, span.bytes, context(connection, false));
  }
  if (!ok || !endpoint.send(&clear, sizeof clear, context(connection, true))) lose(connection);
}

void Connections::start_send(Bulk& send) {
  Group& group = groups_.at(send.group);
  Match match{send.peer, send.tag};
  auto cleared = take_oldest(group.cleared, match);
  if (cleared.empty()) {
    group.sends.emplace(match, &send);
  } else if (Connection* connection = find_connection(cleared.mapped())) {
    queue_bulk_send(*connection, send);
  } else {
    end(send, Request::kBroken);
  }
}

void Connections::expect_clear_to_send(Connection& connection) {
  if (!connection.endpoint->receive(&connection.clear_to_send, sizeof(ClearToSend),
                                    context(connection, false))) {
    lose(connection);
  }
}

void Connections::on_clear_to_send(Connection& connection) {
  auto [id, receiver, tag, transfers] = connection.clear_to_send;
  Group* group = find_group(id);
  if (group == nullptr || transfers > remote::kMostPending) return lose(connection);
  Match match{receiver, tag};
  for (uint64_t i = 0; i < transfers; i++) {
    if (auto send = take_oldest(group->sends, match)) {
      queue_bulk_send(connection, *send.mapped());
    } else {
      group->cleared.emplace(match, connection.id);
    }
  }
  expect_clear_to_send(connection);
}

void Connections::queue_bulk_send(Connection& connection, Bulk& send) {
  connection.bulks.push_back(&send);
  send.connection = &connection;
  cleared_sends_.emplace_back(connection.id, send.span);
}

// A transfer that has been abandoned since has taken its connection with it.
void Connections::post_bulk() {
  for (uint64_t id : asking_) {
    if (Connection* connection = find_connection(id)) post_bulk_receives(*connection);
  }
  asking_.clear();
  for (auto [id, span] : cleared_sends_) {
    Connection* connection = find_connection(id);
    if (connection == nullptr) continue;
    if (!connection->endpoint->send(span.data, span.bytes, context(*connection, true))) {
      lose(*connection);
    }
  }
  cleared_sends_.clear();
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
