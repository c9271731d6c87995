#include "core/ops/window_rules.h"

#include <algorithm>

#include "core/ops/copy_rules.h"
#include "core/ops/cost_rules.h"

namespace ptescope::ops {
namespace {

/// Returns item `index` of a list with one item per spatial axis or one for all. Returns `default_value` for an empty
/// list, and 0 if the item is missing or is outside the range of a 32-bit size.
std::int64_t get_spatial_item(const Shape& list, int index, std::int64_t default_value) {
  if (list.empty()) return default_value;
  const std::int64_t item = list.size() == 1 ? list[0] : index < std::ssize(list) ? list[index] : 0;
  return item < kOpenSliceEnd ? item : 0;
}

/// Returns the input indices that the range `result` is computed from, including those that are padding.
IndexRange get_receptive_field(const Window& window, IndexRange result) {
  return {result.begin * window.stride - window.before.amount,
          (result.end - 1) * window.stride - window.before.amount + window.extent};
}

}  // namespace

Shape WindowContext::get_literals(std::string_view parameter) const {
  const ValueId argument = shapes.get_method().find_argument(call, parameter);
  return argument == kNoValue ? Shape() : shapes.get_literals(argument).value_or(Shape());
}

std::optional<int> WindowContext::find_spatial_index(int spatial_rank) const {
  const bool is_channels_last = get_def(shapes.get_method(), call).has(Trait::ChannelsLast);
  const int index = axis - (int(result.sizes.size()) - spatial_rank - (is_channels_last ? 1 : 0));
  return index >= 0 && index < spatial_rank ? std::optional(index) : std::nullopt;
}

bool WindowContext::set_geometry(std::int64_t kernel_size, int spatial_index) {
  const Method& method = shapes.get_method();
  for (const std::string_view parameter : {"stride", "dilation"}) {
    const ValueId argument = method.find_argument(call, parameter);
    if (argument != kNoValue && !shapes.get_literals(argument)) return false;
  }
  const bool is_pool = get_def(method, call).kind == OperatorKind::Pooling;
  const std::int64_t dilation = get_spatial_item(get_literals("dilation"), spatial_index, /*default_value=*/1);
  window.stride = get_spatial_item(get_literals("stride"), spatial_index, is_pool ? kernel_size : 1);
  if (kernel_size < 1 || kernel_size >= kOpenSliceEnd || dilation < 1) return false;
  window.extent = dilation * (kernel_size - 1) + 1;
  window.operand_axes[0] = axis;
  return window.stride >= 1 && window.extent < kOpenSliceEnd;
}

bool WindowContext::set_pool_geometry(int spatial_index) {
  return set_geometry(get_spatial_item(get_literals("kernel_size"), spatial_index, /*default_value=*/0), spatial_index);
}

bool WindowContext::read_padding(PaddingItem& padding, std::string_view parameter, int item_index,
                                 int item_count) const {
  Shape list = get_literals(parameter);
  if (list.size() == 1) list.resize(item_count, Shape::value_type(list[0]));
  if (std::ssize(list) != item_count || item_index < 0 || item_index >= item_count) return false;
  const int argument_index = *get_def(shapes.get_method(), call).find_parameter_index(parameter);
  padding = {list[item_index], argument_index, item_index, list};
  return padding.amount >= 0 && padding.amount < kOpenSliceEnd;
}

bool WindowContext::read_symmetric_padding(int spatial_index, int spatial_rank) {
  window.tile_padding = TilePadding::NoneOrOriginal;
  return read_padding(window.before, "padding", spatial_index, spatial_rank) &&
         read_padding(window.after, "padding", spatial_index, spatial_rank);
}

std::optional<Window> find_window(const SymbolicShapes& shapes, const KernelCall& call,
                                  const std::vector<Operand>& operands, int axis) {
  const Method& method = shapes.get_method();
  const OperatorDef& def = get_def(method, call);
  const auto is_result = [&](const Operand& operand) {
    return operand.access_kind == AccessKind::Write && !is_scratch(def.parameters[operand.argument_index]);
  };
  const auto out = std::ranges::find_if(operands, is_result);
  if (!def.map_window || out == operands.end() || operands[0].argument_index != 0 || out == operands.begin())
    return std::nullopt;
  const Tensor &input = *method.get_tensor(operands[0].value), &result = *method.get_tensor(out->value);
  if (axis < 0 || axis >= std::ssize(result.sizes) || result.get_size_bytes() == 0) return std::nullopt;
  WindowContext context{shapes, call, operands, input, result, axis, {std::vector(operands.size(), kReplicatedAxis)}};
  if (!def.map_window(context)) return std::nullopt;

  Window& window = context.window;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (is_result(operands[i])) window.operand_axes[i] = axis;
    const int operand_axis = window.operand_axes[i];
    if (operand_axis == kReplicatedAxis) continue;
    const Shape& sizes = method.get_tensor(operands[i].value)->sizes;
    if (sizes.size() != result.sizes.size() || !shapes.get_shape(operands[i].value)[operand_axis].is_fixed())
      return std::nullopt;
    std::int64_t& size = is_result(operands[i]) ? window.result_size : window.input_size;
    if (size != 0 && size != sizes[operand_axis]) return std::nullopt;
    size = sizes[operand_axis];
  }
  // The declared result must have the size that the window gives, rounded down or, as with `ceil_mode`, up.
  const std::int64_t unread_length =
      window.input_size + window.after.amount - get_receptive_field(window, {0, window.result_size}).end;
  if (window.input_size == 0 || std::abs(unread_length) >= window.stride) return std::nullopt;
  return std::move(window);
}

