// Which format and op serve each dtype and reduce op. What is not listed here is not supported.
#pragma once

#include "kernels/formats.h"
#include "kernels/instruction_set.h"
#include "kernels/loops.h"
#include "kernels/ops.h"
#include "kernels/optimizer_loops.h"
#include "kernels/quantize_loops.h"

namespace goc10d::kernels {

// Loop<Isa, Format, Op>::run is a Kernel.
template <typename Isa, template <typename, typename, typename> class Loop>
class TableBuilder {
 public:
  static constexpr KernelTable build_reductions() {
    TableBuilder builder;
    builder.add_bool();
    builder.add_integers<int8_t, uint8_t>(DType::kInt8, DType::kUint8);
    builder.add_integers<int16_t, uint16_t>(DType::kInt16, DType::kUint16);
    builder.add_integers<int32_t, uint32_t>(DType::kInt32, DType::kUint32);
    builder.add_integers<int64_t, uint64_t>(DType::kInt64, DType::kUint64);
    builder.add_float<Float16<Isa>>(DType::kFloat16);
    builder.add_float<BFloat16<Isa>>(DType::kBFloat16);
    builder.add_float<Float<Isa, float>>(DType::kFloat32);
    builder.add_float<Float<Isa, double>>(DType::kFloat64);
    builder.add_sums<Float<Isa, float>>(DType::kComplex64);
    builder.add_sums<Float<Isa, double>>(DType::kComplex128);
    return builder.table_;
  }

  static constexpr KernelTable build() {
    TableBuilder builder;
    builder.table_ = build_reductions();
    builder.add_converters<Float16<Isa>, float>(DType::kFloat16, DType::kFloat32);
    builder.add_converters<Float16<Isa>, double>(DType::kFloat16, DType::kFloat64);
    builder.add_converters<BFloat16<Isa>, float>(DType::kBFloat16, DType::kFloat32);
    builder.add_converters<BFloat16<Isa>, double>(DType::kBFloat16, DType::kFloat64);
    builder.add_converter(DType::kFloat32, DType::kFloat64,
                          &StoreLoop<Isa, 4, 8, CastLoop<Isa, float, double>::run>::run);
    builder.add_converter(DType::kFloat64, DType::kFloat32,
                          &StoreLoop<Isa, 8, 4, CastLoop<Isa, double, float>::run>::run);
    builder.add_optimizer<float>(DType::kFloat32);
    builder.add_optimizer<double>(DType::kFloat64);
    builder.add_master<Float16<Isa>>(DType::kFloat16);
    builder.add_master<BFloat16<Isa>>(DType::kBFloat16);
    builder.table_.copiers[static_cast<size_t>(Stores::kCached)] =
        &CopyLoop<Isa, Stores::kCached>::run;
    builder.table_.copiers[static_cast<size_t>(Stores::kStreaming)] =
        &CopyLoop<Isa, Stores::kStreaming>::run;
    builder.table_.quantizer = QuantizeLoop<Isa>::kernels();
    return builder.table_;
  }

 private:
  template <typename Format, typename Op>
  constexpr void add(DType dtype, ReduceOp op) {
    table_.kernels[static_cast<size_t>(dtype)][static_cast<size_t>(op)] =
        &Loop<Isa, Format, Op>::run;
  }

  template <typename Format>
  constexpr void add_bit_ops(DType dtype) {
    add<Format, BitAnd>(dtype, ReduceOp::kBitAnd);
    add<Format, BitOr>(dtype, ReduceOp::kBitOr);
    add<Format, BitXor>(dtype, ReduceOp::kBitXor);
  }

  constexpr void add_bool() {
    add<Bool<Isa>, BitOr>(DType::kBool, ReduceOp::kSum);
    add<Bool<Isa>, BitAnd>(DType::kBool, ReduceOp::kProduct);
    add<Bool<Isa>, BitAnd>(DType::kBool, ReduceOp::kMin);
    add<Bool<Isa>, BitOr>(DType::kBool, ReduceOp::kMax);
    add_bit_ops<Bool<Isa>>(DType::kBool);
  }

  // Unsigned arithmetic wraps, and gives the bits that signed arithmetic would.
  template <typename T, typename Unsigned>
  constexpr void add_integer(DType dtype) {
    add<Integer<Isa, Unsigned>, Sum>(dtype, ReduceOp::kSum);
    add<Integer<Isa, Unsigned>, Product>(dtype, ReduceOp::kProduct);
    add<Integer<Isa, T>, Min>(dtype, ReduceOp::kMin);
    add<Integer<Isa, T>, Max>(dtype, ReduceOp::kMax);
    add_bit_ops<Integer<Isa, uint8_t>>(dtype);
  }

  template <typename Signed, typename Unsigned>
  constexpr void add_integers(DType signed_dtype, DType unsigned_dtype) {
    add_integer<Signed, Unsigned>(signed_dtype);
    add_integer<Unsigned, Unsigned>(unsigned_dtype);
  }

  // The ops that treat a complex number as two reals.
  template <typename Format>
  constexpr void add_sums(DType dtype) {
    add<Format, Sum>(dtype, ReduceOp::kSum);
    add<Format, Avg>(dtype, ReduceOp::kAvg);
    add<Format, PreMulSum>(dtype, ReduceOp::kPreMulSum);
  }

  template <typename Format>
  constexpr void add_float(DType dtype) {
    add_sums<Format>(dtype);
    add<Format, Product>(dtype, ReduceOp::kProduct);
    add<Format, FloatMin>(dtype, ReduceOp::kMin);
    add<Format, FloatMax>(dtype, ReduceOp::kMax);
  }

  template <typename Format, typename Wide>
  constexpr void add_converters(DType half, DType wide) {
    using Convert = ConvertLoop<Isa, Format, Wide>;
    add_converter(half, wide, &StoreLoop<Isa, 2, sizeof(Wide), Convert::narrow>::run);
    add_converter(wide, half, &StoreLoop<Isa, sizeof(Wide), 2, Convert::widen>::run);
  }

  template <typename T>
  constexpr void add_optimizer(DType dtype) {
    table_.updaters[static_cast<size_t>(dtype)] = &UpdateLoop<Isa, T>::run;
    table_.square_summers[static_cast<size_t>(dtype)] = &SquareLoop<Isa, T>::run;
  }

  template <typename Format>
  constexpr void add_master(DType dtype) {
    table_.updaters[static_cast<size_t>(dtype)] = &MasterLoop<Isa, Format>::run;
  }

  constexpr void add_converter(DType to, DType from, Converter converter) {
    table_.converters[static_cast<size_t>(to)][static_cast<size_t>(from)] = converter;
  }

  KernelTable table_{};
};

}  // namespace goc10d::kernels
