#include "core/backends/coreml/runtime_lowerings.h"

#include "core/runtime/lowering/attention.h"
#include "core/runtime/lowering/convolution.h"
#include "core/runtime/lowering/elementwise.h"
#include "core/runtime/lowering/pooling.h"

namespace ptescope::backends::coreml::lowerings {

using namespace runtime;

namespace {

/// Returns the padding that `pad_type` implies for the spatial dimensions of `x`.
WindowPadding get_window_padding(const Call& call, const LazyTensor& x, const Shape& window_sizes) {
  const Shape sizes = get_spatial_sizes(x);
  WindowPadding padding{Shape(sizes.size()), Shape(sizes.size())};
  if (window_sizes.size() != sizes.size())
    throw_error("the kernel must have {} dimensions, got {}", sizes.size(), window_sizes.size());
  const SlidingWindow window(call, window_sizes, /*default_stride=*/{1}, padding);
  const std::string_view pad_type = call.get_string("pad_type");
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    if (pad_type == "custom") {
      const Shape amounts = call.get_checked_int_list("padding", 2 * sizes.size(), /*min_value=*/0, /*fallback=*/{0});
      padding.before[dim] = amounts[2 * dim];
      padding.after[dim] = amounts[2 * dim + 1];
    } else if (pad_type.starts_with("same")) {
      const std::int64_t last_start = (sizes[dim] - 1) / window.stride[dim] * window.stride[dim];
      const std::int64_t total =
          std::max<std::int64_t>(last_start + (window_sizes[dim] - 1) * window.dilation[dim] + 1 - sizes[dim], 0);
      // If `total` is odd, the extra element goes after the input for "same", and before it for "same_lower".
      padding.before[dim] = (total + (pad_type == "same_lower")) / 2;
      padding.after[dim] = total - padding.before[dim];
    }
  }
  return padding;
}

OutputTensors lower_conv(Call& call) {
  const LazyTensor x = call.get_tensor("input"), weight = call.get_tensor("weight");
  const bool is_transposed = call.get_def().has(ops::Trait::TransposedConvolution);
  const LazyTensor result =
      lower_convolution(call, x, is_transposed ? swap_channels(weight, call.get_checked_int("groups")) : weight,
                        is_transposed, get_window_padding(call, x, get_spatial_sizes(weight)));
  if (call.has_argument("output_shape") && call.get_int_list("output_shape") != result.sizes)
    throw_error("output_shape must be [{}], got [{}]", fmt::join(result.sizes, ", "),
                fmt::join(call.get_int_list("output_shape"), ", "));
  return result;
}

OutputTensors lower_pool(const Call& call, bool is_average) {
  const LazyTensor x = call.get_tensor("self");
  const Shape window_sizes = call.get_checked_int_list("kernel_size", get_spatial_sizes(x).size(), /*min_value=*/1);
  const WindowPadding padding = get_window_padding(call, x, window_sizes);
  if (is_average) return compute_average_pool(call, x, window_sizes.size(), padding);
  return compute_max_pool(call, require_rank(x, 4), MaxPoolIndexing::RowMajorInImage, padding);
}

OutputTensors lower_matmul(Call& call) {
  const LazyTensor left = call.get_tensor("self"), right = call.get_tensor("mat2");
  const auto to_matrix = [&](const LazyTensor& x, Call::Name transpose_flag, int new_dim) {
    return x.get_rank() == 1 ? unsqueeze(x, new_dim) : call.get_bool(transpose_flag) ? transpose(x) : x;
  };
  LazyTensor product = matmul(to_matrix(left, "transpose_x", 0), to_matrix(right, "transpose_y", 1));
  if (left.get_rank() == 1) product = select_index(product, -2, 0);
  return right.get_rank() == 1 ? select_index(product, -1, 0) : product;
}

/// Normalizes `x` over `dims`. The arguments `weight` and `bias` have the sizes of `affine_dims`.
LazyTensor normalize_with_affine(const Call& call, const LazyTensor& x, const Shape& dims, const Shape& affine_dims) {
  Shape affine_sizes(x.get_rank(), 1);
  for (const std::int64_t dim : affine_dims)
    affine_sizes = replace_size(affine_sizes, x.normalize_dim(dim), x.get_size(dim));
  LazyTensor result = normalize_dims(call, x, dims)[0];
  if (call.has_argument("weight")) result = result * reshape(call.get_tensor("weight"), affine_sizes);
  return call.has_argument("bias") ? result + reshape(call.get_tensor("bias"), affine_sizes) : result;
}

OutputTensors lower_instance_norm(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  return reshape(normalize_with_affine(call, reshape(x, {x.get_size(0), x.get_size(1), -1}), {2}, {1}), x.sizes);
}

OutputTensors lower_layer_norm(Call& call) {
  const Shape dims = call.get_int_list("dim");
  if (dims.empty()) throw_error("axes must not be empty");
  return normalize_with_affine(call, call.get_tensor("input"), dims, dims);
}

OutputTensors lower_l2_norm(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const LazyTensor square_sums = reduce_dims(ReduceOp::Sum, x * x, get_reduced_dims(call));
  return apply_keepdim(call,
                       map_elements(square_sums, [](const Expr& sum) { return apply_float_function("sqrt_", {sum}); }));
}

/// `scale` and `zero_point` are scalars, or vectors along the axis `dim`.
OutputTensors lower_quantization(Call& call) {
  const LazyTensor x = call.get_tensor("input");
  const auto read_parameter = [&](Call::Name name) {
    const LazyTensor values = call.get_optional_tensor(name).value_or(make_filled_tensor({}, DType::Int32, 0));
    return values.get_rank() == 0 ? values : broadcast_along_dim(values, call.get_int("dim"), x.get_rank());
  };
  if (call.get_def().has(ops::Trait::Dequantizes))
    return dequantize(x, read_parameter("scale"), read_parameter("zero_point"));
  const std::int64_t quant_min = call.get_output_dtype() == DType::Int8 ? -128 : 0;
  return quantize(x, read_parameter("scale"), read_parameter("zero_point"), quant_min, quant_min + 255);
}

Expr compute_mil_gelu(const Call& call, const Expr& x) {
  const std::string_view mode = call.get_string("mode");
  if (mode == "SIGMOID_APPROXIMATION") return x * apply_float_function("sigmoid_", {x * 1.702});
  return gelu(x, /*approximate=*/mode == "TANH_APPROXIMATION");
}

}  // namespace

