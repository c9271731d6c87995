// MLX's matrix products, and its quantized weights.

#include "core/backends/mlx/runtime_lowerings.h"
#include "core/runtime/lowering/common.h"

namespace ptescope::backends::mlx::lowerings {

using namespace runtime;

namespace {

/// Selects matrices from the flattened batch axes of `x`, if the call has the argument `indices_name`.
LazyTensor select_matrices(const Call& call, const LazyTensor& x, Call::Name indices_name) {
  if (!call.has_argument(indices_name)) return x;
  return take_entries(reshape(x, {-1, x.get_size(-2), x.get_size(-1)}), call.get_tensor(indices_name), 0);
}

/// NumPy's matmul: an operand of rank 1 adds no axis to the result.
LazyTensor multiply_matrices(const LazyTensor& a, const LazyTensor& b) {
  if (b.get_rank() == 1) return select_index(multiply_matrices(a, unsqueeze(b, 1)), -1, 0);
  if (b.get_rank() == 2) return linear(a, transpose(b));
  return a.get_rank() == 1 ? select_index(matmul(unsqueeze(a, 0), b), -2, 0) : matmul(a, b);
}

OutputTensors lower_mlx_matmul(Call& call) {
  const LazyTensor product = multiply_matrices(select_matrices(call, call.get_tensor("mat1"), "lhs_indices"),
                                               select_matrices(call, call.get_tensor("mat2"), "rhs_indices"));
  // Without a bias, ExecuTorch's MLX backend also ignores `alpha`.
  if (!call.has_argument("bias")) return product;
  return product * call.get_scalar_expr("alpha") + call.get_tensor("bias") * call.get_scalar_expr("beta");
}

/// Decodes a floating-point number with a sign bit and with subnormals. Its exponent bias is that of IEEE 754.
Expr decode_small_float(const Expr& code, int exponent_bits, int mantissa_bits) {
  const Expr exponent = code >> mantissa_bits & ((1 << exponent_bits) - 1);
  const Expr mantissa = code & ((1 << mantissa_bits) - 1);
  const Expr magnitude =
      select(equal(exponent, 0), mantissa, (mantissa + (1 << mantissa_bits)) << maximum(exponent - 1, 0));
  // `magnitude` is the absolute value in multiples of `min_subnormal_value`.
  const double min_subnormal_value = std::ldexp(1.0, 2 - (1 << (exponent_bits - 1)) - mantissa_bits);
  return magnitude *
         select(equal(code >> (exponent_bits + mantissa_bits), 0), min_subnormal_value, -min_subnormal_value);
}

/// Each element is `code * scale + bias`, with one scale and bias for each group along the last axis.
struct QuantizedWeight {
  LazyTensor codes;
  LazyTensor scales;
  std::optional<LazyTensor> biases;

