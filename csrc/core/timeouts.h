// Every fixed time limit of the C++ library, the shortest first. Those of the Go side are in
// internal/timeouts.
#pragma once

#include <chrono>

namespace goc10d::timeouts {

// How often a waiting call looks at its peers, its deadline and its caller's interrupt.
constexpr std::chrono::milliseconds kTick{20};

// How long a failed call waits for a peer to stop touching its tensor, before it unmaps the tensor
// from that peer.
constexpr std::chrono::milliseconds kPeerAccess{100};

// How long a transfer stays in the wait-for graph after its deadline, if a peer waits for its rank.
constexpr std::chrono::milliseconds kKeepEdge{100};

// The least time between two messages that only show a rank on another host that a peer is catching
// up on its calls, or that its data is arriving.
constexpr std::chrono::milliseconds kProgress{100};

// The pause before fabric tries again to connect over a link that is down.
constexpr std::chrono::milliseconds kReconnect{250};

// How long a rank waits to learn the cause of a failure: for the message that explains a broken
// link, or for the answers of its peers after a deadline. It spans many ticks.
constexpr std::chrono::milliseconds kRootCause{500};

// How long a leaving rank waits for its peers to answer its goodbye, once nothing moves.
constexpr std::chrono::seconds kGoodbye{1};

// How long a call may go on after a peer, which had done its part in it, has failed or left.
constexpr std::chrono::seconds kFinishCall{2};

// How long closing a group waits for NCCL to destroy its communicators.
constexpr std::chrono::seconds kNcclTeardown{3};

// Takes the place of kGoodbye for a rank that has given data, which may be lost if it leaves. A
// longer host timeout takes its place in turn, so that the data outlasts a link that is down.
constexpr std::chrono::seconds kDelivery{5};

// The default time after which a host that does not answer a connection counts as unreachable.
constexpr std::chrono::seconds kHost{20};

// How long Gloo may take to connect two ranks that are both known to be there.
constexpr std::chrono::seconds kGlooConnect{30};

}  // namespace goc10d::timeouts
