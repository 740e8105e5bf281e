#include "kernels/optimizer.h"

#include <array>

#include "capi/convert.h"
#include "capi/goc10d.h"

namespace {

goc10d::DType checked_dtype(int32_t dtype, int64_t count, const void* data) {
  goc10d::require(dtype >= GOC10D_FLOAT16 && dtype <= GOC10D_FLOAT64, "an optimiser takes floats");
  goc10d::require(count == 0 || (count > 0 && data != nullptr),
                  "the count is negative, or an array is null");
  return static_cast<goc10d::DType>(dtype);
}

goc10d::Update to_update(const goc10d_rule& rule) {
  goc10d::Update update{};
  update.grad_scale = rule.grad_scale;
  update.grad_decay = rule.grad_decay;
  update.value_scale = rule.value_scale;
  update.step_size = rule.step_size;
  update.momentum = rule.momentum;
  update.gain = rule.gain;
  update.nesterov = rule.nesterov != 0;
  update.beta1 = rule.beta1;
  update.beta2 = rule.beta2;
  update.eps = rule.eps;
  update.second_correction = rule.second_correction;
  return update;
}

}  // namespace

goc10d_error* goc10d_update(const goc10d_rule* rule, const goc10d_tensor* tensors,
                            size_t tensors_len) {
  return goc10d::capi::guarded([&] {
    const goc10d_rule& r = goc10d::capi::required(rule, "rule");
    goc10d::require(tensors != nullptr && tensors_len >= 2, "a step takes a value and a gradient");
    const goc10d::DType dtype = checked_dtype(tensors[0].dtype, tensors[0].count, tensors[0].data);
    const bool has_master = goc10d::state_dtype(dtype) != dtype;
    const size_t first = has_master ? 3 : 2;
    goc10d::require(tensors_len <= first + 2, "a step takes at most two moments");
    std::array<goc10d::Tensor, 5> ts;
    for (size_t i = 0; i < tensors_len; i++) check(ts[i] = goc10d::capi::to_tensor(tensors[i]));
    auto given = [&](size_t i) { return i < tensors_len ? &ts[i] : nullptr; };
    goc10d::update(to_update(r), ts[0], ts[1], has_master ? given(2) : nullptr, given(first),
                   given(first + 1));
  });
}

goc10d_error* goc10d_sum_of_squares(int32_t dtype, int64_t count, const void* data, double* sum) {
  return goc10d::capi::guarded([&] {
    goc10d::capi::required(sum, "sum") =
        goc10d::sum_of_squares(static_cast<const std::byte*>(data),
                               checked_dtype(dtype, count, data), static_cast<size_t>(count));
  });
}

goc10d_error* goc10d_tensor_sum_of_squares(const goc10d_tensor* tensor, double* sum) {
  return goc10d::capi::guarded([&] {
    const goc10d_tensor& given = goc10d::capi::required(tensor, "tensor");
    checked_dtype(given.dtype, given.count, given.data);
    goc10d::Tensor described = goc10d::capi::to_tensor(given);
    check(described);
    goc10d::capi::required(sum, "sum") = goc10d::sum_of_squares(described);
  });
}
