#include "core/ops/shapes.h"

#include <algorithm>
#include <ranges>

#include "core/ops/axes.h"

namespace ptescope::ops {

SymbolicShapes::SymbolicShapes(const Method& method, std::shared_ptr<SymbolTable> symbols)
    : method_(method), symbols_(std::move(symbols)), checks_(method.instructions.size()) {
  count_definitions();
}

SymbolicShapes::SymbolicShapes(const Method& method, const SymbolicShapes& original)
    : SymbolicShapes(method, original.symbols_) {
  tensors_ = original.tensors_;
}

void SymbolicShapes::count_definitions() {
  definition_counts_.resize(method_.values.size());
  const auto count_definition = [&](ValueId value) {
    if (value != kNoValue && !method_.get_tensor(value)) ++definition_counts_[value];
  };
  std::ranges::for_each(method_.inputs, count_definition);
  for (const Instruction& instruction : method_.instructions) {
    if (const auto* move = std::get_if<MoveCall>(&instruction.call)) count_definition(move->to);
    if (const auto* call = instruction.get_kernel_call(); call && !method_.get_tensor(call->result))
      std::ranges::for_each(method_.get_list_items(call->result), count_definition);
    if (const auto* call = instruction.get_delegate_call()) {
      // Without a graph, any scalar argument may be an output.
      const auto& graph = method_.delegates[call->delegate].graph;
      std::ranges::for_each(call->args | std::views::drop(graph ? graph->inputs.size() : 0), count_definition);
    }
  }
}

SymbolicDims SymbolicShapes::get_shape(ValueId tensor_id) const {
  SymbolicDims shape;
  if (const auto inferred_entry = tensors_.find(tensor_id); inferred_entry != tensors_.end()) {
    shape = inferred_entry->second;
    for (SymbolicDim& dim : shape) dim = symbols_->resolve(dim);
    return shape;
  }
  const Tensor& tensor = *method_.get_tensor(tensor_id);
  const ValueId original_id = to_index(tensor_id) < original_ids_.size() ? original_ids_[tensor_id] : tensor_id;
  shape.reserve(tensor.sizes.size());
  for (const std::int64_t size : tensor.sizes)
    shape.push_back(tensor.dynamism == ShapeDynamism::Static
                        ? SymbolicDim{size}
                        : SymbolicDim::from_symbol(combine_hashes(original_id, shape.size())));
  return shape;
}

SymbolicDims SymbolicShapes::get_argument_shape(ValueId argument, const Method& graph) const {
  SymbolicDims logical_shape = get_shape(argument);
  if (!graph.graph_traits.uses_memory_order) return logical_shape;
  SymbolicDims memory_order_shape;
  for (const int axis : method_.get_tensor(argument)->dim_order) memory_order_shape.push_back(logical_shape[axis]);
  return memory_order_shape;
}

const SymbolicDim* SymbolicShapes::find_scalar(ValueId scalar) const {
  const auto it = scalars_.find(scalar);
  return it == scalars_.end() ? nullptr : &it->second;
}

bool SymbolicShapes::has_fixed_shape(ValueId tensor_id) const {
  const Tensor& tensor = *method_.get_tensor(tensor_id);
  return (tensor.dynamism == ShapeDynamism::Static && !tensors_.contains(tensor_id)) ||
         std::ranges::equal(get_shape(tensor_id), tensor.sizes, {}, {},
                            [](std::int64_t size) { return SymbolicDim{size}; });
}

bool SymbolicShapes::may_be_empty(ValueId tensor_id) const {
  return std::ranges::any_of(get_shape(tensor_id), [&](const SymbolicDim& dim) { return get_range(dim).min < 1; });
}

bool SymbolicShapes::have_equal_shapes(ValueId a, ValueId b) const {
  return method_.get_tensor(a)->sizes == method_.get_tensor(b)->sizes &&
         ((has_fixed_shape(a) && has_fixed_shape(b)) || get_shape(a) == get_shape(b));
}

bool SymbolicShapes::have_equal_element_count(ValueId a, ValueId b) const {
  const Tensor& first = *method_.get_tensor(a);
  const Tensor& second = *method_.get_tensor(b);
  if (first.dtype != second.dtype || first.get_size_bytes() != second.get_size_bytes()) return false;
  return (has_fixed_shape(a) && has_fixed_shape(b)) || multiply_dims(get_shape(a)) == multiply_dims(get_shape(b));
}

bool SymbolicShapes::is_computed(ValueId value) const {
  return to_index(value) < definition_counts_.size() && definition_counts_[value] > 0;
}

std::optional<std::int64_t> SymbolicShapes::get_literal(ValueId value) const {
  const auto* integer = method_.get_if<std::int64_t>(value);
  return integer && !is_computed(value) ? std::optional(*integer) : std::nullopt;
}

std::optional<std::vector<std::int64_t>> SymbolicShapes::get_literals(ValueId value) const {
  std::vector<std::int64_t> integers;
  for (const ValueId item : method_.get_list_items(value)) {
    const auto integer = get_literal(item);
    if (!integer) return std::nullopt;
    integers.push_back(*integer);
  }
  return integers;
}

std::optional<int> SymbolicShapes::get_axis(const KernelCall& call, std::string_view parameter,
                                            std::size_t rank) const {
  const auto literal_axis = get_literal(method_.find_argument(call, parameter));
  return literal_axis ? wrap_axis(*literal_axis, rank) : std::nullopt;
}

}  // namespace ptescope::ops
