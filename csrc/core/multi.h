// Collectives on several tensors per rank, which act like those of a group with a member for each.
//
// A rank folds or gathers a window of its tensors in scratch memory on the device of its first one,
// runs the flat collective on that, and copies the result out. So the traffic between ranks does
// not grow with the number of tensors that a reduction or a broadcast has.
#pragma once

#include "core/call.h"
#include "core/chunker.h"
#include "core/copy_engine.h"

namespace goc10d {

// Runs a checked call of form kMulti.
void run_multi(Chunker& chunker, Buffer& scratch, Step& step, const WaitContext& ctx);

}  // namespace goc10d
