#include "core/wait_graph.h"

#include <algorithm>
#include <thread>

#include "core/text.h"
#include "core/timeouts.h"

namespace goc10d {
namespace {

Error follow_edges(const Error& deadline, const std::vector<int>& awaited) {
  auto blame = [&](int rank, const auto&... reason) {
    return Error(Code::kDeadline, text(deadline.what(), reason...), rank);
  };
  int end = deadline.peer();
  if (end >= static_cast<int>(awaited.size())) return deadline;  // a C caller's mistake
  for (size_t hops = 0; hops < awaited.size() && awaited[end] >= 0; hops++) end = awaited[end];

  // A chain can also end at a rank that waits for a stopped one in another group.
  auto silent = std::find(awaited.begin(), awaited.end(), WaitGraph::kSilent);
  if (awaited[end] != WaitGraph::kSilent && silent != awaited.end()) {
    end = static_cast<int>(silent - awaited.begin());
    return blame(end, ", while rank ", end, " does not answer");
  }
  if (awaited[end] >= 0) return blame(deadline.peer(), "; the ranks wait for each other");
  return end == deadline.peer() ? deadline : blame(end, "; the chain of waits ends at rank ", end);
}

}  // namespace

Error WaitGraph::explain(const Error& error) {
  if (error.code() != Code::kDeadline || error.origin() != kNoRank || error.peer() < 0)
    return error;
  std::lock_guard lock(mutex_);
  try {
    if (!explained_) {
      std::vector<int> awaited = probe(error.peer());
      explained_ = follow_edges(restate(error), awaited);
    }
  } catch (const Error& earlier) {
    explained_ = earlier;
  }
  return *explained_;
}

Error WaitGraph::explain_anew(const Error& deadline, int rank) {
  std::vector<int> awaited = probe(deadline.peer());
  // A rank that waits for this one often has the same deadline, and needs this edge for its chain.
  if (std::find(awaited.begin(), awaited.end(), rank) != awaited.end()) {
    std::this_thread::sleep_for(timeouts::kKeepEdge);
  }
  return follow_edges(deadline, awaited);
}

}  // namespace goc10d
