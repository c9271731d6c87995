#include "core/ops/rejection.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "core/ops/axes.h"
#include "core/ops/operator_def.h"

namespace ptescope::ops {
namespace {

using namespace std::string_view_literals;

/// The parameters whose elements a kernel with `DataRejection::InvalidIndex` checks.
constexpr std::array kCheckedParameters{"index"sv, "indices"sv, "mask"sv, "offsets"sv, "repeats"sv};

bool has_one_element(const SymbolicShapes& shapes, ValueId tensor) {
  return multiply_dims(shapes.get_shape(tensor)) == SymbolicDim{};  // `SymbolicDim{}` is 1.
}

}  // namespace

std::optional<std::vector<IndexCheck>> get_index_checks(const SymbolicShapes& shapes, const KernelCall& call) {
  const Method& method = shapes.get_method();
  const IndexCheckKind kind = get_def(method, call).constraints.index_checks;
  if (kind == IndexCheckKind::None) return std::nullopt;
  const Tensor* source = method.get_tensor(call.args[0]);
  if (!source || source->get_size_bytes() == 0 || !shapes.has_fixed_shape(call.args[0])) return std::nullopt;

  std::vector<IndexCheck> checks;
  if (kind == IndexCheckKind::IndexSelect) {
    const auto axis = shapes.get_axis(call, "dim", source->sizes.size());
    if (!axis) return std::nullopt;
    checks.push_back({method.find_argument(call, "index"), source->sizes[*axis], /*allows_negative=*/false});
  } else if (const auto* list = method.get_if<TensorList>(call.args[1]);
             list && list->items.size() <= source->sizes.size()) {
    for (const auto [indices, axis_size] : std::views::zip(list->items, source->sizes)) {
      if (method.get_tensor(indices)) checks.push_back({indices, axis_size, /*allows_negative=*/true});
    }
  }
  // The kernel reads no index if the index tensors broadcast to an empty shape. A check is therefore exact only if its
  // tensor is never empty, or if all index tensors have the same shape.
  const auto is_exact_check = [&](const IndexCheck& check) {
    const Tensor* indices = method.get_tensor(check.indices);
    const auto has_same_shape = [&](const IndexCheck& other) {
      return shapes.get_shape(other.indices) == shapes.get_shape(check.indices);
    };
    return indices && (indices->dtype == DType::Int64 || indices->dtype == DType::Int32) &&
           (!shapes.may_be_empty(check.indices) || std::ranges::all_of(checks, has_same_shape));
  };
  if (checks.empty() || !std::ranges::all_of(checks, is_exact_check)) return std::nullopt;
  std::erase_if(checks, [&](const IndexCheck& check) { return method.get_tensor(check.indices)->is_constant(); });
  return checks;
}

bool may_reject_data(const Method& method, const Instruction& instruction) {
  if (const DelegateCall* call = instruction.get_delegate_call()) {
    const Method* graph = method.delegates[call->delegate].graph.get();
    return !graph || std::ranges::any_of(graph->instructions,
                                         [&](const Instruction& inner) { return may_reject_data(*graph, inner); });
  }
  const KernelCall* call = instruction.get_kernel_call();
  if (!call) return false;
  const DataRejection rejection = get_def(method, *call).constraints.data_rejection;
  if (rejection == DataRejection::AnyOperand) return true;
  if (rejection == DataRejection::Never) return false;
  const std::vector<Operand> operands = get_tensor_operands(method, *call);
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    if (method.get_tensor(operand.value)->is_constant()) return false;
    if (rejection == DataRejection::InvalidIndex)
      return std::ranges::contains(kCheckedParameters, operand.parameter_name);
    return operand.parameter_name == "other" && is_integer(method.get_tensor(operands.back().value)->dtype);
  });
}

bool rejects_before_writing(const SymbolicShapes& shapes, const KernelCall& call) {
  const OperatorDef& def = get_def(shapes.get_method(), call);
  if (def.has(Trait::RejectsBeforeWriting)) return true;
  const auto checks =
      def.constraints.index_checks == IndexCheckKind::IndexPut ? get_index_checks(shapes, call) : std::nullopt;
  return checks &&
         std::ranges::all_of(*checks, [&](const IndexCheck& check) { return has_one_element(shapes, check.indices); });
}

}  // namespace ptescope::ops
