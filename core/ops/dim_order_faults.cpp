#include "core/ops/dim_order_faults.h"

#include <algorithm>

#include "core/ops/preconditions.h"
#include "core/program/operands.h"

namespace ptescope::ops {
namespace {

bool is_accepted_dim_order(const DimOrderSet& accepted, const Tensor& tensor) {
  const Shape& sizes = tensor.sizes;
  const bool is_nhwc =
      sizes.size() == 4 && (is_channels_last(tensor.dim_order) || sizes[1] == 1 || (sizes[2] == 1 && sizes[3] == 1));
  return accepted.empty() || (accepted.has_contiguous && std::ranges::is_sorted(tensor.dim_order)) ||
         (accepted.has_channels_last && is_channels_last(tensor.dim_order)) || (accepted.has_nhwc && is_nhwc);
}

/// Returns the fault of `operands`, which must be all contiguous or all channels-last. The kernels compare the declared
/// dim orders, even for a tensor whose memory layout is the same in every order.
std::optional<DimOrderFault> find_mixed_operands(const Method& method, const std::vector<Operand>& operands) {
  const auto get_order = [&](const Operand& operand) -> const DimOrder& {
    return method.get_tensor(operand.value)->dim_order;
  };
  const auto permuted = std::ranges::find_if_not(operands, std::ranges::is_sorted, get_order);
  const auto other = std::ranges::find_if_not(operands, is_channels_last, get_order);
  if (permuted == operands.end() || other == operands.end()) return std::nullopt;
  DimOrderFault fault{DimOrderFault::Outcome::Rejected, *permuted};
  if (is_channels_last(get_order(*permuted))) fault.conflicting_operand = *other;
  return fault;
}

/// Whether `call` slices the outermost axis of a tensor into one with the same dim order. Copying whole rows is then
/// right, whatever their layout.
bool slices_outermost_axis(const Method& method, const KernelCall& call) {
  const CopyKind kind = get_def(method, call).copy_kind;
  if (kind != CopyKind::Slice && kind != CopyKind::Narrow) return false;
  const Tensor *input = method.get_tensor(call.args.front()), *out = method.get_tensor(call.args.back());
  const auto* dim = method.get_if<std::int64_t>(method.find_argument(call, "dim"));
  return input && out && dim && input->dim_order == out->dim_order && wrap_axis(*dim, input->sizes.size()) == 0 &&
         input->dim_order[0] == 0;
}

/// Returns the fault of a kernel that assumes one memory layout for an input and a result, if their layouts differ.
std::optional<DimOrderFault> find_layout_mismatch(const Method& method, const std::vector<Operand>& operands,
                                                  std::string_view input_parameter, std::string_view result_parameter) {
  const auto input = std::ranges::find(operands, input_parameter, &Operand::parameter_name);
  const auto result = std::ranges::find(operands, result_parameter, &Operand::parameter_name);
  if (input == operands.end() || result == operands.end()) return std::nullopt;
  const Tensor &input_tensor = *method.get_tensor(input->value), &result_tensor = *method.get_tensor(result->value);
  // A result of another rank is a placeholder that the kernel does not write.
  if (input_tensor.dim_order == result_tensor.dim_order || input_tensor.sizes.size() != result_tensor.sizes.size() ||
      (input_tensor.is_contiguous() && result_tensor.is_contiguous()))
    return std::nullopt;
  return input_tensor.is_contiguous() ? DimOrderFault{DimOrderFault::Outcome::Ignored, *result, *input}
                                      : DimOrderFault{DimOrderFault::Outcome::Ignored, *input, *result};
}

/// Returns an operand that the kernel does not index by its dim order, assuming that it does not reject the call.
std::optional<DimOrderFault> find_ignored_dim_order(const Method& method, const KernelCall& call,
                                                    const std::vector<Operand>& operands) {
  const OperandConstraints& constraints = get_def(method, call).constraints;
  if (constraints.dim_orders == DimOrderSupport::Any || slices_outermost_axis(method, call)) return std::nullopt;
  if (get_def(method, call).has(Trait::WritesGradientsInOperandOrder)) {
    const auto fault = find_layout_mismatch(method, operands, "input", "out0");
    return fault ? fault : find_layout_mismatch(method, operands, "weight", "out1");
  }
  if (constraints.dim_orders == DimOrderSupport::SameForAll ||
      constraints.dim_orders == DimOrderSupport::SameInputAndOutput) {
    if (constraints.indexing == DimOrderIndexing::Declared) return std::nullopt;
    return find_layout_mismatch(method, operands, operands.front().parameter_name, operands.back().parameter_name);
  }
  for (const Operand& operand : operands) {
    const bool is_ignored =
        constraints.indexing == DimOrderIndexing::AllAsContiguous ||
        (constraints.indexing == DimOrderIndexing::OutputAsContiguous && operand.access_kind == AccessKind::Write) ||
        (constraints.indexing == DimOrderIndexing::SourceAsContiguous && operand.parameter_name == "source");
    if (is_ignored && !method.get_tensor(operand.value)->is_contiguous())
      return DimOrderFault{DimOrderFault::Outcome::Ignored, operand};
  }
  return std::nullopt;
}

}  // namespace

std::optional<DimOrderFault> find_dim_order_fault(const Method& method, const KernelCall& call) {
  using enum DimOrderFault::Outcome;
  const Preconditions* preconditions = find_preconditions(get_def(method, call));
  if (!preconditions) return std::nullopt;
  // Most calls have only contiguous operands, and only a vendor's kernel can refuse those.
  bool has_permuted_operand = is_vendor_library(get_def(method, call).library);
  for (const ValueId argument : call.args) {
    for_each_list_item(method, argument, [&](ValueId item) {
      has_permuted_operand |= method.get_tensor(item) && !std::ranges::is_sorted(method.get_tensor(item)->dim_order);
    });
  }
  if (!has_permuted_operand) return std::nullopt;
  const std::vector<Operand> operands = get_tensor_operands(method, call);
  std::vector<Operand> same_order_operands;
  bool is_checked_by_all_kernels = true;
  for (const Operand& operand : operands) {
    const ParameterConstraint& constraint = preconditions->parameters[operand.argument_index];
    if (!is_accepted_dim_order(constraint.dim_orders, *method.get_tensor(operand.value)))
      return DimOrderFault{Rejected, operand, std::nullopt, constraint.dim_orders.has_nhwc};
    if (constraint.same_order) same_order_operands.push_back(operand);
    if (constraint.same_order == Enforcement::PortableKernel) is_checked_by_all_kernels = false;
  }
  std::optional<DimOrderFault> mixed = find_mixed_operands(method, same_order_operands);
  if (operands.empty() || (mixed && is_checked_by_all_kernels)) return mixed;
  const std::optional<DimOrderFault> ignored = find_ignored_dim_order(method, call, operands);
  if (mixed) mixed->outcome = ignored ? RejectedOrIgnored : RejectedByPortableKernel;
  return mixed ? mixed : ignored;
}

}  // namespace ptescope::ops
