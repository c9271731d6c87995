#include "core/plan/verify/copies.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "core/ops/copy_rules.h"

namespace ptescope::plan::verify {
namespace {

/// Returns the stride in `result` of each source axis.
Shape get_result_strides(const Tensor& result, const std::vector<int>& permutation) {
  const Shape dense_strides = compute_dense_strides(result.sizes, result.dim_order);
  Shape strides(dense_strides.size());
  for (std::size_t axis = 0; axis < dense_strides.size(); ++axis) strides[permutation[axis]] = dense_strides[axis];
  return strides;
}

/// Returns the slices of `source` that `call` outputs, or nullopt unless literal arguments and static sizes determine
/// them.
std::optional<std::vector<AxisSlice>> get_result_slices(const ops::SymbolicShapes& shapes, const KernelCall& call,
                                                        ValueId source, std::span<const ops::Operand> results) {
  const Method& method = shapes.get_method();
  const Tensor& tensor = *method.get_tensor(source);
  const auto axis = shapes.get_axis(call, "dim", tensor.sizes.size());
  if (!axis) return std::nullopt;
  const std::int64_t axis_size = tensor.sizes[*axis];
  const auto get_index_argument = [&](std::string_view parameter,
                                      std::int64_t default_value) -> std::optional<std::int64_t> {
    const ValueId value = method.find_argument(call, parameter);
    const auto literal_index =
        value == kNoValue || method.get_if<Null>(value) ? default_value : shapes.get_literal(value);
    return literal_index < 0 && !shapes.has_fixed_shape(source) ? std::nullopt : literal_index;
  };
  using enum ops::CopyKind;
  const ops::CopyKind kind = ops::get_def(method, call).copy_kind;
  const auto start = get_index_argument(kind == Select ? "index" : "start", 0);
  const auto end = get_index_argument("end", ops::kOpenSliceEnd);
  if (!start || !end || get_index_argument("step", 1) != 1) return std::nullopt;
  // A dynamic axis may exceed its upper bound at run time. An `end` at or above that bound therefore does not prove
  // that the slice reaches the end of the axis, unless it is `kOpenSliceEnd`.
  if (*end >= axis_size && *end < ops::kOpenSliceEnd && !shapes.get_shape(source)[*axis].is_fixed())
    return std::nullopt;
  auto [begin, clamped_end] = ops::clamp_slice_range(*start, *end, axis_size);
  if (kind == Slice) return std::vector{AxisSlice{*axis, begin, clamped_end}};
  if ((kind != Split && kind != Select && kind != Narrow) || !shapes.has_fixed_shape(source)) return std::nullopt;

  std::vector<AxisSlice> slices;
  for (const ops::Operand& result : results) {
    if (!shapes.has_fixed_shape(result.value)) return std::nullopt;
    const std::int64_t length =
        method.get_tensor(result.value)->get_size_bytes() / (tensor.get_size_bytes() / axis_size);
    slices.push_back({*axis, begin, begin + length});
    begin += length;
  }
  return slices;
}

std::optional<SymbolicBytes> concatenate_contents(const ops::SymbolicShapes& shapes, const KernelCall& call,
                                                  const std::vector<ops::Operand>& operands,
                                                  std::span<const SymbolicBytes> parts, SliceTracker& slice_tracker) {
  const Tensor& result = *shapes.get_method().get_tensor(operands.back().value);
  const auto axis = shapes.get_axis(call, "dim", result.sizes.size());
  if (!axis) return std::nullopt;
  if (auto concatenation = slice_tracker.find_concatenated_source(parts, result, *axis)) return concatenation;
  const auto is_fixed = [&](const ops::Operand& operand) { return shapes.has_fixed_shape(operand.value); };
  if (get_outer_size(result, *axis) != 1 || !std::ranges::all_of(operands, is_fixed)) return std::nullopt;
  SymbolicBytes concatenation;
  for (const SymbolicBytes& part : parts) {
    for (const TermRange& term_range : part) append_term_range(concatenation, term_range);
  }
  return concatenation;
}

}  // namespace

std::optional<std::vector<SymbolicBytes>> get_copied_contents(const ops::SymbolicShapes& shapes, const KernelCall& call,
                                                              const std::vector<ops::Operand>& operands,
                                                              std::span<const SymbolicBytes> contents,
                                                              SliceTracker& slice_tracker) {
  const Method& method = shapes.get_method();
  const ops::OperatorDef& def = ops::get_def(method, call);
  if (def.copy_kind == ops::CopyKind::None || operands.size() < 2) return std::nullopt;
  const bool is_assignment = def.copy_kind == ops::CopyKind::Assign;
  const ValueId source = operands[is_assignment ? 1 : 0].value;
  const ValueId result = def.has(ops::Trait::UpdatesSelf) ? operands[0].value : operands.back().value;
  const Tensor& source_tensor = *method.get_tensor(source);
  const bool keeps_dim_order =
      def.copy_kind == ops::CopyKind::Identity && method.get_tensor(result)->dim_order == source_tensor.dim_order;
  const bool has_uniform_layout = std::ranges::all_of(operands, [&](const ops::Operand& operand) {
    const Tensor& tensor = *method.get_tensor(operand.value);
    return (is_assignment && operand.access_kind == AccessKind::ShapeOnly) ||
           (tensor.dtype == source_tensor.dtype && (keeps_dim_order || tensor.is_contiguous()));
  });
  if (!has_uniform_layout || source_tensor.get_size_bytes() == 0) return std::nullopt;

  const SymbolicBytes& content = contents[is_assignment ? 1 : 0];
  if ((operands.size() == 2 || is_assignment) && shapes.have_equal_element_count(source, result) &&
      ops::preserves_element_order(shapes, call, source)) {
    return std::vector<SymbolicBytes>(1, content);
  }
  if (def.copy_kind == ops::CopyKind::Concat || def.copy_kind == ops::CopyKind::Stack) {
    const auto concatenation =
        concatenate_contents(shapes, call, operands, contents.first(contents.size() - 1), slice_tracker);
    return concatenation ? std::optional(std::vector<SymbolicBytes>(1, *concatenation)) : std::nullopt;
  }
  const auto slices = get_result_slices(shapes, call, source, std::span(operands).subspan(1));
  if (!slices) return std::nullopt;
  std::vector<SymbolicBytes> results;
  for (const auto [slice, operand] : std::views::zip(*slices, operands | std::views::drop(1))) {
    // A dynamic result may declare an upper bound other than the size that `slice` has at the source's upper bound.
    const std::uint64_t bytes =
        source_tensor.get_size_bytes() / source_tensor.sizes[slice.axis] * (slice.end - slice.begin);
    if (bytes != method.get_tensor(operand.value)->get_size_bytes()) return std::nullopt;
    results.push_back(slice_tracker.take_slice(content, source_tensor, shapes.has_fixed_shape(source), slice));
  }
  return results;
}

bool is_permuted(const ops::SymbolicShapes& shapes, const KernelCall& call, std::span<const std::byte> source,
                 const Blob& result) {
  const auto permutation = ops::get_permutation(shapes, call);
  if (!permutation || permutation->empty() || source.size() != result.size()) return false;
  const Tensor& source_tensor = *shapes.get_method().get_tensor(call.args.front());
  const Tensor& result_tensor = *shapes.get_method().get_tensor(call.args.back());
  if (!source_tensor.is_contiguous() || source_tensor.dtype != result_tensor.dtype ||
      source_tensor.get_size_bytes() != source.size())
    return false;
  const Shape strides = get_result_strides(result_tensor, *permutation);
  const std::uint64_t element_size = get_element_bytes(source_tensor.dtype);
  Shape source_coordinates(strides.size());
  std::int64_t result_index = 0;
  for (std::uint64_t source_offset = 0; source_offset < source.size(); source_offset += element_size) {
    if (!std::equal(&source[source_offset], &source[source_offset] + element_size,
                    result.data() + result_index * element_size, std::equal_to()))
      return false;
    // Advances the multi-dimensional source index, last axis first, and updates `result_index` to match.
    for (std::size_t axis = source_coordinates.size(); axis-- > 0;) {
      result_index += strides[axis];
      if (++source_coordinates[axis] < source_tensor.sizes[axis]) break;
      result_index -= strides[axis] * std::exchange(source_coordinates[axis], 0);
    }
  }
  return true;
}

}  // namespace ptescope::plan::verify
