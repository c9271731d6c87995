#include "core/backends/cortex_m/operands.h"

#include "core/backends/cortex_m/fixed_point.h"

namespace ptescope::backends::cortex_m::lowerings {

std::int32_t get_int32(const Call& call, Call::Name name) { return static_cast<std::int32_t>(call.get_int(name)); }

LazyTensor get_int8_tensor(const Call& call, Call::Name name) {
  LazyTensor x = call.get_tensor(name);
  if (x.get_dtype() != DType::Int8 || call.get_output_dtype() != DType::Int8)
    throw_error("{} and out must be int8, got {} and {}", name, get_dtype_name(x.get_dtype()),
                get_dtype_name(call.get_output_dtype()));
  return x;
}

LazyTensor add_offset(const LazyTensor& x, std::int32_t offset) {
  return map_elements(x, [&](const Expr& value) { return value + offset; });
}

Expr clamp_activation(const Call& call, const Expr& value) {
  if (!call.has_argument("activation_min")) return clamp(value, INT8_MIN, INT8_MAX);
  return clamp(value, get_int32(call, "activation_min"), get_int32(call, "activation_max"));
}

LazyTensor requantize_sums(const Call& call, const LazyTensor& accumulators) {
  const auto get_factors = [&](Call::Name name) {
    if (call.is_tensor(name))
      return reshape(convert_tensor(call.get_tensor(name), DType::Int32), {accumulators.get_size(-1)});
    const Shape values = call.get_int_list(name);
    if (values.empty()) throw_error("{} must not be empty", name);
    return runtime::make_filled_tensor({}, DType::Int32, values[0]);
  };
  return runtime::map_elements(
      {accumulators, get_factors("requantize_multipliers"), get_factors("requantize_shifts")},
      [&](const runtime::Index& values) {
        return clamp_activation(call, requantize(values[0], values[1], values[2]) + get_int32(call, "output_offset"));
      });
}

bool is_channels_last(const Call& call, Call::Name name) {
  const Shape sizes = call.get_sizes(name);
  return sizes.size() == 4 &&
         (sizes[1] == 1 || (sizes[2] == 1 && sizes[3] == 1) ||
          call.frame.find_declared_tensor(call.get_value_id(name))->dim_order == DimOrder{0, 2, 3, 1});
}

Shape to_nhwc_sizes(const Shape& sizes) { return {sizes[0], sizes[2], sizes[3], sizes[1]}; }

LazyTensor require_out_sizes(LazyTensor result, const Shape& out_sizes) {
  if (result.sizes != out_sizes)
    throw_error("the result has the shape [{}], but the kernel does not resize out, which has [{}]",
                fmt::join(result.sizes, ", "), fmt::join(out_sizes, ", "));
  return result;
}

}  // namespace ptescope::backends::cortex_m::lowerings
