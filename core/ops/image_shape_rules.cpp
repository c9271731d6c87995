#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "core/ops/copy_rules.h"
#include "core/ops/shape_rules.h"

namespace ptescope::ops {
namespace {

/// The sliding window of a convolution or a pool, along one axis.
struct WindowGeometry {
  std::int64_t kernel_size;
  std::int64_t stride;
  std::int64_t total_padding;  ///< The sum over both sides.
  std::int64_t dilation;

  std::int64_t get_dilated_size() const { return dilation * (kernel_size - 1) + 1; }
};

/// Returns the output size for an input axis of `size` elements. `rounds_up` is the operator's `ceil_mode`.
SymbolicDim count_windows(ShapeContext& context, const SymbolicDim& size, const WindowGeometry& window,
                          bool rounds_up) {
  if (window.stride < 1 || window.get_dilated_size() >= kOpenSliceEnd) throw UnsupportedArguments();
  SymbolTable& symbols = context.symbols;
  // Without `ceil_mode`, the window count is `count_numerator / window.stride`, rounded down.
  const SymbolicDim count_numerator =
      symbols.add(size, {window.total_padding - window.get_dilated_size() + window.stride});
  if (context.is_concrete(size)) {
    const std::int64_t ceil_padding = rounds_up ? window.stride - 1 : 0,
                       padded_size = size.factor + window.total_padding;
    context.check_at_most({window.get_dilated_size()}, {padded_size + ceil_padding}, "the dilated kernel size");
    const std::int64_t last_window_index = (padded_size + ceil_padding - window.get_dilated_size()) / window.stride;
    // With `ceil_mode`, a window that starts in the trailing padding is dropped.
    const bool is_dropped = rounds_up && last_window_index * window.stride >= size.factor + window.total_padding / 2;
    return {is_dropped ? last_window_index : last_window_index + 1};
  }
  SymbolicDim window_count = symbols.floor_divide(count_numerator, {window.stride});
  if (rounds_up && window.stride > 1) {
    const ValueRange range = symbols.get_range(window_count);
    window_count =
        symbols.define_function(combine_hashes(SymbolSource::CeilModePool, window.stride, window.total_padding),
                                {count_numerator}, {range.min, range.max + 1});
  }
  // ExecuTorch's kernels divide with truncation toward zero, so they compute one window even if the padded axis is
  // shorter than the window, provided that the difference is less than `window.stride`.
  context.require_at_least(count_numerator, rounds_up ? 2 - window.stride : 1);
  return window.stride > 1 ? symbols.maximum(window_count, {1}) : window_count;
}

/// Returns the total padding of each axis. ATen lists one amount per axis, which applies to both sides.
Shape get_symmetric_padding(const ShapeContext& context, std::size_t axis_count) {
  Shape padding = context.get_literals("padding", axis_count);
  for (std::int64_t& amount : padding) amount *= 2;
  return padding;
}

/// Pools the last `axis_count` axes of a concrete shape.
void set_average_pool_result(ShapeContext& context, std::size_t axis_count) {
  context.get_concrete_shape("self");  // Throws UnsupportedArguments unless the shape is concrete.
  set_pool_results(context, get_symmetric_padding, axis_count);
}

/// Returns the convolution window's size along each of `axis_count` spatial axes: the argument `kernel_size`, which
/// operators with a packed `weight` have, or else the spatial sizes of `weight`.
Shape get_convolution_window_sizes(const ShapeContext& context, std::size_t axis_count) {
  if (!context.is_absent("kernel_size")) return context.get_literals("kernel_size", axis_count);
  const auto sizes = get_fixed_sizes(context.get_shape("weight"));
  if (!sizes || sizes->size() != axis_count + 2) throw UnsupportedArguments();
  const auto first = sizes->begin() + (context.has_trait(Trait::ChannelsLast) ? 1 : 2);
  return {first, first + axis_count};
}

/// Returns the shape of a convolution's result, which has as many channels as `declared_result`.
SymbolicDims get_convolved_shape(ShapeContext& context, PaddingReader* get_total_padding,
                                 const Tensor& declared_result) {
  const bool is_channels_last = context.has_trait(Trait::ChannelsLast);
  const bool is_transposed = context.get_flag("transposed") || context.has_trait(Trait::TransposedConvolution);
  SymbolicDims shape = context.get_shape("input");
  if (shape.size() < 3) throw UnsupportedArguments();
  const std::size_t spatial_rank = shape.size() - 2, first_spatial_axis = is_channels_last ? 1 : 2;
  const std::size_t channel_axis = is_channels_last ? shape.size() - 1 : 1;
  const Shape window_sizes = get_convolution_window_sizes(context, spatial_rank);
  const Shape stride = context.get_literals("stride", spatial_rank),
              dilation = context.get_literals("dilation", spatial_rank);
  const Shape padding = get_total_padding(context, spatial_rank);
  check_feature_count(context, channel_axis);
  if (!shape[channel_axis].is_fixed()) context.mark_may_reject();
  shape[channel_axis] = {declared_result.sizes.at(channel_axis)};
  for (std::size_t index = 0; index < spatial_rank; ++index) {
    const WindowGeometry window{window_sizes[index], stride[index], padding[index], dilation[index]};
    SymbolicDim& size = shape[first_spatial_axis + index];
    if (is_transposed) {
      const std::int64_t output_padding = context.get_literals("output_padding", spatial_rank)[index];
      size = context.symbols.add(size * SymbolicDim{window.stride},
                                 {window.get_dilated_size() - window.stride - window.total_padding + output_padding});
      context.require_at_least(size, 1);
    } else {
      size = count_windows(context, size, window, /*rounds_up=*/false);
    }
  }
  return shape;
}

/// Returns the shape of a pool's result, for an input of `shape`.
SymbolicDims get_pooled_shape(ShapeContext& context, SymbolicDims shape, PaddingReader* get_total_padding,
                              std::size_t axis_count) {
  const bool is_channels_last = context.has_trait(Trait::ChannelsLast);
  const Shape window_sizes = context.get_literals("kernel_size", axis_count);
  const Shape stride = context.is_absent("stride") || context.get_literals("stride").empty()
                           ? window_sizes
                           : context.get_literals("stride", axis_count);
  const Shape dilation =
      context.is_absent("dilation") ? Shape(axis_count, 1) : context.get_literals("dilation", axis_count);
  const Shape padding = get_total_padding(context, axis_count);
  for (std::size_t index = 0; index < axis_count; ++index) {
    SymbolicDim& size = shape.at(shape.size() - axis_count - (is_channels_last ? 1 : 0) + index);
    const WindowGeometry window{window_sizes[index], stride[index], padding[index], dilation[index]};
    const bool rounds_up = context.get_flag("ceil_mode");
    // Symbolic inference does not evaluate `ceil_mode` for a constant size; it uses the result's declared size instead.
    size = rounds_up && size.is_fixed() && !context.is_concrete(size)
               ? SymbolicDim{context.get_declared_result().sizes.at(shape.size() - axis_count + index)}
               : count_windows(context, size, window, rounds_up);
  }
  return shape;
}

}  // namespace

void set_convolution_result(ShapeContext& context, PaddingReader* get_total_padding) {
  context.set_result(get_convolved_shape(context, get_total_padding, context.get_declared_result()));
}

void set_pool_results(ShapeContext& context, PaddingReader* get_total_padding, std::size_t axis_count) {
  const SymbolicDims shape =
      get_pooled_shape(context, context.get_first_operand_shape(), get_total_padding, axis_count);
  for (std::size_t index = 0; index < context.results.size(); ++index) context.set_result(shape, index);
}

void check_convolution_gradient(ShapeContext& context) {
  const Tensor* gradient = context.method.get_tensor(context.get_argument("grad_output"));
  if (!gradient) throw UnsupportedArguments();
  context.require_shape("grad_output", get_convolved_shape(context, get_symmetric_padding, *gradient));
}

void check_pool_gradient(ShapeContext& context) {
  const SymbolicDims shape =
      get_pooled_shape(context, context.get_shape("self"), get_symmetric_padding, /*axis_count=*/2);
  for (const std::string_view parameter : {"grad_output", "indices"}) context.require_shape(parameter, shape);
}

void infer_resize(ShapeContext& context) {
  SymbolicDims shape = context.get_first_operand_shape();
  const auto* scales = context.method.get_if<std::vector<double>>(context.get_argument("scale_factors"));
  for (std::size_t index = 0; index < 2; ++index) {
    SymbolicDim& size = shape.at(shape.size() - (context.has_trait(Trait::ChannelsLast) ? 3 : 2) + index);
    if (!context.is_absent("output_size")) {
      size = context.get_scalars("output_size").at(index);
      continue;
    }
    const double scale = scales ? scales->at(index) : 0;
    if (!(scale > 0 && scale < double(kOpenSliceEnd))) throw UnsupportedArguments();
    const ValueRange range = context.symbols.get_range(size) * ValueRange{scale, scale};
    size = size.is_fixed() ? SymbolicDim{std::int64_t(range.min)}
           : scale == std::floor(scale)
               ? size * SymbolicDim{std::int64_t(scale)}
               : context.symbols.define_function(
                     combine_hashes(SymbolSource::ScaledSize, std::bit_cast<std::uint64_t>(scale)), {size},
                     {std::floor(range.min), std::floor(range.max)});
    if (context.is_concrete(size)) context.require_at_least(size, 1);
  }
  context.mark_may_reject();
  context.set_result(std::move(shape));
}

void set_pixel_shuffle_result(ShapeContext& context, std::string_view factor_parameter) {
  SymbolicDims shape = context.get_first_operand_shape();
  const bool is_channels_last = context.has_trait(Trait::ChannelsLast);
  const SymbolicDim factor{context.get_literals(factor_parameter, /*length=*/1)[0]};
  SymbolicDim& channel_count = shape.at(shape.size() - (is_channels_last ? 1 : 3));
  if (!channel_count.is_fixed()) context.mark_may_reject();
  if (context.is_concrete(channel_count))
    context.require_equal(context.symbols.modulo(channel_count, factor * factor), {0});
  channel_count = context.symbols.floor_divide(channel_count, factor * factor);
  for (std::size_t index = 0; index < 2; ++index) {
    SymbolicDim& size = shape.at(shape.size() - (is_channels_last ? 3 : 2) + index);
    size = size * factor;
  }
  context.set_result(std::move(shape));
}

void infer_convolution(ShapeContext& context) { set_convolution_result(context, get_symmetric_padding); }

void infer_pool(ShapeContext& context) { set_pool_results(context, get_symmetric_padding); }

void infer_average_pool1d(ShapeContext& context) { set_average_pool_result(context, /*axis_count=*/1); }

void infer_average_pool3d(ShapeContext& context) { set_average_pool_result(context, /*axis_count=*/3); }

void infer_pixel_unshuffle(ShapeContext& context) {
  context.get_concrete_shape("self");  // Throws UnsupportedArguments unless the shape is concrete.
  SymbolicDims shape = context.get_first_operand_shape();
  const SymbolicDim factor{context.get_literals("downscale_factor", /*length=*/1)[0]};
  shape.at(shape.size() - 3) = shape.at(shape.size() - 3) * factor * factor;
  for (SymbolicDim& size : std::span(shape).last(2)) {
    context.require_equal(context.symbols.modulo(size, factor), {0});
    size = context.symbols.floor_divide(size, factor);
  }
  context.set_result(std::move(shape));
}

void infer_pixel_shuffle(ShapeContext& context) { set_pixel_shuffle_result(context, "upscale_factor"); }

}  // namespace ptescope::ops
