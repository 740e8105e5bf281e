// Making and losing connections, and reading libfabric's queues.
#include "fabric/connections.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace goc10d::fabric {
namespace {

// What a request to connect carries.
struct Greeting {
  uint64_t from;
  uint64_t to;  // a listener at a port that another has left must not answer for it
  uint64_t bulk;
};

template <class Data>
Data data_of(const Domain::Event& event) {
  Data data;
  static_assert(sizeof data <= sizeof event.data);
  std::memcpy(&data, event.data.data(), sizeof data);
  return data;
}

uint64_t random_id() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

}  // namespace

Connections::Connections(const std::string& address) : domain_(address), id_(random_id()) {}

Address Connections::add_group() {
  groups_[++last_group_];
  return {id_, last_group_, domain_.name()};
}

void Connections::set_members(uint32_t group, int rank, std::vector<Address> members,
                              Clock::duration host_timeout) {
  Group& ours = groups_.at(group);
  ours.rank = rank;
  ours.host_timeout = host_timeout;
  ours.unflushed.resize(members.size());
  ours.members = std::move(members);
}

void Connections::remove_group(uint32_t group) {
  for (auto [match, id] : groups_.at(group).cleared) {
    if (Connection* connection = find_connection(id)) close(*connection);
  }
  groups_.erase(group);
}

Connections::Group* Connections::find_group(uint32_t group) {
  auto found = groups_.find(group);
  return found != groups_.end() ? &found->second : nullptr;
}

Connections::Connection* Connections::find_connection(uint64_t id) {
  auto found = connections_.find(id);
  return found != connections_.end() ? &found->second : nullptr;
}

Connections::Connection& Connections::open(Connection::Role role, uint64_t process,
                                           abi::fi_info* request) {
  Endpoint endpoint = domain_.open_endpoint(request);
  Connection& connection = connections_[++last_connection_];
  connection.id = last_connection_;
  connection.role = role;
  connection.process = process;
  set_endpoint(connection, std::move(endpoint));
  return connection;
}

void Connections::set_endpoint(Connection& connection, Endpoint endpoint) {
  new_sockets_ = true;
  if (connection.endpoint) by_endpoint_.erase(connection.endpoint->fid());
  by_endpoint_[endpoint.fid()] = &connection;
  connection.endpoint = std::move(endpoint);
}

void Connections::request(Connection& connection) {
  Greeting greeting{id_, connection.process, connection.role != Connection::kControl};
  int error = connection.endpoint->connect(attempts_.at(connection.id).name, greeting);
  if (error != 0) on_failed_try(connection, error);
}

// The answer says whether the other end is to send through the connection.
void Connections::accept(Domain::Event& event) {
  auto greeting = data_of<Greeting>(event);
  if (greeting.to != id_) return domain_.reject(*event.request);
  Connection* connection = nullptr;
  try {
    connection = &open(greeting.bulk != 0 ? Connection::kBulkOut : Connection::kControl,
                       greeting.from, event.request.get());
  } catch (const Error&) {
    return;  // libfabric has closed the socket, so the other end reports it
  }
  bool wanted = greeting.bulk != 0 || adopt(*connection);
  connection->wanted = wanted;
  if (!connection->endpoint->accept(uint8_t{wanted})) lose(*connection);
}

void Connections::on_event(Domain::Event& event) {
  if (event.type == abi::kConnReq) return accept(event);
  // What came through a connection is read before its end.
  while (event.type == abi::kShutdown && read_completions()) {
  }
  auto found = by_endpoint_.find(event.endpoint);
  if (found == by_endpoint_.end()) return;
  Connection& connection = *found->second;
  if (event.type != abi::kConnected) {
    return attempts_.count(connection.id) != 0 ? on_failed_try(connection, event.error)
                                               : lose(connection);
  }
  has_connected_ = true;
  if (attempts_.erase(connection.id) != 0) processes_[connection.process].failed_connection.clear();
  connection.ready = connection.wanted.value_or(data_of<uint8_t>(event) != 0);
  if (connection.role == Connection::kControl) return start_control(connection);
  connection.role == Connection::kBulkIn ? post_bulk_receives(connection)
                                         : expect_clear_to_send(connection);
}

bool Connections::read_completions() {
  domain_.read_completions(completions_);
  for (auto [context, ok, bytes] : completions_) {
    Connection* connection = find_connection(context >> 1);
    bool sending = (context & 1) != 0;
    if (connection == nullptr) continue;
    if (connection->role == Connection::kControl && sending) {
      on_message_sent(*connection, ok);  // after an error there may still be messages to read
    } else if (!ok) {
      lose(*connection);
    } else if (connection->role == Connection::kControl) {
      on_message_received(*connection, bytes);
    } else if (sending == (connection->role == Connection::kBulkOut)) {
      on_bulk_ended(*connection);
    } else if (sending) {
      connection->asked.pop_front();
    } else {
      on_clear_to_send(*connection);
    }
  }
  return !completions_.empty();
}

bool Connections::progress(bool with_events) {
  post_bulk();
  bool any = read_completions();
  if (!with_events) return any;
  for (std::optional<Domain::Event> event; (event = domain_.read_event()); any = true) {
    on_event(*event);
  }
  if (is_connecting()) continue_attempts();
  // Once for many, since it looks at every descriptor of the process.
  if (std::exchange(new_sockets_, false)) domain_.close_sockets_on_exec();
  return any;
}

void Connections::close(Connection& connection) {
  if (connection.role == Connection::kBulkIn) {
    std::vector<Connection*>& idle = processes_[connection.process].idle;
    idle.erase(std::remove(idle.begin(), idle.end(), &connection), idle.end());
  }
  attempts_.erase(connection.id);
  by_endpoint_.erase(connection.endpoint->fid());
  connections_.erase(uint64_t{connection.id});
}

void Connections::lose(Connection& connection) {
  if (connection.role == Connection::kControl) lose_control(connection);
  std::deque<Bulk*> bulks = std::move(connection.bulks);
  close(connection);
  for (Bulk* bulk : bulks) end(*bulk, remote::Request::kBroken);
}

}  // namespace goc10d::fabric
