#include "core/check/rules/kernel_scope.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

/// Returns why the runtime cannot construct the list `id`, or an empty string. It constructs the values in order.
std::string find_list_fault(const Method& method, ValueId id) {
  const auto* list = method.get_if<TensorList>(id);
  if (!list) return "";
  for (const ValueId item : list->items) {
    if (item == kNoValue) continue;
    if (item > id) return fmt::format("the list %{} refers to the later value %{}", to_index(id), to_index(item));
    if (!method.get_tensor(item) && !(list->has_optional_items && method.get_if<Null>(item)))
      return fmt::format("item %{} of the tensor list %{} is not a tensor", to_index(item), to_index(id));
  }
  return "";
}

/// Returns the first reason why `Method::init` or `Method::set_input` refuses `method`, or an empty string.
std::string find_method_fault(const Method& method) {
  for (const ValueId id : method.values.get_ids()) {
    if (std::string fault = find_list_fault(method, id); !fault.empty()) return fault;
  }
  for (const ValueId input : method.inputs) {
    // The alternatives of `Value` after String are lists.
    if (method.values[input].index() > Value(std::string()).index())
      return fmt::format("the input %{} is a list, which no host can set", to_index(input));
  }
  IdVector<DelegateId, const DelegateCall*> first_calls(method.delegates.size());
  for (const Instruction& instruction : method.instructions) {
    const DelegateCall* call = instruction.get_delegate_call();
    if (!call) continue;
    const DelegateCall*& first_call = first_calls[call->delegate];
    if (first_call && !(first_call->scratch.empty() && call->scratch.empty()))
      return fmt::format("delegate {} has scratch memory and several calls", to_index(call->delegate));
    first_call = call;
  }
  constexpr std::size_t kMaxOperatorNameLength = 99;
  for (const Operator& op : method.operators) {
    if (op.get_full_name().size() > kMaxOperatorNameLength)
      return fmt::format("the name {} is longer than {} characters", op.get_full_name(), kMaxOperatorNameLength);
  }
  return "";
}

void report_misaligned_tensors(const KernelScope& scope, Findings& findings) {
  const Method& method = *scope.analysis->method;
  for (const ValueId id : method.values.get_ids()) {
    const Tensor* tensor = method.get_tensor(id);
    if (!tensor || !tensor->placement) continue;
    // A 32-bit processor needs no more, even for an 8-byte element.
    constexpr std::uint64_t kMaxAlignment = 4;
    if (tensor->placement->offset % std::min(get_element_bytes(tensor->dtype), kMaxAlignment) == 0) continue;
    findings.push_back({.certainty = Certainty::TargetDependent,
                        .method = scope.method_name,
                        .subject = "alignment",
                        .message = fmt::format("The tensor %{} {} is planned at offset {}, which is misaligned for its "
                                               "dtype. Some processors fault when they access it.",
                                               to_index(id), describe_tensor(*tensor), tensor->placement->offset),
                        .fix = "Plan with an alignment of at least 4 bytes: MemoryPlanningPass(alignment=16).",
                        .effect = RuntimeEffect::FailsToRun});
    return;
  }
}

}  // namespace

void check_invalid_program(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  const auto report = [&](const std::string& method_name, std::string_view subject, std::string_view fault) {
    findings.push_back({.severity = Severity::Error,
                        .certainty = Certainty::Proved,
                        .method = method_name,
                        .subject = std::string(subject),
                        .message = fmt::format("The ExecuTorch runtime refuses the {}: {}.",
                                               method_name.empty() ? "program" : "method", fault),
                        .fix = "Export again with the stock exporter. If another tool wrote the file, correct that.",
                        .effect = RuntimeEffect::FailsToLoad});
  };
  std::set<std::string_view> reported_methods;
  for (const FormatViolation& violation : analysis.program->format_violations) {
    if (violation.kind == FormatViolation::Kind::Malformed && reported_methods.insert(violation.method).second)
      report(violation.method, kEncodingSubject, violation.description);
  }
  for (const KernelScope& scope : get_kernel_scopes(analysis)) {
    if (const std::string fault = find_method_fault(*scope.analysis->method); !fault.empty())
      report(scope.method_name, scope.call_index ? "nested program" : "values", fault);
    report_misaligned_tensors(scope, findings);
  }
}

}  // namespace ptescope::check::rules