std::vector<Lowering> get_runtime_lowerings() {
  using CallRef = const Call&;
  using ExprRef = const Expr&;
  std::vector<Lowering> lowerings{
      make_unary_lowering("mil::gelu", compute_mil_gelu),
      make_unary_lowering("mil::inverse", [](CallRef call, ExprRef x) { return 1.0 / (x + call.get_double("eps")); }),
      make_unary_lowering(
          "mil::log", [](CallRef call, ExprRef x) { return apply_op("accurate_log_", {x + call.get_double("eps")}); }),
      make_unary_lowering("mil::relu6", [](ExprRef x) { return clamp(x, 0.0, 6.0); }),
      make_unary_lowering("mil::sigmoid_hard",
                          [](CallRef call, ExprRef x) {
                            return clamp(x * call.get_double("alpha") + call.get_double("beta"), 0.0, 1.0);
                          }),
      make_unary_lowering("mil::silu", silu),
      make_unary_lowering("mil::softplus",
                          [](ExprRef x) {
                            return maximum(x, 0.0) +
                                   apply_float_function("log1p_", {apply_op("accurate_exp_", {minimum(x, -x)})});
                          }),
      make_unary_lowering("mil::square", [](ExprRef x) { return x * x; }),
      make_unary_lowering("mil::thresholded_relu",
                          [](CallRef call, ExprRef x) { return select(x >= call.get_double("alpha"), x, 0.0); }),
      {"mil::rsqrt", [](Call& call) { return compute_rstd(call, call.get_tensor("self")); }},
      {"mil::prelu",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         return map_elements(x, broadcast_along_dim(call.get_tensor("weight"), 1, x.get_rank()),
                             [](ExprRef value, ExprRef slope) { return select(value > 0, value, value * slope); });
       }},
      {"mil::select",
       [](Call& call) {
         return map_elements({call.get_tensor("condition"), call.get_tensor("self"), call.get_operand("other")},
                             [](const Index& operands) { return select(operands[0], operands[1], operands[2]); });
       }},
      {"mil::conv mil::conv_transpose", lower_conv},
      {"mil::avg_pool", [](Call& call) { return lower_pool(call, /*is_average=*/true); }},
      {"mil::max_pool", [](Call& call) { return lower_pool(call, /*is_average=*/false); }},
      {"mil::matmul", lower_matmul},
      {"mil::instance_norm", lower_instance_norm},
      {"mil::layer_norm", lower_layer_norm},
      {"mil::reduce_l2_norm", lower_l2_norm},
      {"mil::quantize mil::dequantize", lower_quantization},
      {"mil::scaled_dot_product_attention", [](Call& call) { return lower_sdpa(call, /*zeroes_masked_rows=*/false); }},
  };
  // clang-format off
  constexpr std::pair<std::string_view, std::string_view> kStockEquivalents[] = {
      {"mil::abs", "aten::abs"}, {"mil::add", "aten::add"}, {"mil::ceil", "aten::ceil"}, {"mil::clip", "aten::clamp"},
      {"mil::batch_norm", "aten::_native_batch_norm_legit_no_training"},
      {"mil::cast mil::identity mil::read_state", "aten::clone"}, {"mil::cos", "aten::cos"},
      {"mil::cumsum", "aten::cumsum"}, {"mil::elu", "aten::elu"}, {"mil::equal", "aten::eq"}, {"mil::erf", "aten::erf"},
      {"mil::exp", "aten::exp"}, {"mil::floor", "aten::floor"}, {"mil::floor_div", "aten::floor_divide"},
      {"mil::gather_along_axis", "aten::gather"}, {"mil::greater", "aten::gt"}, {"mil::greater_equal", "aten::ge"},
      {"mil::leaky_relu", "aten::leaky_relu"}, {"mil::less", "aten::lt"}, {"mil::less_equal", "aten::le"},
      {"mil::linear", "aten::linear"}, {"mil::logical_and", "aten::logical_and"},
      {"mil::logical_not", "aten::logical_not"}, {"mil::logical_or", "aten::logical_or"},
      {"mil::maximum", "aten::maximum"}, {"mil::minimum", "aten::minimum"}, {"mil::mod", "aten::remainder"},
      {"mil::mul", "aten::mul"}, {"mil::not_equal", "aten::ne"}, {"mil::pixel_shuffle", "aten::pixel_shuffle"},
      {"mil::pow", "aten::pow"}, {"mil::real_div", "aten::div"}, {"mil::reduce_argmax", "aten::argmax"},
      {"mil::reduce_argmin", "aten::argmin"}, {"mil::reduce_max", "aten::amax"}, {"mil::reduce_mean", "aten::mean"},
      {"mil::reduce_min", "aten::amin"}, {"mil::reduce_sum", "aten::sum"}, {"mil::relu", "aten::relu"},
      {"mil::reverse", "aten::flip"}, {"mil::round", "aten::round"}, {"mil::sigmoid", "aten::sigmoid"},
      {"mil::sign", "aten::sign"}, {"mil::sin", "aten::sin"}, {"mil::softmax", "aten::_softmax"},
      {"mil::split", "aten::split_with_sizes_copy"}, {"mil::sqrt", "aten::sqrt"}, {"mil::squeeze", "aten::squeeze_copy"},
      {"mil::stack", "aten::stack"}, {"mil::sub", "aten::sub"}, {"mil::tanh", "aten::tanh"}, {"mil::topk", "aten::topk"},
      {"mil::transpose", "aten::permute_copy"}, {"mil::upsample_bilinear", "aten::upsample_bilinear2d"},
      {"mil::upsample_nearest_neighbor", "aten::upsample_nearest2d"}, {"mil::write_state", "aten::copy_"},
  };
  // clang-format on
  for (const auto& [names, stock_name] : kStockEquivalents)
    lowerings.push_back(reuse_stock_lowering(names, stock_name));
  lowerings.append_range(get_mil_layout_lowerings());
  return lowerings;
}

}  // namespace ptescope::backends::coreml::lowerings
