#include "core/backends/tosa/runtime_lowerings.h"

#include <algorithm>
#include <cmath>

#include "core/backends/tosa/integer_arithmetic.h"
#include "core/runtime/lowering/convolution.h"
#include "core/runtime/lowering/elementwise.h"

namespace ptescope::backends::tosa::lowerings {

using namespace runtime;

namespace {

/// Returns the argument `name` for the element at `index` of a tensor of shape `sizes`. The argument is a scalar, or a
/// tensor with one element or with one per entry of the last axis.
Expr read_channel_argument(const Call& call, Call::Name name, const Shape& sizes = {}, const Index& index = {}) {
  if (!call.is_tensor(name)) return call.get_scalar_expr(name);
  const LazyTensor values = call.get_tensor(name);
  if (values.get_element_count() == 1) return values.read_flat(0);
  const std::int64_t channel_count = sizes.empty() ? 1 : sizes.back();
  if (values.get_element_count() != channel_count)
    throw_error("{} has {} elements for {} channels", name, values.get_element_count(), channel_count);
  return values.read_flat(index.back());
}

/// Returns the argument `name` minus the argument `zero_point_name`. A floating-point tensor is returned unchanged.
LazyTensor subtract_zero_point(const Call& call, Call::Name name, Call::Name zero_point_name) {
  LazyTensor x = call.get_tensor(name);
  if (is_float_type(x.get_type())) return x;
  // An int48 accumulator needs 64-bit products.
  const ComputeType type = get_compute_type(call.get_output_dtype());
  return map_elements(x, [&](const Expr& value) {
    return cast(value - read_channel_argument(call, zero_point_name), std::max(type, value->type));
  });
}

/// Adds the argument `output_zp` to the integer `value`, and saturates the sum to the output's dtype.
Expr add_output_zero_point(const Call& call, const Expr& value) {
  return saturate(value + read_channel_argument(call, "output_zp"), call.get_output_dtype());
}

/// Returns the argument `self`. Throws unless its elements are integers.
LazyTensor get_integer_input(const Call& call) {
  const LazyTensor x = call.get_tensor("self");
  if (!is_integer(x.get_dtype())) throw_error("self must be an integer tensor, got {}", get_dtype_name(x.get_dtype()));
  return x;
}

// Elementwise operators

OutputTensors lower_rescale(Call& call) {
  const LazyTensor x = get_integer_input(call);
  const DType output_dtype = call.get_output_dtype();
  const bool is_input_unsigned = call.get_bool("input_unsigned"), is_output_unsigned = call.get_bool("output_unsigned");
  const std::string_view rounding_mode = call.get_string("rounding_mode");
  // TOSA's tensors have signed dtypes, so an unsigned element is read as a negative number if its top bit is set.
  const auto zero_extend_if_unsigned = [](const Expr& value, DType dtype, bool is_unsigned) {
    return is_unsigned ? shift_right_logically(value, /*shift=*/0, dtype) : value;
  };
  return compute_tensor(x.sizes, output_dtype, [&](const Index& i) {
    const Expr value =
        zero_extend_if_unsigned(x(i), x.get_dtype(), is_input_unsigned) -
        zero_extend_if_unsigned(read_channel_argument(call, "input_zp"), x.get_dtype(), is_input_unsigned);
    const Expr multiplier = read_channel_argument(call, "multiplier", x.sizes, i);
    const Expr shift = read_channel_argument(call, "shift", x.sizes, i);
    const Expr scaled = rounding_mode == "inexact_round"
                            ? apply_scale_inexactly(value, multiplier, shift)
                            : apply_scale(value, multiplier, shift, rounding_mode == "double_round");
    const Expr zero_point =
        zero_extend_if_unsigned(read_channel_argument(call, "output_zp"), output_dtype, is_output_unsigned);
    return saturate(scaled + zero_point, output_dtype, is_output_unsigned);
  });
}

/// An int8 element selects one entry of `table`. An int16 element interpolates between two entries, and its result has
/// 7 fractional bits.
OutputTensors lower_table(Call& call) {
  const LazyTensor x = call.get_tensor("self"), table = call.get_tensor("table");
  const std::int64_t entry_count = table.get_element_count();
  if (x.get_dtype() == DType::Int8 && entry_count == 256)
    return map_elements(x, [&](const Expr& value) { return table.read_flat(value + 128); });
  if (x.get_dtype() != DType::Int16 || entry_count != 513) {
    throw_error("table must have 256 entries for int8 or 513 for int16, got {} for {}", entry_count,
                get_dtype_name(x.get_dtype()));
  }
  return map_elements(x, [&](const Expr& value) {
    const Expr entry_index = (value + 32768) / 128, base = table.read_flat(entry_index);
    return base * 128 + (table.read_flat(entry_index + 1) - base) * (value & 127);
  });
}

/// Implements MUL: an integer product is shifted right by the argument `shift`, with rounding.
Expr multiply_and_shift(const Call& call, const Expr& a, const Expr& b) {
  const Expr shift = read_channel_argument(call, "shift");
  return is_float_type(a->type) || shift.get_constant_value() == 0 ? a * b : apply_scale(a, b, shift);
}

Expr negate_element(const Call& call, const Expr& x) {
  return is_float_type(x->type) ? -x : add_output_zero_point(call, read_channel_argument(call, "input_zp") - x);
}

/// Rounds a floating-point `x` if the output is an integer tensor. Any other conversion happens when the result is
/// stored.
Expr cast_element(const Call& call, const Expr& x) {
  const DType dtype = call.get_output_dtype();
  return is_float_type(x->type) && is_integer(dtype) ? round_to_integer(x, dtype) : x;
}

Expr shift_right_arithmetically(const Call& call, const Expr& value, const Expr& shift) {
  if (!call.get_bool("round")) return value >> shift;
  return (value >> shift) + select(shift > 0, value >> maximum(shift - 1, 0) & 1, 0);
}

OutputTensors lower_count_leading_zeros(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  if (x.get_dtype() != DType::Int32) throw_error("self must be an int32 tensor, got {}", get_dtype_name(x.get_dtype()));
  return map_elements(x, [](const Expr& value) { return select(value < 0, 0, 32 - get_bit_width(value)); });
}

bool ignores_nan(const Call& call) { return call.get_string("nan_mode") == "ignore"; }

/// Applies `function`, which is `minimum` or `maximum`, according to the argument `nan_mode`.
Expr select_extremum(const Call& call, Expr (*function)(const Expr&, const Expr&), const Expr& a, const Expr& b) {
  return ignores_nan(call) ? select(is_nan(a), b, select(is_nan(b), a, function(a, b))) : function(a, b);
}

// Reductions

/// Applies a reduction to a tensor, along an axis or over pooling windows.
using Reducer = std::function<LazyTensor(ReduceOp, const LazyTensor&)>;

/// If the call ignores NaN, a result is NaN only where every reduced element is.
LazyTensor reduce_with_nan_mode(const Call& call, ReduceOp reduce_op, const LazyTensor& x, const Reducer& reducer) {
  if (!ignores_nan(call) || !is_float_type(x.get_type())) return reducer(reduce_op, x);
  const LazyTensor x_without_nan = map_elements(
      x, [&](const Expr& value) { return select(is_nan(value), get_reduce_identity(reduce_op, value->type), value); });
  const LazyTensor is_number = map_elements(x, [](const Expr& value) { return select(is_nan(value), 0, 1); });
  return map_elements(reducer(reduce_op, x_without_nan), reducer(ReduceOp::Max, is_number),
                      [](const Expr& value, const Expr& has_number) { return select(has_number > 0, value, NAN); });
}

LazyTensor reduce_axis(const Call& call, ReduceOp reduce_op) {
  return reduce_with_nan_mode(call, reduce_op, call.get_tensor("self"), [&](ReduceOp op, const LazyTensor& x) {
    return reduce_dims(op, x, {call.get_int("dim")});
  });
}

/// Returns a lowering that reduces along the argument `dim`. `names` is a space-separated list of operator names.
Lowering make_axis_reduction(std::string_view names, ReduceOp reduce_op) {
  return {names, [=](Call& call) { return reduce_axis(call, reduce_op); }};
}

OutputTensors lower_argmax(Call& call) {
  LazyTensor x = call.get_tensor("self");
  if (ignores_nan(call)) {
    // Searches for the first element that equals the maximum of the non-NaN elements.
    x = map_elements(x, reduce_axis(call, ReduceOp::Max),
                     [](const Expr& value, const Expr& max_value) { return select(equal(value, max_value), 1, 0); });
  }
  return select_index(arg_reduce(ReduceOp::Max, x, call.get_int("dim")), call.get_int("dim"), 0);
}

// Convolution, pooling and resizing

/// Splits the argument `padding`, which has a pair [before, after] for each of `axis_count` axes. Throws if a padding
/// is less than `min_value`.
WindowPadding read_padding_pairs(const Call& call, std::size_t axis_count, int min_value = 0) {
  const Shape pairs = axis_count == 0 ? Shape{} : call.get_checked_int_list("padding", 2 * axis_count, min_value);
  WindowPadding padding;
  for (std::size_t index = 0; index < pairs.size(); ++index)
    (index % 2 == 0 ? padding.before : padding.after).push_back(pairs[index]);
  return padding;
}

enum class ConvolutionKind { Dense, Depthwise, Transposed };

/// `axis_count` is the number of spatial axes.
OutputTensors lower_tosa_convolution(const Call& call, int axis_count, ConvolutionKind kind) {
  const LazyTensor x = move_dim(require_rank(subtract_zero_point(call, "input", "input_zp"), axis_count + 2), -1, 1);
  LazyTensor weight = require_rank(subtract_zero_point(call, "weight", "weight_zp"), axis_count + 2);
  // `convolve` takes ATen's layouts: channels are axis 1 of `x`, and `weight` is [output, input per group, spatial...].
  if (kind == ConvolutionKind::Depthwise)
    weight = move_dim(reshape(weight, {weight.sizes[0], weight.sizes[1], 1, -1}), -1, 0);
  weight = move_dim(weight, -1, 1);

  const bool is_transposed = kind == ConvolutionKind::Transposed;
  WindowPadding padding = read_padding_pairs(call, axis_count, is_transposed ? INT32_MIN : 0);
  // The padding of `convolve_transposed` crops the output, whereas TOSA's extends it.
  for (int axis = 0; is_transposed && axis < axis_count; ++axis) {
    padding.before[axis] = -padding.before[axis];
    padding.after[axis] = -padding.after[axis];
  }
  const SlidingWindow window(call, Shape(weight.sizes.begin() + 2, weight.sizes.end()), /*default_stride=*/{}, padding);
  const std::int64_t group_count = kind == ConvolutionKind::Depthwise ? std::max<std::int64_t>(x.sizes[1], 1) : 1;
  const LazyTensor sums = is_transposed ? convolve_transposed(x, weight, window, Shape(axis_count, 0), group_count)
                                        : convolve(x, weight, window, group_count);
  return move_dim(sums, 1, -1) + require_rank(call.get_tensor("bias"), 1);
}

Lowering make_convolution_lowering(std::string_view name, int axis_count, ConvolutionKind kind) {
  return {name, [=](Call& call) { return lower_tosa_convolution(call, axis_count, kind); }};
}

SlidingWindow read_pool_window(const Call& call) {
  return {call, call.get_checked_int_list("kernel_size", /*length=*/2, /*min_value=*/1), /*default_stride=*/{},
          read_padding_pairs(call, /*axis_count=*/2)};
}

/// Reduces the elements of each window that are inside `image`, which is [N, H, W, C].
LazyTensor reduce_pool_windows(const SlidingWindow& window, ReduceOp reduce_op, const LazyTensor& image) {
  // `image` is widened because its padding, the identity element of `reduce_op`, may not fit in a narrow dtype.
  const LazyTensor x = move_dim(convert_tensor(require_rank(image, 4), get_exact_dtype(image.get_type())), -1, 1);
  const LazyTensor padded = window.pad_tensor(x, get_reduce_identity(reduce_op, x.get_type()));
  return window.pool_to_channels_last(reduce_op, padded, window.count_windows(0, x.sizes[2]),
                                      window.count_windows(1, x.sizes[3]));
}

OutputTensors lower_tosa_max_pool(Call& call) {
  const SlidingWindow window = read_pool_window(call);
  return reduce_with_nan_mode(call, ReduceOp::Max, call.get_tensor("self"),
                              [&](ReduceOp op, const LazyTensor& x) { return reduce_pool_windows(window, op, x); });
}

/// Divides the sum of each window by the number of its elements that are inside the image, excluding the padding.
OutputTensors lower_tosa_average_pool(Call& call) {
  const SlidingWindow window = read_pool_window(call);
  const LazyTensor x = subtract_zero_point(call, "self", "input_zp");
  const LazyTensor sums = reduce_pool_windows(window, ReduceOp::Sum, x);
  return compute_tensor(sums.sizes, [&](const Index& i) {
    Expr count = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const Expr start = window.get_padded_position(axis, i[axis + 1], 0) - window.padding_before[axis];
      // `window.kernel` has the size of the pooling window along each spatial axis.
      count = count * (minimum(start + window.kernel[axis], x.sizes[axis + 1]) - maximum(start, 0));
    }
    if (is_float_type(x.get_type())) return sums(i) / cast(count, x.get_type());
    return add_output_zero_point(call, divide_by_reciprocal(sums(i), maximum(count, 1)));
  });
}

/// Resizes the height (`axis` 0) or width (`axis` 1) of `x`, which is [N, H, W, C]. As TOSA specifies, a bilinear
/// integer result is not divided by the scale's numerator.
LazyTensor resize_axis(const Call& call, const LazyTensor& x, int axis) {
  const Shape scale = call.get_checked_int_list("scale", /*length=*/4, /*min_value=*/1);
  const std::int64_t numerator = scale[2 * axis], denominator = scale[2 * axis + 1];
  const std::int64_t offset = call.get_checked_int_list("offset", /*length=*/2, INT32_MIN)[axis];
  const std::int64_t border = call.get_checked_int_list("border", /*length=*/2, INT32_MIN)[axis];
  const int dim = axis + 1;
  const std::int64_t last_index = x.sizes[dim] - 1, last_position = last_index * numerator + border;
  if (last_index < 0 || offset < -numerator || offset > last_position || last_position + 2 * numerator > INT32_MAX) {
    throw_error("an axis of size {} cannot be resized by {}/{} with offset {} and border {}", x.sizes[dim], numerator,
                denominator, offset, border);
  }
  return compute_tensor(replace_size(x.sizes, dim, (last_position - offset) / denominator + 1), [&](const Index& i) {
    // `position` is the source coordinate in units of 1 / `numerator`, plus `numerator` so that it is non-negative.
    // The output element lies between the source elements `upper_index` - 1 and `upper_index`.
    const Expr position = i[dim] * denominator + (offset + numerator);
    const Expr upper_index = position / numerator, remainder = position % numerator;
    const auto read_source = [&](const Expr& index) { return x(replace_index(i, dim, clamp(index, 0, last_index))); };
    if (call.get_string("mode") == "nearest")
      return read_source(select(remainder * 2 < numerator, upper_index - 1, upper_index));
    const ComputeType type = get_compute_type(call.get_output_dtype());
    const Expr sum = cast(read_source(upper_index - 1), type) * (numerator - remainder) +
                     cast(read_source(upper_index), type) * remainder;
    return is_float_type(type) ? sum / static_cast<double>(numerator) : sum;
  });
}

// Data movement

OutputTensors lower_tosa_pad(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const WindowPadding padding = read_padding_pairs(call, x.get_rank());
  return pad(x, padding.before, padding.after, read_channel_argument(call, "value"));
}

OutputTensors lower_tosa_slice(Call& call) {
  LazyTensor x = call.get_tensor("self");
  const Shape offsets = call.get_checked_int_list("offsets", x.get_rank(), /*min_value=*/0);
  const Shape sizes = call.get_checked_int_list("sizes", x.get_rank(), /*min_value=*/0);
  for (int dim = 0; dim < x.get_rank(); ++dim) x = narrow(x, dim, offsets[dim], sizes[dim]);
  return x;
}

/// The rows of the argument `self` that the argument `index` selects, for GATHER and SCATTER.
struct RowSelection {
  explicit RowSelection(const Call& call)
      : tensor(require_rank(call.get_tensor("self"), 3)),
        indices(require_rank(call.get_tensor("index"), 2)),
        sizes{tensor.sizes[0], indices.sizes[1], tensor.sizes[2]} {
    if (indices.sizes[0] != sizes[0]) throw_error("index has batch size {}, expected {}", indices.sizes[0], sizes[0]);
  }

