#include "core/backends/cortex_m/window_rules.h"

#include <algorithm>
#include <numeric>

#include "core/ops/cost_rules.h"
#include "core/ops/window_rules.h"

namespace ptescope::backends::cortex_m {
namespace {

/// Whether `tensor` has the memory layout of `dim_order`. Axes of size 1 are ignored.
bool has_memory_layout(const Tensor& tensor, const DimOrder& dim_order) {
  const auto remove_unit_axes = [&](DimOrder axes) {
    std::erase_if(axes, [&](std::uint8_t axis) { return tensor.sizes[axis] == 1; });
    return axes;
  };
  return tensor.sizes.size() == dim_order.size() && remove_unit_axes(tensor.dim_order) == remove_unit_axes(dim_order);
}

DimOrder make_channels_last_dim_order() { return {0, 2, 3, 1}; }

}  // namespace

bool map_filter_window(ops::WindowContext& context) {
  const Method& method = context.shapes.get_method();
  const ops::OperatorDef& def = ops::get_def(method, context.call);
  const Tensor* weight = ops::find_tensor_argument(method, context.call, {"weight"});
  // A packed weight is 1-D, and `filter_shape` has its sizes. In both, the height and the width are items 1 and 2.
  const Shape filter_sizes =
      def.find_parameter_index("filter_shape") || !weight ? context.get_literals("filter_shape") : weight->sizes;
  const auto index = context.find_spatial_index(/*spatial_rank=*/2);
  if (!index || filter_sizes.size() != 4 || context.input.sizes.size() != 4 ||
      !context.set_geometry(filter_sizes[1 + *index], *index))
    return false;

  ops::Window& window = context.window;
  if (context.get_literals("padding").size() == 4) {
    // The list is [top, left, bottom, right]. The operator's definition allows only TensorFlow's SAME padding in it.
    window.tile_padding = ops::TilePadding::Original;
    if (!context.read_padding(window.before, "padding", *index, /*item_count=*/4) ||
        !context.read_padding(window.after, "padding", *index + 2, /*item_count=*/4))
      return false;
  } else if (!context.read_symmetric_padding(*index, /*spatial_rank=*/2)) {
    return false;
  }

  // CMSIS-NN selects specialized kernels, which have their own scratch sizes, by the padding and the input's height.
  // It may run a depthwise convolution of one input channel as a regular one.
  const bool is_channels_last = def.has(ops::Trait::ChannelsLast);
  const bool is_depthwise = def.find_parameter_index("depth_multiplier").has_value();
  const bool may_be_regular = !is_depthwise || context.input.sizes[is_channels_last ? 3 : 1] == 1;
  const bool is_row_filter = may_be_regular && filter_sizes[1] == 1;
  const bool is_1x1 = is_row_filter && filter_sizes[2] == 1;
  const bool is_1xn = is_row_filter && context.input.sizes[is_channels_last ? 1 : 2] == 1;
  const bool is_depthwise_3x3 = is_depthwise && filter_sizes[1] == 3 && filter_sizes[2] == 3;
  const Shape& padding = window.before.list;
  const bool is_unpadded_1x1 = is_1x1 && padding[0] == 0 && padding[1] == 0 &&
                               context.get_literals("dilation") == Shape{1, 1} && padding.size() == 2 &&
                               (is_depthwise || filter_sizes[3] == context.input.sizes[is_channels_last ? 3 : 1]);
  if (is_unpadded_1x1) return true;
  const bool is_dilated = window.extent != filter_sizes[1 + *index];
  if (is_1x1 || (!is_dilated && (is_1xn || (is_depthwise_3x3 && window.before.amount > 1))))
    window.tile_padding = ops::TilePadding::Original;
  // A tile of height 1 could select the kernel for `is_1xn`. Along the width, a tile has at least two result columns.
  if (is_row_filter) window.min_input_length = *index == 0 ? 2 : window.extent + window.stride;
  return true;
}

bool map_pointwise_window(ops::WindowContext& context) {
  const Method& method = context.shapes.get_method();
  const Tensor& result = context.result;
  // `minimum` and `maximum`, the only kernels with `DimOrderIndexing::Declared`, broadcast in general. The others
  // broadcast only one value per channel, over a channels-last tensor.
  const bool can_broadcast =
      ops::get_def(method, context.call).constraints.indexing == ops::DimOrderIndexing::Declared ||
      (context.axis != 1 && has_memory_layout(result, make_channels_last_dim_order()));
  for (std::size_t i = 0; i < context.operands.size(); ++i) {
    const ops::Operand& operand = context.operands[i];
    if (operand.access_kind != AccessKind::Read || operand.parameter_name == "lut") continue;
    const Tensor& tensor = *method.get_tensor(operand.value);
    const int operand_axis = context.axis - int(result.sizes.size()) + int(tensor.sizes.size());
    if (tensor.sizes == result.sizes && has_memory_layout(tensor, result.dim_order)) {
      context.window.operand_axes[i] = context.axis;
    } else if (!can_broadcast || (operand_axis >= 0 && tensor.sizes[operand_axis] != 1)) {
      return false;
    }
  }
  return true;
}

bool map_quantization_window(ops::WindowContext& context) {
  // On Helium, Arm's vector extension, the elements after the last group of 16 are computed by scalar code, which may
  // round differently. So a tile has whole groups, except that it may end with the same remainder as the untiled call.
  constexpr std::int64_t kGroupElementCount = 16;
  const std::int64_t element_count = get_element_count(context.result.sizes);
  context.window.alignment =
      kGroupElementCount / std::gcd(kGroupElementCount, element_count / context.result.sizes[context.axis]);
  return (element_count % kGroupElementCount == 0 || get_outer_size(context.result, context.axis) == 1) &&
         map_pointwise_window(context);
}

bool map_pad_window(ops::WindowContext& context) {
  // The lists are in memory order, and have four items for any rank. The kernel derives that order from the input, and
  // takes a tensor for channels-last if its size along axis 1, or along both of axes 2 and 3, is 1.
  const Shape& sizes = context.input.sizes;
  const int rank = sizes.size();
  const bool is_channels_last = rank == 4 && (context.input.dim_order == make_channels_last_dim_order() ||
                                              sizes[1] == 1 || (sizes[2] == 1 && sizes[3] == 1));
  const DimOrder order = is_channels_last ? make_channels_last_dim_order() : make_contiguous_dim_order(rank);
  if (!has_memory_layout(context.input, order) || !has_memory_layout(context.result, order)) return false;
  const int item_index = 4 - rank + int(std::ranges::find(order, context.axis) - order.begin());
  context.window.operand_axes[0] = context.axis;
  context.window.min_input_length = 2;  // An axis of size 1 could change the order that the kernel derives.
  return context.read_padding(context.window.before, "pre_pad", item_index, /*item_count=*/4) &&
         context.read_padding(context.window.after, "post_pad", item_index, /*item_count=*/4);
}

bool map_transpose_window(ops::WindowContext& context) {
  const Shape permutation = context.get_literals("perm");
  if (permutation.size() != context.result.sizes.size() || !context.input.is_contiguous() ||
      !context.result.is_contiguous())
    return false;
  const auto input_axis = ops::wrap_axis(permutation[context.axis], context.input.sizes.size());
  if (input_axis) context.window.operand_axes[0] = *input_axis;
  return input_axis.has_value();
}

}  // namespace ptescope::backends::cortex_m
