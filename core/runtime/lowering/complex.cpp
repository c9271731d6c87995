#include "core/runtime/lowering/complex.h"

#include <algorithm>

namespace ptescope::runtime {
namespace {

/// The product of two real tensors from which a complex product is built: elementwise or matrix multiplication.
using ComplexProduct = LazyTensor (*)(const LazyTensor&, const LazyTensor&);

LazyTensor multiply_complex(const ComplexTensor& a, const ComplexTensor& b, ComplexProduct product) {
  return interleave_components({product(a.real, b.real) - product(a.imaginary, b.imaginary),
                                product(a.real, b.imaginary) + product(a.imaginary, b.real)});
}

LazyTensor multiply_elementwise(const LazyTensor& a, const LazyTensor& b) { return a * b; }

/// Returns `self + sign * alpha * other` for the arguments of `call`. `sign` is 1 or -1.
LazyTensor add_complex(const Call& call, double sign) {
  const ComplexTensor a = read_complex_operand(call, "self");
  const ComplexTensor b = read_complex_operand(call, "other");
  const Expr alpha = sign * call.get_double("alpha", 1);
  return interleave_components({a.real + b.real * alpha, a.imaginary + b.imaginary * alpha});
}

/// Applies `lower` to the real and to the imaginary components of the operands, and interleaves the two results.
OutputTensors lower_components(const Call& call, const LoweringFunction& lower) {
  const auto lower_component = [&](int component) {
    Call component_call = call;
    component_call.select_component(component);
    return lower(component_call);
  };
  OutputTensors results = lower_component(0);
  const OutputTensors imaginary_results = lower_component(1);
  for (std::size_t index = 0; index < results.size(); ++index) {
    // Converting to a real dtype keeps the real part.
    const DType dtype = call.get_output_tensor(index).dtype;
    if (is_complex(dtype)) {
      results[index] = interleave_components({results[index], imaginary_results[index]});
    } else if (!is_floating_point(dtype)) {
      throw_error("{} cannot compute {} from a complex tensor", call.get_def().name, get_dtype_name(dtype));
    }
  }
  return results;
}

}  // namespace

ComplexTensor read_complex_operand(const Call& call, Call::Name name) {
  const Tensor* declared = call.frame.find_declared_tensor(call.get_value_id(name));
  if (declared && is_complex(declared->dtype)) {
    const LazyTensor components = call.frame.read_tensor(call.get_value_id(name));
    return {select_index(components, -1, 0), select_index(components, -1, 1)};
  }
  const LazyTensor real = call.get_operand(name);
  return {real, make_filled_tensor(real.sizes, real.get_dtype(), 0)};
}

LazyTensor interleave_components(const ComplexTensor& z) {
  return concatenate({unsqueeze(z.real, -1), unsqueeze(expand_to(z.imaginary, z.real.sizes), -1)}, -1);
}

bool has_complex_operand(const Call& call) {
  const auto is_complex_tensor = [&](ValueId id) {
    const Tensor* tensor = call.frame.get_method().get_tensor(id);
    return tensor && is_complex(tensor->dtype);
  };
  return std::ranges::any_of(call.get_arguments(), [&](ValueId id) {
    const auto* list = call.frame.get_method().get_if<TensorList>(id);
    return list ? std::ranges::any_of(list->items, is_complex_tensor) : is_complex_tensor(id);
  });
}

OutputTensors lower_complex_call(Call& call, const Lowering& lowering) {
  using enum OperatorKind;
  if (lowering.lower_complex) return lowering.lower_complex(call);
  const OperatorKind kind = call.get_def().kind;
  if (is_primitive(kind)) return lowering.lower(call);
  const bool has_scalar_value = call.has_argument("value") && !call.is_tensor("value");
  if (has_scalar_value || (kind != Layout && kind != Gather && kind != Update))
    throw_error("{} does not accept complex tensors", call.get_def().name);
  return lower_components(call, lowering.lower);
}

Lowering make_complex_capable_lowering(Lowering lowering, LoweringFunction lower_complex) {
  lowering.lower_complex = std::move(lower_complex);
  return lowering;
}

Lowering make_componentwise(const Lowering& lowering) {
  return make_complex_capable_lowering(lowering,
                                       [lower = lowering.lower](Call& call) { return lower_components(call, lower); });
}

LazyTensor lower_complex_add(const Call& call) { return add_complex(call, /*sign=*/1); }
LazyTensor lower_complex_sub(const Call& call) { return add_complex(call, /*sign=*/-1); }

LazyTensor lower_complex_mul(const Call& call) {
  return multiply_complex(read_complex_operand(call, "self"), read_complex_operand(call, "other"),
                          multiply_elementwise);
}

LazyTensor lower_complex_div(const Call& call) {
  if (!call.get_string("rounding_mode").empty()) throw_error("complex division has no rounding_mode");
  // The conjugate of `b` is divided by `scale`, so that its product with `b` neither overflows nor underflows.
  const ComplexTensor b = read_complex_operand(call, "other");
  const LazyTensor scale = map_elements(b.real, b.imaginary, [](const Expr& real, const Expr& imaginary) {
    return cast(maximum(apply_op("abs", {real}), apply_op("abs", {imaginary})),
                std::max(real->type, ComputeType::Float));
  });
  const ComplexTensor scaled_conjugate{b.real / scale, b.imaginary / scale * -1.0};
  const LazyTensor divisor = b.real * scaled_conjugate.real - b.imaginary * scaled_conjugate.imaginary;
  return multiply_complex(read_complex_operand(call, "self"), scaled_conjugate, multiply_elementwise) /
         unsqueeze(divisor, -1);
}

LazyTensor lower_complex_abs(const Call& call) {
  const auto [real, imaginary] = read_complex_operand(call, "self");
  return map_elements(real * real + imaginary * imaginary,
                      [](const Expr& squared_magnitude) { return apply_op("accurate_sqrt_", {squared_magnitude}); });
}

LazyTensor lower_complex_bmm(const Call& call) {
  return multiply_complex(read_complex_operand(call, "self"), read_complex_operand(call, "mat2"), matmul);
}

}  // namespace ptescope::runtime
