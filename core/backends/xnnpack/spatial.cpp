// Lowers the spatial operators to XNNPACK: resize, convolution, pooling and batch norm.

#include <algorithm>

#include "core/backends/xnnpack/batch_norm.h"
#include "core/backends/xnnpack/call_lowering.h"
#include "core/backends/xnnpack/limitations.h"
#include "core/program/constant_data.h"

namespace ptescope::backends::xnnpack {

void CallLowering::lower_resize() {
  const Shape &input_sizes = get_sizes(get_argument("input")), &output_sizes = get_sizes(output_);
  require_support(input_sizes.size() == 4 && output_sizes.size() == 4 && context_.shapes.has_fixed_shape(output_) &&
                      context_.shapes.has_fixed_shape(get_argument("input")),
                  "XNNPACK resize requires static rank-4 tensors");
  const bool align_corners = get_scalar("align_corners") != 0;
  const auto* factors = context_.method.get_if<std::vector<double>>(get_argument("scale_factors"));
  for (std::size_t dim = 0; factors && !align_corners && dim < std::min<std::size_t>(factors->size(), 2); ++dim) {
    require_support((*factors)[dim] * double(input_sizes[dim + 2]) == double(output_sizes[dim + 2]),
                    "scale_factors must give integer output sizes");
  }
  const Node resized = builder_.add_node(
      "xnnpack::resize_bilinear2d",
      {get_node("input", Layout::ChannelsLast), Shape{output_sizes[2], output_sizes[3]}, align_corners});
  builder_.define_value(output_, resized, Layout::ChannelsLast);
}

/// XNNPACK has no nearest resize. Concatenating copies of a channels-last image along its last axis repeats each pixel,
/// and doing so again with whole rows as the last axis repeats each row. Unlike the exporter's depth_to_space node,
/// these nodes load on runtimes before ExecuTorch 1.7.
void CallLowering::lower_nearest_upsampling() {
  const std::optional<Shape> factors = find_upsampling_factors(context_, call_);
  require_support(factors.has_value(),
                  "ptescope lowers nearest upsampling only for a static height and width, and integer factors up to 5");
  const Shape sizes = to_channels_last(get_sizes(output_));
  const std::vector<bool> is_dynamic = to_channels_last(builder_.get_dynamic_dims(output_));
  const auto repeat_last_axis = [&](Node node, std::int64_t count) {
    return count == 1 ? node : builder_.add_node("xnnpack::cat", {std::vector(count, node), std::int64_t{3}});
  };
  Node node = repeat_last_axis(get_node("input", Layout::ChannelsLast), (*factors)[1]);
  node = builder_.add_reshape(node, {sizes[0], sizes[1] / (*factors)[0], 1, sizes[2] * sizes[3]}, is_dynamic);
  node = builder_.add_reshape(repeat_last_axis(node, (*factors)[0]), sizes, is_dynamic);
  builder_.bind_value(output_, node, Layout::ChannelsLast);
}

void CallLowering::lower_convolution() {
  const ValueId input = get_argument("input");
  Tensor weight = get_constant(get_argument("weight"));
  const Shape &input_sizes = get_sizes(input), &output_sizes = get_sizes(output_);
  const std::size_t rank = input_sizes.size();
  require_support((rank == 3 || rank == 4) && weight.sizes.size() == rank && output_sizes.size() == rank,
                  "XNNPACK supports only batched 1D and 2D convolutions");
  const bool is_transposed = get_scalar("transposed") != 0;
  const auto groups = static_cast<std::int64_t>(get_scalar("groups"));
  const std::int64_t output_channel_count = output_sizes[1];
  require_support(groups > 0 && (!is_transposed || groups == 1),
                  "ptescope does not lower grouped transposed convolutions");
  require_support(weight.sizes[is_transposed ? 1 : 0] == output_channel_count,
                  "the weight does not match the output channel count");
  // A 1D convolution is lowered as a 2D convolution with height 1.
  const auto get_height_and_width = [&](std::string_view parameter, std::int64_t default_height) {
    Shape values = get_integers(parameter, rank - 2);
    if (rank == 3) values.insert(values.begin(), default_height);
    return values;
  };
  const Shape stride = get_height_and_width("stride", 1), padding = get_height_and_width("padding", 0),
              dilation = get_height_and_width("dilation", 1);
  const Shape output_padding = is_transposed ? get_height_and_width("output_padding", 0) : Shape{0, 0};
  require_support(output_padding[0] < stride[0] && output_padding[1] < stride[1],
                  "output_padding must be less than stride");
  const Tensor* bias = context_.method.get_tensor(get_argument("bias")) ? &get_constant(get_argument("bias")) : nullptr;
  require_support(!bias || bias->sizes == Shape{output_channel_count},
                  "the bias does not match the output channel count");
  if (rank == 3) {
    require_support(weight.is_contiguous(), "the weight is not contiguous");
    weight = permute_tensor(add_leading_axes(weight, 4), {1, 2, 0, 3});
  }
  // XNNPACK expects the weight as [output channels, height, width, input channels per group].
  weight = permute_tensor(weight, is_transposed ? Shape{1, 2, 3, 0} : Shape{0, 2, 3, 1});

  ValueId result = output_;
  ConvolutionConstants constants{weight, bias ? std::optional(*bias) : std::nullopt};
  // Fold a batch norm that is the convolution's only user into the weight and bias.
  if (const auto user_index = context_.get_single_user(output_);
      user_index && pending_instructions_.contains(*user_index) && !weight.quantization &&
      context_.method.instructions[*user_index].get_kernel_call()) {
    const KernelCall& user_call = *context_.method.instructions[*user_index].get_kernel_call();
    const bool is_batch_norm =
        get_rule(ops::get_def(context_.method, user_call)).lower == &CallLowering::lower_batch_norm;
    if (const auto parameters =
            is_batch_norm ? get_batch_norm_parameters(context_, user_call, output_channel_count) : std::nullopt) {
      constants = fold_batch_norm(constants, *parameters);
      pending_instructions_.erase(*user_index);
      result = context_.get_results(*user_index).front();
    }
  }
  XnnpackBuilder::Argument bias_node;
  if (constants.bias) bias_node = builder_.add_weight(*constants.bias, /*keeps_float16=*/false);

  const auto add_convolution = [&](Node image) {
    return builder_.add_node(is_transposed ? "xnnpack::conv_transpose2d" : "xnnpack::conv2d",
                             {image, builder_.add_weight(constants.weight, /*keeps_float16=*/false), bias_node, stride,
                              // The padding is top, right, bottom, left.
                              Shape{padding[0], padding[1], padding[0], padding[1]}, dilation, output_padding, groups});
  };
  if (rank == 4) {
    const Node image = add_dynamic_quantization(builder_.get_node(input, Layout::ChannelsLast), /*token_dim_count=*/3);
    return builder_.define_value(result, add_convolution(image), Layout::ChannelsLast);
  }
  // 1D convolution: transpose [N, C, W] to [N, W, C], reshape to [N, 1, W, C], convolve, and undo both steps.
  const std::vector<bool> is_dynamic = builder_.get_dynamic_dims(input);
  const Node transposed_input = builder_.add_node("xnnpack::transpose", {builder_.get_node(input), Shape{0, 2, 1}});
  const Node image =
      add_convolution(builder_.add_reshape(transposed_input, {input_sizes[0], 1, input_sizes[2], input_sizes[1]},
                                           /*is_dynamic=*/{is_dynamic[0], false, is_dynamic[2], false}));
  builder_.declare_sizes(image, {output_sizes[0], 1, output_sizes[2], output_sizes[1]});
  const Node squeezed = builder_.add_reshape(image, {output_sizes[0], output_sizes[2], output_sizes[1]},
                                             {is_dynamic[0], is_dynamic[2], false});
  builder_.define_value(result, builder_.add_node("xnnpack::transpose", {squeezed, Shape{0, 2, 1}}));
}

void CallLowering::lower_max_pool() { define_pool(/*is_max=*/true); }

void CallLowering::lower_average_pool() { define_pool(/*is_max=*/false); }

void CallLowering::define_pool(bool is_max) {
  const Shape &input_sizes = get_sizes(get_argument("self")), &output_sizes = get_sizes(output_);
  require_support(input_sizes.size() == 4 && output_sizes.size() == 4, "XNNPACK pooling requires rank-4 tensors");
  const Shape window_size = get_integers("kernel_size", 2), padding_before = get_integers("padding", 2);
  const Shape stride =
      context_.method.get_list_items(get_argument("stride")).empty() ? window_size : get_integers("stride", 2);
  const Shape dilation = is_max ? get_integers("dilation", 2) : Shape{1, 1};
  require_support(window_size != Shape{1, 1} && stride[0] <= window_size[0] && stride[1] <= window_size[1],
                  "XNNPACK pooling requires a kernel larger than 1x1 and stride <= kernel_size");
  require_support(is_max || !may_have_partial_window(context_, call_),
                  "the input may be smaller than the pooling window");
  Shape padding_after = padding_before;
  if (get_scalar("ceil_mode") != 0) {
    require_support(is_max && context_.shapes.has_fixed_shape(get_argument("self")),
                    "XNNPACK supports ceil_mode only for max pooling with static shapes");
    // XNNPACK has no ceil_mode, so pad the end until the last window fits.
    for (int dim = 0; dim < 2; ++dim) {
      padding_after[dim] = std::max(padding_before[dim], (output_sizes[dim + 2] - 1) * stride[dim] +
                                                             (window_size[dim] - 1) * dilation[dim] + 1 -
                                                             input_sizes[dim + 2] - padding_before[dim]);
    }
  }
  const bool is_padded = padding_before != Shape{0, 0};
  require_support(padding_after == Shape{0, 0} || dilation == Shape{1, 1}, "XNNPACK pads a dilated window differently");
  require_support(is_max || ((!is_padded || get_scalar("count_include_pad") == 0) &&
                             context_.method.get_if<Null>(get_argument("divisor_override"))),
                  "XNNPACK average pooling does not support count_include_pad or divisor_override");
  // XNNPACK's order is top, right, bottom, left.
  const Shape padding{padding_before[0], padding_after[1], padding_after[0], padding_before[1]};
  const Node pooled =
      builder_.add_node(is_max ? "xnnpack::max_pool2d" : "xnnpack::avg_pool2d",
                        {get_node("self", Layout::ChannelsLast), window_size, stride, padding, dilation});
  builder_.define_value(output_, pooled, Layout::ChannelsLast);
}

void CallLowering::lower_batch_norm() {
  const Shape& input_sizes = get_sizes(get_argument("input"));
  require_support(input_sizes.size() >= 2, "the input has no channel dimension");
  const auto parameters = get_batch_norm_parameters(context_, call_, input_sizes[1]);
  require_support(parameters.has_value(), "the batch norm statistics are not constants in the program");
  const Layout layout = get_available_layout("input");
  // The constants must broadcast against the input: they are [C] for channels-last, and otherwise [C, 1, ...].
  Shape per_channel_sizes(layout == Layout::ChannelsLast ? 1 : input_sizes.size() - 1, 1);
  per_channel_sizes[0] = input_sizes[1];
  // The mean is subtracted first, as in the ExecuTorch kernel, because `x * scale + shift` suffers catastrophic
  // cancellation when the mean is much larger than the standard deviation.
  Node result = get_node("input", layout);
  result = builder_.add_node("xnnpack::sub", {result, builder_.add_constant(per_channel_sizes, parameters->means)});
  result = builder_.add_node("xnnpack::mul", {result, builder_.add_constant(per_channel_sizes, parameters->scales)});
  result = builder_.add_node("xnnpack::add", {result, builder_.add_constant(per_channel_sizes, parameters->biases)});
  builder_.define_value(output_, result, layout);
}

}  // namespace ptescope::backends::xnnpack