  /// Maps an index into the selected rows to an index into `tensor`.
  Index map_index(const Index& i) const {
    return replace_index(i, 1, check_range(indices({i[0], i[1]}), 0, tensor.sizes[1]));
  }

  LazyTensor tensor;
  LazyTensor indices;
  Shape sizes;  ///< The shape of the selected rows.
};

OutputTensors lower_tosa_gather(Call& call) {
  const RowSelection rows(call);
  return compute_tensor(rows.sizes, rows.tensor.get_dtype(),
                        [&](const Index& i) { return rows.tensor(rows.map_index(i)); });
}

OutputTensors lower_tosa_scatter(Call& call) {
  const RowSelection rows(call);
  const LazyTensor source = reshape(call.get_tensor("src"), rows.sizes);
  return scatter(rows.tensor, rows.sizes, [&](const Index& i) { return ScatterWrite{rows.map_index(i), source(i)}; });
}

/// Throws if a static operand of `call` does not have its declared shape. ptescope's runtime resizes the inputs of a
/// delegate's graph to the arguments of the delegate call, so without this check an argument with permuted axes could
/// give wrong values.
void check_static_shapes(const Call& call) {
  for (const ValueId argument : call.get_arguments()) {
    for (const ValueId id : call.frame.get_method().get_list_items(argument)) {
      const Tensor* declared = call.frame.find_declared_tensor(id);
      if (declared && declared->dynamism == ShapeDynamism::Static && call.frame.get_sizes(id) != declared->sizes) {
        throw_error("an operand is declared as {}, but has the shape [{}]", describe_tensor(*declared),
                    fmt::join(call.frame.get_sizes(id), ", "));
      }
    }
  }
}

}  // namespace

