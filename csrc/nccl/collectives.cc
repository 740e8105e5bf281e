#include "nccl/collectives.h"

#include <optional>

#include "kernels/reduce.h"

namespace goc10d::nccl {
namespace {

// The ops that complex numbers have treat both parts alike, so they reduce as pairs of floats.
DType scalar_of(DType dtype) {
  if (dtype == DType::kComplex64) return DType::kFloat32;
  return dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

std::optional<Type> type_of(DType dtype) {
  switch (scalar_of(dtype)) {
    case DType::kBool:
    case DType::kUint8:
      return kUint8;
    case DType::kInt8:
      return kInt8;
    case DType::kInt32:
      return kInt32;
    case DType::kUint32:
      return kUint32;
    case DType::kInt64:
      return kInt64;
    case DType::kUint64:
      return kUint64;
    case DType::kFloat16:
      return kFloat16;
    case DType::kBFloat16:
      return kBfloat16;
    case DType::kFloat32:
      return kFloat32;
    case DType::kFloat64:
      return kFloat64;
    default:
      return std::nullopt;
  }
}

// On bools, "or" is the maximum and "and" the minimum. kPreMulSum is made for each call.
std::optional<Op> op_of(DType dtype, ReduceOp op) {
  bool logical = dtype == DType::kBool;
  switch (op) {
    case ReduceOp::kSum:
      return logical ? kMax : kSum;
    case ReduceOp::kProduct:
      return logical ? kMin : kProd;
    case ReduceOp::kAvg:
      return kAvg;
    case ReduceOp::kMin:
      return kMin;
    case ReduceOp::kMax:
      return kMax;
    case ReduceOp::kBitAnd:
      return logical ? std::optional(kMin) : std::nullopt;
    case ReduceOp::kBitOr:
      return logical ? std::optional(kMax) : std::nullopt;
    default:
      return std::nullopt;
  }
}

// NCCL takes a factor in the type of the elements. The kernels round it: it is 1 times itself.
Op new_pre_mul_sum(Comm comm, DType scalar, double factor) {
  union {
    uint16_t bits;
    float single;
    double full;
  } value{};
  if (scalar == DType::kFloat16) value.bits = 0x3c00;
  if (scalar == DType::kBFloat16) value.bits = 0x3f80;
  if (scalar == DType::kFloat32) value.single = 1;
  if (scalar == DType::kFloat64) value.full = 1;
  auto* bytes = reinterpret_cast<std::byte*>(&value);
  reduce({scalar, ReduceOp::kPreMulSum, 1, &bytes, 1, &bytes, 1, &factor});

  Op op{};
  check(library().red_op_create_pre_mul_sum(&op, bytes, type_of(scalar).value(),
                                            kScalarHostImmediate, comm),
        "ncclRedOpCreatePreMulSum");
  return op;
}

// Makes the NCCL calls of one step.
class Launch {
 public:
  Launch(const Communicator& communicator, const Step& step, int rank, int size)
      : comm_(communicator.handle()),
        stream_(communicator.stream()),
        step_(step),
        rank_(rank),
        size_(size) {}

  // Data that is only moved travels as bytes, so every dtype does.
  void move() const {
    Span own = step_.src[rank_];
    if (step_.kind == Kind::kBroadcast) {
      broadcast_from(step_.root, own, own);
    } else if (step_.kind == Kind::kAllGather && whole(step_.dst)) {
      check(nccl_.all_gather(own.data, step_.dst[0].data, own.bytes, kUint8, comm_, stream_),
            "ncclAllGather");
    } else if (step_.kind == Kind::kAllGather) {
      // Sends would carry a part to another host once for each of its GPUs.
      for (int peer = 0; peer < size_; peer++) broadcast_from(peer, own, step_.dst[peer]);
    } else {
      for (int peer = 0; peer < size_; peer++) exchange(peer);
    }
  }

  void reduce(Op op) const {
    Type type = type_of(step_.dtype).value();
    Span own = step_.dst[rank_];
    if (step_.kind == Kind::kAllReduce) {
      check(nccl_.all_reduce(own.data, own.data, count(own), type, op, comm_, stream_),
            "ncclAllReduce");
    } else if (step_.kind == Kind::kReduce) {
      reduce_to(step_.root, step_.src[rank_], op);
    } else if (whole(step_.src)) {
      check(nccl_.reduce_scatter(step_.src[0].data, own.data, count(own), type, op, comm_, stream_),
            "ncclReduceScatter");
    } else {
      for (int peer = 0; peer < size_; peer++) reduce_to(peer, step_.src[peer], op);
    }
  }

 private:
  size_t count(Span span) const { return span.bytes / size_of(scalar_of(step_.dtype)); }

  // Whether the step is all of a flat all-gather or reduce-scatter, whose parts are then
  // contiguous. Every rank must make the same NCCL calls, so the answer comes from the lengths and
  // never from this rank's addresses.
  bool whole(const Parts& parts) const {
    Tensors own = step_.kind == Kind::kAllGather ? step_.operands.src : step_.operands.dst;
    if (step_.signature.form == Form::kList || own[0].bytes() != step_.longest) return false;
    if (parts[size_ - 1].data != parts[0].data + (size_ - 1) * step_.longest) {
      throw Error(Code::kInternal, "the parts of a flat call are not contiguous");
    }
    return true;
  }

  void exchange(int peer) const {
    Span out = step_.gives(rank_) && step_.takes(peer) ? step_.src[peer] : Span{};
    Span in = step_.gives(peer) && step_.takes(rank_) ? step_.dst[peer] : Span{};
    if (peer == rank_ && out.data == in.data) return;
    if (out.bytes > 0) {
      check(nccl_.send(out.data, out.bytes, kUint8, peer, comm_, stream_), "ncclSend");
    }
    if (in.bytes > 0)
      check(nccl_.recv(in.data, in.bytes, kUint8, peer, comm_, stream_), "ncclRecv");
  }

  void broadcast_from(int root, Span src, Span dst) const {
    if (dst.bytes == 0) return;
    std::byte* from = root == rank_ ? src.data : dst.data;  // read on the root alone
    check(nccl_.broadcast(from, dst.data, dst.bytes, kUint8, root, comm_, stream_),
          "ncclBroadcast");
  }

  void reduce_to(int root, Span src, Op op) const {
    if (src.bytes == 0) return;
    std::byte* dst = root == rank_ ? step_.dst[rank_].data : src.data;  // written on the root alone
    check(nccl_.reduce(src.data, dst, count(src), type_of(step_.dtype).value(), op, root, comm_,
                       stream_),
          "ncclReduce");
  }

  const Library& nccl_ = library();
  Comm comm_;
  StreamHandle stream_;
  const Step& step_;
  int rank_;
  int size_;
};

}  // namespace

bool can_reduce(DType dtype, ReduceOp op) {
  return type_of(dtype) && (op == ReduceOp::kPreMulSum || op_of(dtype, op));
}

void run_step(Communicator& communicator, const Step& step, int rank, int size,
              const AllReduceMax& all_reduce_max, const WaitContext& ctx) {
  Launch launch(communicator, step, rank, size);
  if (!reduces(step.kind)) return communicator.run([&] { launch.move(); }, all_reduce_max, ctx);
  if (step.op != ReduceOp::kPreMulSum) {
    return communicator.run([&] { launch.reduce(op_of(step.dtype, step.op).value()); },
                            all_reduce_max, ctx);
  }
  // After a failure the op has gone with the communicator.
  Op op = new_pre_mul_sum(communicator.handle(), scalar_of(step.dtype), step.factor);
  communicator.run([&] { launch.reduce(op); }, all_reduce_max, ctx);
  check(library().red_op_destroy(op, communicator.handle()), "ncclRedOpDestroy");
}

}  // namespace goc10d::nccl
