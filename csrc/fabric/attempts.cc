// Connecting to a host that may not answer.
//
// Only the host is timed. Once its kernel has answered, the process may take any time to accept,
// as one does that a debugger has stopped.
#include <algorithm>
#include <cerrno>

#include "fabric/connections.h"
#include "remote/address.h"

namespace goc10d::fabric {
namespace {

// Whether a link that is down for a moment gives that error.
bool is_outage(int error) {
  return error == EHOSTUNREACH || error == EHOSTDOWN || error == ENETUNREACH || error == ENETDOWN ||
         error == ETIMEDOUT;
}

// libfabric does not give out an endpoint's socket.
bool is_unanswered(const std::string& name) {
  std::vector<int> fds = platform::open_descriptors();
  return std::any_of(fds.begin(), fds.end(),
                     [&](int fd) { return platform::connecting_to(fd) == name; });
}

}  // namespace

void Connections::connect(Connection& connection, const Group& group, int peer) {
  attempts_[connection.id] = {group.members[peer].name, Clock::now() + group.host_timeout, 0, {}};
  request(connection);
}

// Until some connection has been made, a wrong address is likelier than an outage.
void Connections::on_failed_try(Connection& connection, int error) {
  Attempt& attempt = attempts_.at(connection.id);
  if (attempt.error != 0) return;  // libfabric may report it twice
  if (!has_connected_ || !is_outage(error)) return give_up(connection, error);
  attempt.error = error;
  attempt.next_try = Clock::now() + timeouts::kReconnect;
}

void Connections::give_up(Connection& connection, int error) {
  processes_[connection.process].failed_connection =
      remote::failed_connection(attempts_.at(connection.id).name, error != 0 ? error : ECONNRESET);
  lose(connection);
}

void Connections::continue_attempts() {
  Clock::time_point now = Clock::now();
  std::vector<uint64_t> due;
  for (const auto& [id, attempt] : attempts_) {
    if (now >= (attempt.error != 0 ? attempt.next_try : attempt.deadline)) due.push_back(id);
  }
  for (uint64_t id : due) {
    Connection& connection = connections_.at(id);
    Attempt& attempt = attempts_.at(id);
    if (attempt.error == 0 && !is_unanswered(attempt.name)) {
      attempt.deadline = Clock::time_point::max();
    } else if (now >= attempt.deadline) {
      give_up(connection, attempt.error != 0 ? attempt.error : ETIMEDOUT);
    } else {
      try_again(connection);
    }
  }
}

void Connections::try_again(Connection& connection) {
  try {
    set_endpoint(connection, domain_.open_endpoint());
  } catch (const Error&) {
    return give_up(connection, attempts_.at(connection.id).error);
  }
  attempts_.at(connection.id).error = 0;
  request(connection);
}

std::string Connections::failed_connection(uint32_t group, int peer) {
  Group* ours = find_group(group);
  return ours != nullptr ? processes_[ours->members[peer].process].failed_connection : "";
}

}  // namespace goc10d::fabric
