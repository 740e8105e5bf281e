#include "core/errors.h"

#include <cerrno>
#include <cstring>
#include <new>
#include <system_error>

#include "core/text.h"

namespace goc10d {

void refuse(const char* complaint) { throw Error(Code::kInvalid, complaint); }

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Code::kInternal, "out of memory"};
  } catch (const std::exception& error) {
    return {Code::kInternal, error.what()};
  } catch (...) {
    return {Code::kInternal, "unknown exception"};
  }
}

Error os_error(const std::string& what) {
  return {Code::kUnavailable, text(what, ": ", std::generic_category().message(errno))};
}

Error relayed(const Error& cause, int origin, int self) {
  if (cause.origin() != kNoRank) return cause;  // the origin only passed it on
  switch (cause.code()) {
    case Code::kMismatch:
    case Code::kPeerLost:
      return {cause.code(), cause.what(), cause.peer() == self ? origin : cause.peer(), origin};
    case Code::kClosed:
      return {Code::kPeerLost, text("rank ", origin, " closed the group"), origin, origin};
    case Code::kDeadline:
      return {Code::kDeadline, text("rank ", origin, " gave up ", cause.what()), cause.peer(),
              origin};
    case Code::kCancelled:
      return {Code::kAborted, text("rank ", origin, " was cancelled ", cause.what()), origin,
              origin};
    default:
      return {Code::kAborted, text("rank ", origin, " failed: ", cause.what()), origin, origin};
  }
}

Report Report::of(const Error& error) {
  Report report{error.code(), error.peer(), error.origin(), {}};
  std::string_view(error.what()).copy(report.message.data(), report.message.size() - 1);
  return report;
}

Error Report::error() const {
  return {code, {message.data(), strnlen(message.data(), message.size())}, peer, origin};
}

bool FirstError::set(const Error& error) {
  std::lock_guard lock(mutex_);
  if (!error_) error_ = error;
  return !is_set_.exchange(true, std::memory_order_release);
}

void FirstError::rethrow() const { throw Error(error_.value()); }

}  // namespace goc10d
