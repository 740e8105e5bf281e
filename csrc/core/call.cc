#include "core/call.h"

#include "core/process_group.h"
#include "core/stream_events.h"
#include "core/text.h"

namespace goc10d {
namespace {

// Calls visit(tensor) for each tensor that this rank does not ignore.
template <class Visit>
void for_each_used(const Step& step, int rank, Visit visit) {
  if (step.kind != Kind::kGather || rank == step.root) {
    for (const Tensor& tensor : step.operands.dst) visit(tensor);
  }
  if (!in_place(step.kind) && gives(step.kind, step.root, rank)) {
    for (const Tensor& tensor : step.operands.src) visit(tensor);
  }
}

// Checks a side that has a part for every rank against `own`, the side that has one part.
inline void check_parts(Tensors parts, const Tensor& own, const Step& step, int size) {
  if (step.signature.form == Form::kList) {
    require(parts.size == static_cast<size_t>(size), "a list needs one tensor per rank");
  } else if (step.kind == Kind::kAllToAll) {
    require(parts.size == 1 && parts[0].count == own.count && own.count % size == 0,
            "dst and src need one length, a multiple of the group's size");
  } else {
    size_t whole = 0;
    require(parts.size == 1 && !__builtin_mul_overflow(own.count, size, &whole) &&
                parts[0].count == whole,
            "the flat tensor needs one equal part per rank");
  }
  for (const Tensor& part : parts) require(part.dtype == own.dtype, "the dtypes differ");
}

[[gnu::noinline]] void check_multi(const Step& step, int rank, int size) {
  bool gathers = step.kind == Kind::kAllGather;
  require(in_place(step.kind) || gathers || step.kind == Kind::kReduceScatter,
          "gather, scatter and all-to-all take no tensor per device");
  Tensors own = gathers ? step.operands.src : step.operands.dst;
  require(own.size > 0, "the call needs at least one tensor");
  for (const Tensor& tensor : own) {
    require(tensor.dtype == own[0].dtype && tensor.count == own[0].count,
            "a rank's tensors need one dtype and length");
  }
  require(!rooted(step.kind) || rank != step.root || step.operands.root_index < own.size,
          "root_index is outside the root's tensors");
  if (in_place(step.kind)) return;
  Tensors wholes = gathers ? step.operands.dst : step.operands.src;
  require(wholes.size == own.size, "dst and src need the same number of tensors");
  size_t members = size * own.size;
  for (const Tensor& whole : wholes) {
    require(whole.dtype == own[0].dtype, "the dtypes differ");
    require(whole.count % members == 0 && whole.count / members == own[0].count,
            "each flat tensor needs one equal part for every tensor of every rank");
  }
}

[[gnu::noinline]] void check_op(ReduceOp op, DType dtype) {
  if (supports(dtype, op)) return;
  throw Error(Code::kInvalid, text(name_of(op), " is not defined on ", name_of(dtype)));
}

void check_form(const Step& step, int rank, int size) {
  Kind kind = step.kind;
  if (step.signature.form == Form::kMulti) return check_multi(step, rank, size);
  if (step.signature.form == Form::kCoalesced) {
    require(kind == Kind::kBroadcast || kind == Kind::kAllReduce,
            "only broadcast and all-reduce can be coalesced");
    return require(step.operands.buffer_bytes > 0, "buffer_bytes must be positive");
  }
  if (in_place(kind)) {
    return require(step.signature.form == Form::kFlat && step.operands.dst.size == 1,
                   "the call takes one tensor, as dst");
  }
  Tensors own = dst_per_rank(kind) ? step.operands.src : step.operands.dst;
  require(own.size == 1 || (kind == Kind::kAllToAll && own.size > 0),
          "the side that has one part takes one tensor");
  if (src_per_rank(kind) && gives(kind, step.root, rank))
    check_parts(step.operands.src, own[0], step, size);
  if (dst_per_rank(kind) && takes(kind, step.root, rank))
    check_parts(step.operands.dst, own[0], step, size);
}

}  // namespace

void check(const Tensor& tensor) {
  if (tensor.device.host()) return require(tensor.device.index == 0, "the host's index is 0");
  device::Driver& driver = device::open(tensor.device);
  if (tensor.count == 0) return;
  size_t reach = tensor.contiguous() ? tensor.count : 1;
  for (int dim = 0; dim < tensor.dims; dim++)
    reach += (tensor.shape[dim] - 1) * tensor.strides[dim];
  driver.check(tensor.data, reach * size_of(tensor.dtype));
}

bool check(const Step& step, int rank, int size) {
  if (step.kind == Kind::kBarrier) return false;
  require(!rooted(step.kind) || (step.root >= 0 && step.root < size),
          "the root is outside the group");
  check_form(step, rank, size);
  bool on_devices = false;
  for_each_used(step, rank, [&](const Tensor& tensor) {
    if (step.op != ReduceOp::kSum && reduces(step.kind)) check_op(step.op, tensor.dtype);
    if (tensor.device == Device()) return;
    check(tensor);
    on_devices = true;
  });
  return on_devices;
}

void wait_for_owners(const Step& step, int rank, const WaitContext& ctx) {
  StreamEvents queued;
  for_each_used(step, rank, [&](const Tensor& tensor) { queued.record(tensor); });
  queued.wait(ctx);
}

}  // namespace goc10d
