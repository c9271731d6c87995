// Lowers the operators that only copy elements, such as reshape, slice and pad, to XNNPACK nodes.

#include <algorithm>
#include <array>

#include "core/backends/xnnpack/call_lowering.h"
#include "core/ops/copy_rules.h"

namespace ptescope::backends::xnnpack {

void CallLowering::lower_copy() {
  require_support(!get_sizes(get_argument("self")).empty(), kRankZeroReason);
  const Layout layout = get_available_layout("self");
  builder_.bind_value(output_, get_node("self", layout), layout);
}

void CallLowering::define_reshaped(Node node) {
  require_support(!get_sizes(output_).empty(), kRankZeroReason);
  builder_.bind_value(output_, builder_.add_reshape(node, get_sizes(output_), builder_.get_dynamic_dims(output_)));
}

void CallLowering::lower_reshape() {
  const ValueId self = get_argument("self");
  require_support(!get_sizes(self).empty(), kRankZeroReason);
  require_support(
      context_.method.get_tensor(self)->is_contiguous() && context_.method.get_tensor(output_)->is_contiguous(),
      "it is a view of a channels-last tensor");
  define_reshaped(builder_.get_node(self));
}

/// Lowers expand_copy to a multiplication by a tensor of ones, which broadcasts without changing any value.
void CallLowering::lower_expand() {
  const std::int64_t rank = get_rank(output_), added_rank = rank - std::ssize(get_sizes(get_argument("self")));
  require_support(added_rank >= 0, "the result of expand_copy has a lower rank than its input");
  const ops::SymbolicDims source_shape = context_.shapes.get_shape(get_argument("self")),
                          output_shape = context_.shapes.get_shape(output_);
  Shape repeat_counts(rank, 1);
  for (std::int64_t dim = 0; dim < rank; ++dim) {
    // `SymbolicDim{}` is the size 1.
    const ops::SymbolicDim source_size = dim < added_rank ? ops::SymbolicDim{} : source_shape[dim - added_rank];
    if (source_size == output_shape[dim]) continue;
    require_support(source_size == ops::SymbolicDim{} && output_shape[dim].is_fixed(),
                    "the repeat count of expand_copy is computed at run time");
    repeat_counts[dim] = get_sizes(output_)[dim];
  }
  require_support(get_element_count(repeat_counts) <= 1 << 16,
                  "expand_copy needs a broadcast constant that exceeds the limit of 65536 elements");
  const Node self = get_node("self");
  if (source_shape == output_shape) return builder_.bind_value(output_, self);
  const Node ones = builder_.add_constant(repeat_counts, std::vector(get_element_count(repeat_counts), 1.F));
  builder_.define_value(output_, builder_.add_node("xnnpack::mul", {self, ones}));
}

void CallLowering::lower_permutation() {
  require_support(!get_sizes(get_argument("self")).empty(), kRankZeroReason);
  const auto axes = ops::get_permutation(context_.shapes, call_);
  require_support(axes.has_value(), "the permutation is computed at run time");
  const Node self = get_node("self");
  if (std::ranges::is_sorted(*axes)) return builder_.bind_value(output_, self);
  builder_.define_value(output_, builder_.add_node("xnnpack::transpose", {self, Shape(std::from_range, *axes)}));
}

/// Slices `source` along `axis`. Each dynamic dimension is encoded as size 0, which selects all of it.
CallLowering::Node CallLowering::add_slice(ValueId source, int axis, std::int64_t start, std::int64_t length) {
  const std::vector<bool> is_dynamic = builder_.get_dynamic_dims(source);
  Shape sizes = get_sizes(source);
  require_support(!is_dynamic[axis], "XNNPACK can slice only a static dimension");
  require_support(start >= 0 && length > 0 && length <= sizes[axis] - start, "XNNPACK does not support empty tensors");
  if (length == sizes[axis]) return builder_.get_node(source);
  Shape offsets(sizes.size());
  offsets[axis] = start;
  sizes[axis] = length;
  return builder_.add_node("xnnpack::slice",
                           {builder_.get_node(source), offsets, encode_dynamic_sizes(sizes, is_dynamic)});
}

std::int64_t CallLowering::get_clamped_index(std::string_view parameter, std::int64_t size,
                                             std::int64_t fallback) const {
  const double index = get_scalar(parameter, double(fallback));
  return static_cast<std::int64_t>(std::clamp(index < 0 ? index + double(size) : index, 0.0, double(size)));
}

void CallLowering::lower_slice() {
  const ValueId self = get_argument("self");
  const int axis = get_axis("dim", get_rank(self));
  const std::int64_t size = get_sizes(self)[axis];
  require_support(get_scalar("step") == 1, "step must be 1");
  const std::int64_t start = get_clamped_index("start", size, /*fallback=*/0);
  builder_.bind_value(output_, add_slice(self, axis, start, get_clamped_index("end", size, size) - start));
}

void CallLowering::lower_select() {
  const ValueId self = get_argument("self");
  const int axis = get_axis("dim", get_rank(self));
  define_reshaped(
      add_slice(self, axis, get_clamped_index("index", get_sizes(self)[axis], /*fallback=*/0), /*length=*/1));
}

void CallLowering::lower_split() {
  const ValueId self = get_argument("self");
  const std::int64_t rank = get_rank(self);
  const int axis = get_axis("dim", rank);
  std::int64_t start = 0;
  for (const ValueId output_id : results_) {
    require_support(std::ssize(get_sizes(output_id)) == rank && !builder_.get_dynamic_dims(output_id)[axis],
                    "the split sizes are computed at run time");
    const std::int64_t length = get_sizes(output_id)[axis];
    if (builder_.is_dry_run() || !context_.is_unused(output_id))
      builder_.bind_value(output_id, add_slice(self, axis, start, length));
    start += length;
  }
}

void CallLowering::lower_concatenation() {
  constexpr std::size_t kMaxConcatInputs = 5;
  const std::vector<ValueId> input_ids = context_.method.get_list_items(get_argument("tensors"));
  const auto is_channels_last = [&](ValueId input_id) {
    return builder_.get_available_layout(input_id) == Layout::ChannelsLast;
  };
  // ATen accepts an input of another rank only if it is empty.
  for (const ValueId input_id : input_ids)
    require_support(get_sizes(input_id).size() == get_sizes(output_).size(), "XNNPACK does not support empty tensors");
  const Layout layout = std::ranges::any_of(input_ids, is_channels_last) ? Layout::ChannelsLast : Layout::Contiguous;
  const int logical_axis = get_axis("dim", get_sizes(output_).size());
  // The array gives the position of N, C, H and W in channels-last order.
  const std::int64_t axis = layout == Layout::Contiguous ? logical_axis : std::array{0, 3, 1, 2}[logical_axis];
  std::vector<Node> operands, group;
  for (const ValueId input_id : input_ids) operands.push_back(builder_.get_node(input_id, layout));
  // One XNNPACK node concatenates at most `kMaxConcatInputs` tensors, so its result is the first input of the next.
  for (const Node operand : operands) {
    group.push_back(operand);
    if (group.size() == kMaxConcatInputs) group = {builder_.add_node("xnnpack::cat", {group, axis})};
  }
  builder_.bind_value(output_, group.size() > 1 ? builder_.add_node("xnnpack::cat", {group, axis}) : group[0], layout);
}

void CallLowering::lower_pad() {
  const std::int64_t rank = get_rank(get_argument("self"));
  const Shape pads = get_integers("pad", context_.method.get_list_items(get_argument("pad")).size());
  require_support(std::ssize(pads) <= 2 * rank && std::ranges::all_of(pads, [](std::int64_t pad) { return pad >= 0; }),
                  "XNNPACK does not support negative padding");
  Shape padding_before(rank), padding_after(rank);
  // `pads` has a (before, after) pair per axis, starting with the last axis.
  for (std::size_t i = 0; i < pads.size(); ++i)
    (i % 2 == 0 ? padding_before : padding_after)[rank - 1 - i / 2] = pads[i];
  const Layout layout = get_available_layout("self");
  if (layout == Layout::ChannelsLast) {
    padding_before = to_channels_last(padding_before);
    padding_after = to_channels_last(padding_after);
  }
  builder_.define_value(
      output_,
      builder_.add_node("xnnpack::pad", {get_node("self", layout), padding_before, padding_after, get_scalar("value")}),
      layout);
}

}  // namespace ptescope::backends::xnnpack
