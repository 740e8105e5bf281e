// Groups tensors into buckets, for coalesced calls and for data-parallel training.
#pragma once

#include <cstddef>
#include <vector>

#include "core/call.h"

namespace goc10d {

// The indices of its tensors, ascending.
using Bucket = std::vector<size_t>;

// Follows PyTorch's rule. Each dtype and device has one open bucket, which closes once it reaches
// its limit; the next bucket of that kind takes the next limit, and the last limit repeats.
// Buckets come in the order of their first tensors. limits_bytes must not be empty.
std::vector<Bucket> assign_buckets(Tensors tensors, const std::vector<size_t>& limits_bytes);

}  // namespace goc10d
