#include "core/backends/coreml/shape_bounds.h"

#include <algorithm>

#include "core/ops/shape_context.h"

namespace ptescope::backends::coreml {
namespace {

class BoundInference final : public ops::ShapeContext {
 public:
  BoundInference(Method& graph, ops::SymbolicShapes& output) : ShapeContext(output), graph_(graph) {
    ignores_declared_sizes_ = true;
  }

  void define_input(ValueId input, const InputRanges& input_ranges) {
    const Tensor& tensor = *method.get_tensor(input);
    const auto ranges = input_ranges.find(tensor.name);
    ops::SymbolicDims shape;
    for (std::size_t axis = 0; axis < tensor.sizes.size(); ++axis) {
      const bool has_range = ranges != input_ranges.end() && axis < ranges->second.size();
      shape.push_back(symbols.define_input(combine_hashes(ops::SymbolSource::Input, input, axis),
                                           has_range ? ranges->second[axis] : ops::ValueRange{0}));
    }
    set_bounds(input, std::move(shape));
  }

  void infer_instruction(int instruction_index) {
    begin_instruction(instruction_index, combine_hashes(instruction_index));
    const bool has_spec = method.operators[call->op].spec != nullptr;
    operands = has_spec ? ops::get_tensor_operands(method, *call) : std::vector<ops::Operand>();
    for (const ops::Operand& operand : operands) {
      if (operand.access_kind == AccessKind::Write) results.push_back(operand.value);
    }
    if (!has_spec) results = method.get_list_items(call->result);
    std::erase_if(results, [&](ValueId result) { return !method.get_tensor(result); });
    const auto is_dynamic = [&](ValueId result) {
      return method.get_tensor(result)->dynamism != ShapeDynamism::Static;
    };
    if (std::ranges::none_of(results, is_dynamic)) return;
    apply_tensor_rule();
    end_instruction();
    for (const ValueId result : results) set_bounds(result, shapes.get_shape(result));
  }

  std::optional<Hash64> find_content_hash(ValueId) override { return std::nullopt; }

 private:
  /// Replaces each `kPendingBound` size of tensor `id` with the upper bound of that axis of `shape`. If the tensor
  /// would then exceed `kMaxElementCount` elements, the size becomes 1 and the tensor becomes unbounded. Records
  /// `shape` as the tensor's symbolic shape, with the declared size for each static axis.
  void set_bounds(ValueId id, ops::SymbolicDims shape) {
    constexpr double kMaxElementCount = 0x1p44;
    auto& tensor = std::get<Tensor>(graph_.values[id]);
    double element_count = 1;
    for (const std::int64_t size : tensor.sizes) element_count *= std::max<std::int64_t>(size, 1);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      std::int64_t& size = tensor.sizes[axis];
      if (tensor.dynamism == ShapeDynamism::Static || size != kPendingBound) {
        shape[axis] = {size};
        continue;
      }
      const double bound = std::max(symbols.get_range(shape[axis]).max, 1.0);
      const bool is_bounded = element_count * bound <= kMaxElementCount;
      if (!is_bounded) tensor.dynamism = ShapeDynamism::Unbounded;
      size = is_bounded ? static_cast<std::int64_t>(bound) : 1;
      element_count *= size;
    }
    output_.set_shape(id, std::move(shape));
  }

  Method& graph_;
};

}  // namespace

void infer_shape_bounds(Method& graph, const InputRanges& input_ranges) {
  ops::SymbolicShapes shapes(graph, std::make_shared<ops::SymbolTable>());
  BoundInference inference(graph, shapes);
  for (const ValueId input : graph.inputs) inference.define_input(input, input_ranges);
  for (int index = 0; index < std::ssize(graph.instructions); ++index) inference.infer_instruction(index);
}

}  // namespace ptescope::backends::coreml
