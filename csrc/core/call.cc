#include "core/call.h"

#include "core/text.h"

namespace goc10d {
namespace {

void check_all(Tensors tensors, const Call& call) {
  for (const Tensor& tensor : tensors) {
    check(tensor);
    if (reduces(call.kind) && !supports(tensor.dtype, call.op)) {
      throw Error(Code::kInvalid,
                  text(name_of(call.op), " is not defined on ", name_of(tensor.dtype)));
    }
  }
}

// Checks a side that has a part for every rank against `own`, the side that has one part.
void check_parts(Tensors parts, const Tensor& own, const Call& call, int size) {
  if (call.form == Form::kList) {
    require(parts.size == static_cast<size_t>(size), "a list needs one tensor per rank");
  } else if (call.kind == Kind::kAllToAll) {
    require(parts.size == 1 && parts[0].count == own.count && own.count % size == 0,
            "dst and src need one length, a multiple of the group's size");
  } else {
    require(parts.size == 1 && parts[0].count % size == 0 && parts[0].count / size == own.count,
            "the flat tensor needs one equal part per rank");
  }
  for (const Tensor& part : parts) require(part.dtype == own.dtype, "the dtypes differ");
  check_all(parts, call);
}

}  // namespace

void check(const Tensor& tensor) {
  if (tensor.device.type != Device::kCpu) {
    throw Error(Code::kUnavailable, "only tensors in host memory are supported");
  }
}

void check(const Call& call, int rank, int size) {
  Kind kind = call.kind;
  if (kind == Kind::kBarrier) return;
  require(!rooted(kind) || (call.root >= 0 && call.root < size), "the root is outside the group");
  if (call.form == Form::kCoalesced) {
    require(kind == Kind::kBroadcast || kind == Kind::kAllReduce,
            "only broadcast and all-reduce can be coalesced");
    require(call.buffer_bytes > 0, "buffer_bytes must be positive");
    return check_all(call.dst, call);
  }
  if (in_place(kind)) {
    require(call.form == Form::kFlat && call.dst.size == 1, "the call takes one tensor, as dst");
    return check_all(call.dst, call);
  }
  Tensors own = dst_per_rank(kind) ? call.src : call.dst;
  require(own.size == 1 || (kind == Kind::kAllToAll && own.size > 0),
          "the side that has one part takes one tensor");
  check_all(own, call);
  if (src_per_rank(kind) && gives(kind, call.root, rank)) check_parts(call.src, own[0], call, size);
  if (dst_per_rank(kind) && takes(kind, call.root, rank)) check_parts(call.dst, own[0], call, size);
}

}  // namespace goc10d