  LazyTensor dequantize_elements() const {
    Shape grouped_sizes = scales.sizes;
    grouped_sizes.push_back(-1);
    const LazyTensor scaled = reshape(codes, grouped_sizes) * unsqueeze(scales, -1);
    return reshape(biases ? scaled + unsqueeze(*biases, -1) : scaled, codes.sizes);
  }
};

/// Returns the codes of the matrices of `weight` that `rhs_indices` selects, or of all if there is no such argument.
/// Each row of the 32-bit words in the argument `weight` is a little-endian stream of `bits`-bit codes.
LazyTensor unpack_codes(const Call& call, int bits) {
  const LazyTensor weight = call.get_tensor("weight");
  if (weight.get_rank() < 2 || get_element_bytes(weight.get_dtype()) != 4 || bits > 8 ||
      weight.get_size(-1) * 32 % bits != 0)
    throw_error("weight must be rows of 32-bit words that hold whole codes of up to 8 bits, got {}[{}] and bits={}",
                get_dtype_name(weight.get_dtype()), fmt::join(weight.sizes, ", "), bits);
  const bool spans_words = 32 % bits != 0;
  const int unit_bits = spans_words ? 8 : 32, last_dim = weight.get_rank() - 1;
  const std::int64_t row_bits = weight.get_size(-1) * 32;
  const LazyTensor units =
      select_matrices(call,
                      reshape(reinterpret_tensor(weight, spans_words ? DType::UInt8 : DType::Int32),
                              replace_size(weight.sizes, last_dim, row_bits / unit_bits)),
                      "rhs_indices");
  const int dim = units.get_rank() - 1;
  return compute_tensor(replace_size(units.sizes, dim, row_bits / bits), [&](const Index& i) {
    const Expr bit_offset = i.back() * bits;
    const auto read_unit = [&](const Expr& unit_index) { return units(replace_index(i, dim, unit_index)); };
    const Expr shifted =
        spans_words ? (read_unit(bit_offset / 8) | read_unit((bit_offset + (bits - 1)) / 8) << 8) >> bit_offset % 8
                    : read_unit(i.back() / (32 / bits)) >> i.back() % (32 / bits) * bits;
    return shifted & ((1 << bits) - 1);
  });
}

QuantizedWeight read_quantized_weight(const Call& call) {
  const std::string_view mode = call.get_string("mode");
  const int bits = call.get_checked_int("bits"), group_size = call.get_checked_int("group_size");
  const auto read_group_values = [&](Call::Name name) {
    return select_matrices(call, call.get_tensor(name), "rhs_indices");
  };
  QuantizedWeight weight{unpack_codes(call, bits), read_group_values("scales")};
  if (mode == "affine") weight.biases = read_group_values("biases");
  const std::int64_t column_count = weight.codes.get_size(-1);
  const Shape group_sizes = replace_size(weight.codes.sizes, weight.codes.get_rank() - 1, column_count / group_size);
  if (column_count % group_size != 0 || weight.scales.sizes != group_sizes ||
      (weight.biases && weight.biases->sizes != group_sizes))
    throw_error("scales and biases must have one element for each group of {} in the weight [{}]", group_size,
                fmt::join(weight.codes.sizes, ", "));
  if (mode == "affine") return weight;

  if (mode == "mxfp8" ? bits != 8 : (mode != "mxfp4" && mode != "nvfp4") || bits != 4)
    throw_error("the quantization mode \"{}\" with bits={} is not supported", mode, bits);
  if (weight.scales.get_dtype() != DType::UInt8) throw_error("in the mode \"{}\", scales must be uint8", mode);
  weight.codes = map_elements(weight.codes, [&](const Expr& code) {
    return bits == 8 ? decode_small_float(code, /*exponent_bits=*/4, /*mantissa_bits=*/3)
                     : decode_small_float(code, /*exponent_bits=*/2, /*mantissa_bits=*/1);
  });
  // The scale of a microscaling (MX) format is a base-2 exponent with a bias of 127 (E8M0).
  weight.scales = map_elements(weight.scales, [&](const Expr& code) {
    return mode == "nvfp4" ? decode_small_float(code, /*exponent_bits=*/4, /*mantissa_bits=*/3)
                           : apply_float_function("exp2", {code - 127});
  });
  // Each group's scale is multiplied by `global_scale` / (448 * 6), so the largest E4M3 scale (448) and the largest
  // E2M1 element (6) dequantize to `global_scale`.
  if (call.has_argument("global_scale"))
    weight.scales = weight.scales * (reshape(call.get_tensor("global_scale"), {}) * (1.0 / (448 * 6)));
  return weight;
}

OutputTensors lower_quantized_matmul(Call& call) {
  const LazyTensor x = select_matrices(call, call.get_tensor("input"), "lhs_indices");
  const QuantizedWeight weight = read_quantized_weight(call);
  if (!call.get_bool("transpose")) return multiply_matrices(x, weight.dequantize_elements());
  if (weight.codes.get_rank() > 2) return multiply_matrices(x, transpose(weight.dequantize_elements()));
  // A linear layer applies each scale and bias once per group, and never stores the dequantized weight.
  const LazyTensor product = compute_quantized_linear(x, weight.codes, weight.scales);
  if (!weight.biases) return product;
  Shape grouped_sizes = replace_size(x.sizes, x.normalize_dim(-1), weight.scales.sizes[1]);
  grouped_sizes.push_back(call.get_int("group_size"));
  const LazyTensor group_sums = select_index(reduce_dims(ReduceOp::Sum, reshape(x, grouped_sizes), {-1}), -1, 0);
  return product + linear(group_sums, *weight.biases);
}

}  // namespace

std::vector<Lowering> get_matmul_lowerings() {
  return {
      {"mlx::addmm mlx::gather_mm", lower_mlx_matmul},
      {"mlx::dequantize", [](Call& call) { return read_quantized_weight(call).dequantize_elements(); }},
      {"mlx::gather_qmm mlx::quantized_matmul", lower_quantized_matmul},
  };
}

}  // namespace ptescope::backends::mlx::lowerings
