#include <algorithm>

#include "core/check/rules/kernel_scope.h"
#include "core/check/rules/rules.h"
#include "core/ops/conditions.h"
#include "core/ops/dim_order_faults.h"

namespace ptescope::check::rules {
namespace {

// Unlike .contiguous(), this also changes the dim order of a tensor that has one channel or one pixel.
constexpr const char* kContiguousFix =
    "Pass x.clone(memory_format=torch.contiguous_format) to the operator in place of x, or give the example inputs and "
    "the module the default memory format.";

/// "its input self (float32[1, 3, 4, 4], channels-last)"
std::string describe_operand_order(const Method& method, const ops::Operand& operand) {
  const Tensor& tensor = *method.get_tensor(operand.value);
  const std::string order = std::ranges::is_sorted(tensor.dim_order) ? "contiguous"
                            : ops::is_channels_last(tensor.dim_order)
                                ? "channels-last"
                                : fmt::format("dim order ({})", fmt::join(tensor.dim_order, ", "));
  return fmt::format("its {} {} ({}, {})", operand.access_kind == AccessKind::Write ? "result" : "input",
                     operand.parameter_name, describe_tensor(tensor), order);
}

std::string describe_dim_order_fault(const Method& method, const ops::DimOrderFault& fault) {
  using enum ops::DimOrderFault::Outcome;
  std::string operands = describe_operand_order(method, fault.operand);
  if (fault.conflicting_operand)
    operands += " together with " + describe_operand_order(method, *fault.conflicting_operand);
  switch (fault.outcome) {
    case Rejected:
      return fmt::format("fails in ExecuTorch 1.7: the kernel refuses {}.", operands);
    case RejectedByPortableKernel:
      return fmt::format("fails with the portable kernel, which refuses {}. The optimized kernel accepts that.",
                         operands);
    case RejectedOrIgnored:
      return fmt::format(
          "does not support {}. The portable kernel refuses that, and the optimized kernel silently "
          "returns wrong values.",
          operands);
    case Ignored:
      if (fault.conflicting_operand)
        return fmt::format("silently returns wrong values: the kernel assumes one memory layout for {}.", operands);
      return fmt::format("silently returns wrong values: the kernel {} {} as if it were contiguous.",
                         fault.operand.access_kind == AccessKind::Write ? "writes" : "reads",
                         describe_operand_order(method, fault.operand));
  }
  std::unreachable();
}

const char* get_dim_order_fix(const Method& method, const ops::DimOrderFault& fault) {
  if (fault.requires_channels_last)
    return "Give the example inputs and the module the memory format torch.channels_last.";
  if (fault.operand.access_kind == AccessKind::Write) {
    return "PyTorch gives this result permuted strides, and converting it afterwards does not help. Apply the operator "
           "to a flattened input, and call .clone(memory_format=torch.contiguous_format) on that result.";
  }
  if (method.get_tensor(fault.operand.value)->is_constant())
    return "Make the parameter or buffer contiguous before the export: "
           "model.to(memory_format=torch.contiguous_format), or p.data = p.data.contiguous().";
  return kContiguousFix;
}

/// Reports the kernel calls whose operands have dim orders that ExecuTorch's kernels do not support.
void report_kernel_dim_orders(const KernelScope& scope, const Target& target, Findings& findings) {
  using enum ops::DimOrderFault::Outcome;
  const Method& method = *scope.analysis->method;
  std::map<std::string_view, std::pair<Finding, analysis::WeightedCounter>> groups_by_subject;
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    const KernelCall* call = method.instructions[index].get_kernel_call();
    const auto fault = call ? ops::find_dim_order_fault(method, *call) : std::nullopt;
    if (!fault) continue;
    const std::string_view subject = fault->outcome == Rejected  ? "refused"
                                     : fault->outcome == Ignored ? "not contiguous"
                                                                 : "operands";
    auto& [finding, other_operators] = groups_by_subject[subject];
    const char* fix = get_dim_order_fix(method, *fault);
    if (finding.locations.empty()) {
      const bool is_ignored = fault->outcome == Ignored || fault->outcome == RejectedOrIgnored;
      finding = {.severity = fault->outcome == Rejected ? Severity::Error
                             : fault->outcome == Ignored
                                 ? Severity::Warning
                                 : get_kernel_specific_severity(target, /*is_portable_kernel=*/true),
                 .certainty = Certainty::TargetDependent,
                 .method = scope.method_name,
                 .subject = std::string(subject),
                 .message = scope.describe_instruction(index) + " " + describe_dim_order_fault(method, *fault),
                 .fix = fix,
                 .effect = is_ignored ? RuntimeEffect::WrongValues : RuntimeEffect::FailsToRun};
    } else {
      other_operators.add(std::string(method.operators[call->op].get_short_name()));
      if (!finding.fix.contains(fix)) finding.fix += fmt::format(" For #{}: {}", index, fix);
    }
    finding.locations.push_back(scope.get_location(index));
  }
  for (auto& [subject, group] : groups_by_subject) {
    auto& [finding, other_operators] = group;
    if (!other_operators.empty())
      finding.message += fmt::format(" Also affected: {}.", other_operators.format_summary());
    findings.push_back(std::move(finding));
  }
}

/// Whether `instruction` slices or concatenates `view`, whose axes are those of `base` in memory order. `replan` copies
/// the rows of a channels-last tensor in this way.
bool copies_in_memory_order(const Method& method, const Instruction& instruction, const Tensor& base,
                            const Tensor& view) {
  const KernelCall* call = instruction.get_kernel_call();
  const ops::CopyKind kind = call ? ops::get_def(method, *call).copy_kind : ops::CopyKind::None;
  return (kind == ops::CopyKind::Slice || kind == ops::CopyKind::Concat) &&
         std::ranges::equal(view.sizes, base.dim_order, {}, {}, [&](int axis) { return base.sizes[axis]; });
}

/// Reports the method's first contiguous view of a non-contiguous base: a view reinterprets its base's bytes without
/// reordering them.
void report_views_of_non_contiguous_bases(const analysis::MethodAnalysis& method, Findings& findings) {
  for (const analysis::StorageId id : method.dataflow.storages.get_ids()) {
    const analysis::Storage& storage = method.dataflow.storages[id];
    const Tensor* base = method.method->get_tensor(storage.get_defining_value());
    if (!base || base->is_contiguous()) continue;
    for (const analysis::Access& access : storage.accesses) {
      const Tensor* view = method.method->get_tensor(access.value);
      if (access.kind != AccessKind::Read || !view || !view->is_contiguous() ||
          view->get_size_bytes() != base->get_size_bytes() ||
          copies_in_memory_order(*method.method, method.method->instructions[access.instruction_index], *base, *view))
        continue;
      findings.push_back(
          {.method = method.method->name,
           .subject = "view",
           .message = fmt::format("#{} reads the {}, which is not contiguous, through a contiguous view. "
                                  "Its elements are read in the wrong order.",
                                  access.instruction_index, analysis::describe_storage(method, id)),
           .fix = kContiguousFix,
           .locations = {{access.instruction_index, id}},
           .effect = RuntimeEffect::WrongValues});
      return;
    }
  }
}

void report_non_contiguous_inputs(const analysis::MethodAnalysis& method, Findings& findings) {
  const Method& graph = *method.method;
  Finding finding{.severity = Severity::Note,
                  .certainty = Certainty::Proved,
                  .method = graph.name,
                  .subject = "inputs",
                  .fix = "Pass it in that order: a contiguous buffer of the same shape may be accepted and misread."};
  std::vector<ValueId> non_contiguous_inputs;
  for (const ValueId input : graph.inputs) {
    if (!graph.get_tensor(input) || graph.get_tensor(input)->is_contiguous()) continue;
    non_contiguous_inputs.push_back(input);
    finding.locations.push_back({std::nullopt, method.dataflow.get_storage(input)});
  }
  if (non_contiguous_inputs.empty()) return;
  finding.message =
      fmt::format("The method has non-contiguous inputs: {}.", analysis::describe_values(graph, non_contiguous_inputs));
  findings.push_back(std::move(finding));
}

}  // namespace

void check_mixed_dim_order(const analysis::Analysis& analysis, const Target& target, Findings& findings) {
  for (const KernelScope& scope : get_kernel_scopes(analysis)) report_kernel_dim_orders(scope, target, findings);
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    report_views_of_non_contiguous_bases(method, findings);
    report_non_contiguous_inputs(method, findings);
  }
}

}  // namespace ptescope::check::rules
