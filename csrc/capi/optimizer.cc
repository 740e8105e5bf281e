#include "kernels/optimizer.h"

#include <array>

#include "capi/convert.h"
#include "capi/goc10d.h"

namespace {

goc10d::DType checked_dtype(int32_t dtype, int64_t count, const void* data) {
  goc10d::require(dtype == GOC10D_FLOAT32 || dtype == GOC10D_FLOAT64,
                  "an optimiser takes float32 or float64");
  goc10d::require(count == 0 || (count > 0 && data != nullptr),
                  "the count is negative, or an array is null");
  return static_cast<goc10d::DType>(dtype);
}

}  // namespace

goc10d_error* goc10d_update(const goc10d_rule* rule, const goc10d_tensor* tensors,
                            size_t tensors_len) {
  return goc10d::capi::guarded([&] {
    const goc10d_rule& r = goc10d::capi::required(rule, "rule");
    std::array<goc10d::Tensor, 4> ts;
    goc10d::require(tensors != nullptr && tensors_len >= 2 && tensors_len <= ts.size(),
                    "a step takes 2 to 4 tensors");
    checked_dtype(tensors[0].dtype, tensors[0].count, tensors[0].data);
    for (size_t i = 0; i < tensors_len; i++) check(ts[i] = goc10d::capi::to_tensor(tensors[i]));
    goc10d::update({{},
                    0,
                    nullptr,
                    nullptr,
                    nullptr,
                    nullptr,
                    r.grad_scale,
                    r.grad_decay,
                    r.value_scale,
                    r.step_size,
                    r.momentum,
                    r.gain,
                    r.nesterov != 0,
                    r.beta1,
                    r.beta2,
                    r.eps,
                    r.second_correction},
                   ts[0], ts[1], tensors_len > 2 ? &ts[2] : nullptr,
                   tensors_len > 3 ? &ts[3] : nullptr);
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