std::optional<WindowTile> make_window_tile(const Window& window, IndexRange required) {
  required.begin -= required.begin % window.alignment;
  required.end =
      std::min((required.end + window.alignment - 1) / window.alignment * window.alignment, window.result_size);
  const IndexRange field = get_receptive_field(window, required);
  const IndexRange input{std::max<std::int64_t>(field.begin, 0), std::min(field.end, window.input_size)};
  WindowTile tile{input, required, input.begin - field.begin, field.end - input.end};
  if (window.tile_padding == TilePadding::Original ||
      (window.tile_padding == TilePadding::NoneOrOriginal && input != field)) {
    // The untiled call, with a whole number of strides removed from each end of its input.
    const std::int64_t leading_count = input.begin / window.stride;
    const std::int64_t trailing_count =
        std::min((window.input_size - input.end) / window.stride, window.result_size - required.end);
    tile = {{leading_count * window.stride, window.input_size - trailing_count * window.stride},
            {leading_count, window.result_size - trailing_count},
            window.before.amount,
            window.after.amount};
  }
  const auto valid = find_valid_range(window, tile);
  return valid && valid->begin <= required.begin && required.end <= valid->end ? std::optional(tile) : std::nullopt;
}

std::optional<IndexRange> find_valid_range(const Window& window, const WindowTile& tile) {
  const IndexRange field = get_receptive_field(window, tile.result);
  const std::int64_t input_length = tile.input.get_length();
  if (tile.input.begin < 0 || tile.input.end > window.input_size || input_length < window.min_input_length ||
      tile.result.begin < 0 || tile.result.end > window.result_size || tile.result.get_length() < 1 ||
      tile.input.begin - tile.padding_before != field.begin ||
      input_length + tile.padding_before + tile.padding_after < window.extent ||
      tile.result.begin % window.alignment != 0 ||
      (tile.result.end % window.alignment != 0 && tile.result.end != window.result_size)) {
    return std::nullopt;
  }
  // Whether `tile` is the untiled call, with its padding, on an input that is shorter by a whole number of strides.
  const bool is_shortened_original =
      tile.padding_before == window.before.amount && tile.padding_after == window.after.amount &&
      window.input_size - input_length == (window.result_size - tile.result.get_length()) * window.stride;
  const bool has_allowed_padding =
      window.tile_padding == TilePadding::Any ||
      (window.tile_padding == TilePadding::NoneOrOriginal && tile.padding_before == 0 && tile.padding_after == 0);
  if (!is_shortened_original && !(has_allowed_padding && tile.input.end + tile.padding_after == field.end))
    return std::nullopt;

  // Exclude the results that read padding at an end of the tile that is not an end of the untiled input.
  IndexRange valid = tile.result;
  if (tile.input.begin > 0) valid.begin += (tile.padding_before + window.stride - 1) / window.stride;
  if (tile.input.end < window.input_size && field.end > tile.input.end)
    valid.end -= (field.end - tile.input.end + window.stride - 1) / window.stride;
  return valid.begin < valid.end ? std::optional(valid) : std::nullopt;
}

std::map<int, Shape> get_tile_arguments(const Window& window, const WindowTile& tile) {
  std::map<int, Shape> lists;
  const auto set_amount = [&](const PaddingItem& padding, std::int64_t amount) {
    if (amount == padding.amount) return;
    lists.try_emplace(padding.argument_index, padding.list).first->second[padding.item_index] = amount;
  };
  set_amount(window.before, tile.padding_before);
  set_amount(window.after, tile.padding_after);
  return lists;
}

bool map_convolution_window(WindowContext& context) {
  const Method& method = context.shapes.get_method();
  const auto* is_transposed = method.get_if<bool>(method.find_argument(context.call, "transposed"));
  const Tensor* weight = find_tensor_argument(method, context.call, {"weight"});
  const int spatial_rank = int(context.result.sizes.size()) - 2;
  const auto index = context.find_spatial_index(spatial_rank);
  return is_transposed && !*is_transposed && index && weight && weight->sizes.size() == context.result.sizes.size() &&
         context.set_geometry(weight->sizes[context.axis], *index) &&
         context.read_symmetric_padding(*index, spatial_rank);
}

bool map_pool2d_window(WindowContext& context) {
  const auto index = context.find_spatial_index(/*spatial_rank=*/2);
  return index && context.set_pool_geometry(*index) && context.read_symmetric_padding(*index, /*spatial_rank=*/2);
}

bool map_constant_pad_window(WindowContext& context) {
  // `pad` has two items per axis, starting with the last axis, and may omit the leading axes.
  const int item_count = context.get_literals("pad").size();
  const int item_index = 2 * (int(context.result.sizes.size()) - 1 - context.axis);
  context.window.operand_axes[0] = context.axis;
  if (item_index >= item_count) return item_count > 0;
  return context.read_padding(context.window.before, "pad", item_index, item_count) &&
         context.read_padding(context.window.after, "pad", item_index + 1, item_count);
}

}  // namespace ptescope::ops
