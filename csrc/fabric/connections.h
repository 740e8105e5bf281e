// The connections between this process and others, which all its groups share.
//
// Two processes have one control connection, made by the first message of either. Bulk data has
// connections of its own, because the only way to take memory back from libfabric is to close the
// endpoint, and that must disturb no other group. The receiver takes an idle one or makes another,
// posts its memory, and sends a ClearToSend through it. Further receives with the same tag
// queue up on it in the same way. So it serves one tag at a time, and no data ever arrives
// unexpected.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "fabric/domain.h"
#include "remote/transport.h"

namespace goc10d::fabric {

// Where a rank of a group is.
struct Address {
  uint64_t process;  // random
  uint32_t group;    // that process's number for it
  std::string name;  // of the listener
};

// A control message, or what else a group's Inbox is to hear of.
struct Delivery {
  enum Kind : uint8_t { kMessage, kDisconnect, kWake };

  Kind kind;
  uint32_t group;
  int peer;
  remote::Message message;
};

// One thread at a time uses it.
class Connections {
 public:
  struct Connection;

  // One end of a bulk transfer.
  struct Bulk {
    uint32_t group;
    int peer;
    uint64_t tag;
    Span span;
    Connection* connection = nullptr;
    std::atomic<remote::Request::State> state{remote::Request::kPending};
  };

  explicit Connections(const std::string& address);
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;

  Domain& domain() { return domain_; }

  // A group takes deliveries from when it is added, and sends once it knows its members.
  Address add_group();
  void set_members(uint32_t group, int rank, std::vector<Address> members,
                   Clock::duration host_timeout);
  void remove_group(uint32_t group);

  void send(uint32_t group, int peer, remote::Message message);
  bool flushed(uint32_t group, int peer, remote::Header::Type type);

  // See Transport::failed_connection.
  std::string failed_connection(uint32_t group, int peer);

  void start_send(Bulk& send);
  void start_receive(Bulk& receive);
  void abandon(Bulk& bulk);
  // Bulk transfers wait for this, or for the next progress. So one ClearToSend serves all receives
  // that start together, and goes out before the sends, which libfabric may copy whole before it
  // returns. Two ranks that exchange data would otherwise take turns.
  void post_bulk();

  // Returns whether anything has happened. Connections are made and lost only `with_events`, which
  // costs another system call.
  bool progress(bool with_events);
  // If so, progress has something to do in time, although nothing arrives.
  bool is_connecting() const { return !attempts_.empty(); }
  bool may_sleep() { return asking_.empty() && cleared_sends_.empty() && domain_.may_sleep(); }
  // What the groups have yet to be told, oldest first.
  std::vector<Delivery> deliveries;

  struct ClearToSend {
    uint32_t group;
    int32_t receiver;
    uint64_t tag;
    uint64_t transfers;
  };

  struct Outgoing {
    remote::Message message;
    uint32_t group;
    int peer;
  };

  struct Connection {
    enum Role : uint8_t { kControl, kBulkIn, kBulkOut };

    uint64_t id;
    Role role;
    uint64_t process;            // at the other end
    std::optional<bool> wanted;  // our answer, if we accepted it
    bool ready = false;          // for sending

    std::array<remote::Message, 2> incoming;  // posted in turns
    uint64_t received = 0;
    std::deque<Outgoing> outgoing;  // the first `posted` are with libfabric
    size_t posted = 0;

    ClearToSend clear_to_send{};    // the next to be sent or received
    std::deque<ClearToSend> asked;  // those that are with libfabric
    std::deque<Bulk*> bulks;        // oldest first

    std::optional<Endpoint> endpoint;  // last, so that it closes before its memory goes
  };

 private:
  using Match = std::pair<int, uint64_t>;  // a peer and a tag

  struct Group {
    int rank = 0;
    std::vector<Address> members;
    Clock::duration host_timeout{};
    std::vector<std::array<uint16_t, remote::Header::kTypes>> unflushed;  // by peer and type
    bool flush_awaited = false;
    std::multimap<Match, Bulk*> sends;       // that wait for their ClearToSend
    std::multimap<Match, uint64_t> cleared;  // the connections of those that came first
    std::map<Match, uint64_t> receiving;     // the connections of pending or broken receives
  };

  struct Process {
    Connection* control = nullptr;
    std::vector<Connection*> idle;  // for receiving
    std::string failed_connection;
  };

  // A connection of ours that the other process has yet to accept.
  struct Attempt {
    std::string name;            // of its listener
    Clock::time_point deadline;  // for its host to answer
    int error = 0;               // of the last try, if that has failed
    Clock::time_point next_try;
  };

  // The contexts of operations name their connection by its id, since they may outlive it.
  static uintptr_t context(const Connection& connection, bool sending) {
    return connection.id << 1 | (sending ? 1 : 0);
  }

  // connections.cc
  Connection& open(Connection::Role role, uint64_t process, abi::fi_info* request);
  void set_endpoint(Connection& connection, Endpoint endpoint);
  void request(Connection& connection);
  void accept(Domain::Event& event);
  void on_event(Domain::Event& event);
  bool read_completions();
  void close(Connection& connection);
  void lose(Connection& connection);
  Group* find_group(uint32_t group);
  Connection* find_connection(uint64_t id);

  // attempts.cc
  void connect(Connection& connection, const Group& group, int peer);
  void on_failed_try(Connection& connection, int error);
  void give_up(Connection& connection, int error);
  void continue_attempts();
  void try_again(Connection& connection);

  // control.cc
  bool adopt(Connection& accepted);
  void start_control(Connection& connection);
  void post_receive(Connection& connection, uint64_t number);
  void post_sends(Connection& connection);
  void on_message_sent(Connection& connection, bool ok);
  void on_message_received(Connection& connection, size_t bytes);
  void lose_control(Connection& connection);

  // bulk.cc
  void post_bulk_receives(Connection& connection);
  void expect_clear_to_send(Connection& connection);
  void on_clear_to_send(Connection& connection);
  void queue_bulk_send(Connection& connection, Bulk& send);
  void on_bulk_ended(Connection& connection);
  void end(Bulk& bulk, remote::Request::State state);

  Domain domain_;
  uint64_t id_;
  uint32_t last_group_ = 0;
  uint64_t last_connection_ = 0;
  std::unordered_map<uint32_t, Group> groups_;
  std::unordered_map<uint64_t, Process> processes_;
  std::unordered_map<uint64_t, Connection> connections_;
  std::unordered_map<const abi::fid*, Connection*> by_endpoint_;
  std::unordered_map<uint64_t, Attempt> attempts_;  // by connection
  bool has_connected_ = false;
  std::vector<Domain::Completion> completions_;
  std::vector<uint64_t> asking_;  // the connections with receives to be posted
  std::vector<std::pair<uint64_t, Span>> cleared_sends_;  // with their connections
  bool new_sockets_ = false;
};

}  // namespace goc10d::fabric
