//go:build !gloo

#include "core/text.h"
#include "gloo/backend.h"

namespace goc10d::gloo {
namespace {

[[noreturn]] void refuse() {
  throw Error(Code::kUnavailable, text("this program was built without Gloo: ", kHowToBuild));
}

}  // namespace

bool built() { return false; }
std::string version() { refuse(); }
std::unique_ptr<remote::RemoteGroup> join(const Membership& /*membership*/) { refuse(); }
std::unique_ptr<ProcessGroup> join_pytorch(const Membership& /*membership*/, int /*major*/) {
  refuse();
}

}  // namespace goc10d::gloo