std::vector<Lowering> get_runtime_lowerings() {
  using CallRef = const Call&;
  using ExprRef = const Expr&;
  std::vector<Lowering> lowerings{
      reuse_stock_lowering("tosa::abs", "aten::abs"),
      reuse_stock_lowering("tosa::add", "aten::add"),
      reuse_stock_lowering("tosa::bitwise_and", "aten::bitwise_and"),
      reuse_stock_lowering("tosa::bitwise_not", "aten::bitwise_not"),
      reuse_stock_lowering("tosa::bitwise_or", "aten::bitwise_or"),
      reuse_stock_lowering("tosa::bitwise_xor", "aten::bitwise_xor"),
      reuse_stock_lowering("tosa::ceil", "aten::ceil"),
      reuse_stock_lowering("tosa::cos", "aten::cos"),
      reuse_stock_lowering("tosa::equal", "aten::eq"),
      reuse_stock_lowering("tosa::erf", "aten::erf"),
      reuse_stock_lowering("tosa::exp", "aten::exp"),
      reuse_stock_lowering("tosa::floor", "aten::floor"),
      reuse_stock_lowering("tosa::greater", "aten::gt"),
      reuse_stock_lowering("tosa::greater_equal", "aten::ge"),
      reuse_stock_lowering("tosa::log", "aten::log"),
      reuse_stock_lowering("tosa::logical_and", "aten::logical_and"),
      reuse_stock_lowering("tosa::logical_left_shift", "aten::bitwise_left_shift"),
      reuse_stock_lowering("tosa::logical_not", "aten::logical_not"),
      reuse_stock_lowering("tosa::logical_or", "aten::logical_or"),
      reuse_stock_lowering("tosa::logical_xor", "aten::logical_xor"),
      reuse_stock_lowering("tosa::pow", "aten::pow"),
      reuse_stock_lowering("tosa::reciprocal", "aten::reciprocal"),
      reuse_stock_lowering("tosa::rsqrt", "aten::rsqrt"),
      reuse_stock_lowering("tosa::select", "aten::where"),
      reuse_stock_lowering("tosa::sigmoid", "aten::sigmoid"),
      reuse_stock_lowering("tosa::sin", "aten::sin"),
      reuse_stock_lowering("tosa::sub", "aten::sub"),
      reuse_stock_lowering("tosa::tanh", "aten::tanh"),
      make_unary_lowering("tosa::cast", cast_element),
      make_unary_lowering("tosa::negate", negate_element),
      make_unary_lowering("tosa::clamp",
                          [](CallRef call, ExprRef x) {
                            return minimum(select_extremum(call, maximum, x, call.get_scalar_expr("min")),
                                           call.get_scalar_expr("max"));
                          }),
      make_binary_lowering("tosa::arithmetic_right_shift", shift_right_arithmetically),
      make_binary_lowering("tosa::intdiv", compute_trunc_quotient),
      make_binary_lowering(
          "tosa::logical_right_shift",
          [](CallRef call, ExprRef a, ExprRef b) { return shift_right_logically(a, b, call.get_output_dtype()); }),
      make_binary_lowering("tosa::maximum",
                           [](CallRef call, ExprRef a, ExprRef b) { return select_extremum(call, maximum, a, b); }),
      make_binary_lowering("tosa::minimum",
                           [](CallRef call, ExprRef a, ExprRef b) { return select_extremum(call, minimum, a, b); }),
      make_binary_lowering("tosa::mul", multiply_and_shift),
      {"tosa::clz", lower_count_leading_zeros},
      {"tosa::rescale", lower_rescale},
      {"tosa::table", lower_table},

      {"tosa::argmax", lower_argmax},
      make_axis_reduction("tosa::reduce_all tosa::reduce_min", ReduceOp::Min),
      make_axis_reduction("tosa::reduce_any tosa::reduce_max", ReduceOp::Max),
      make_axis_reduction("tosa::reduce_product", ReduceOp::Product),
      make_axis_reduction("tosa::reduce_sum", ReduceOp::Sum),

      {"tosa::matmul",
       [](Call& call) {
         return matmul(subtract_zero_point(call, "self", "input_zp"), subtract_zero_point(call, "mat2", "mat2_zp"));
       }},
      make_convolution_lowering("tosa::conv2d", /*axis_count=*/2, ConvolutionKind::Dense),
      make_convolution_lowering("tosa::conv3d", /*axis_count=*/3, ConvolutionKind::Dense),
      make_convolution_lowering("tosa::depthwise_conv2d", /*axis_count=*/2, ConvolutionKind::Depthwise),
      make_convolution_lowering("tosa::transpose_conv2d", /*axis_count=*/2, ConvolutionKind::Transposed),
      {"tosa::avg_pool2d", lower_tosa_average_pool},
      {"tosa::max_pool2d", lower_tosa_max_pool},
      {"tosa::resize",
       [](Call& call) { return resize_axis(call, resize_axis(call, require_rank(call.get_tensor("self"), 4), 0), 1); }},

      reuse_stock_lowering("tosa::concat", "aten::cat"),
      reuse_stock_lowering("tosa::identity tosa::variable_read tosa::variable_write", "aten::clone"),
      reuse_stock_lowering("tosa::reshape", "aten::view_copy"),
      reuse_stock_lowering("tosa::tile", "aten::repeat"),
      reuse_stock_lowering("tosa::transpose", "aten::permute_copy"),
      {"tosa::gather", lower_tosa_gather},
      {"tosa::pad", lower_tosa_pad},
      {"tosa::reverse",
       [](Call& call) {
         const LazyTensor x = call.get_tensor("self");
         const std::int64_t dim = call.get_int("dim");
         return slice(x, dim, x.get_size(dim) - 1, x.get_size(dim), /*step=*/-1);
       }},
      {"tosa::scatter", lower_tosa_scatter},
      {"tosa::slice", lower_tosa_slice},
  };
  for (Lowering& lowering : lowerings) {
    lowering.lower = [lower = std::move(lowering.lower)](Call& call) {
      check_static_shapes(call);
      return lower(call);
    };
  }
  return lowerings;
}

}  // namespace ptescope::backends::tosa::lowerings
