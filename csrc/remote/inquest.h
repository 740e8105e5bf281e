// Finds the rank at fault when a link drops or a deadline passes.
#pragma once

#include <algorithm>

#include "core/text.h"
#include "remote/mesh.h"

namespace goc10d::remote {

// How long news may trail the loss of a link that it explains, and a pong its ping.
constexpr std::chrono::milliseconds kNewsDelay{500};

// Throws the reason why the link to the peer went down.
[[noreturn]] inline void explain_cut(Mesh& mesh, int peer) {
  mesh.await(kNewsDelay, [&](News& news) {
    return news.any_failed() || news[peer].presence != Presence::kPresent;
  });
  mesh.with_news([&](const News& news) {
    news.throw_if_failed();
    news.throw_if_gone(peer);
  });
  throw Error(Code::kPeerLost, text("the link to rank ", peer, " broke"), peer);
}

// Throws for a deadline that has passed. The rank that was waited for may itself be waiting, so
// this blames a rank that does not answer, such as a stopped one, if there is one. Call it once.
[[noreturn]] inline void explain_deadline(Mesh& mesh, const Error& deadline) {
  mesh.pump();
  mesh.with_news([](const News& news) { news.throw_if_failed(); });
  // Where letters need pumping, a rank that merely computes is silent too.
  if (mesh.transport().needs_pumping()) throw deadline;
  Mesh::Turn(mesh).post(mesh.everyone(), Letter::kPing);
  Members silent;
  mesh.await(kNewsDelay, [&](News& news) {
    silent.clear();
    for (int peer : mesh.everyone()) {
      bool present = news[peer].presence == Presence::kPresent;
      if (peer != mesh.rank() && present && !news[peer].answered) silent.push_back(peer);
    }
    return silent.empty();
  });
  if (silent.empty() || std::count(silent.begin(), silent.end(), deadline.peer()) != 0) {
    throw deadline;
  }
  throw Error(Code::kDeadline,
              text(deadline.what(), ", while rank ", silent[0], " does not answer"), silent[0]);
}

}  // namespace goc10d::remote
