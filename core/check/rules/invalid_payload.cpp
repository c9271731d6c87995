#include <span>
#include <tuple>

#include "core/analysis/shape_inference.h"
#include "core/check/payload_violation.h"
#include "core/check/rules/kernel_scope.h"
#include "core/check/rules/rules.h"
#include "core/support/error.h"

namespace ptescope::check::rules {
namespace {

using PayloadViolations = std::vector<PayloadViolation>;

constexpr std::string_view kReexportPayloadFix =
    "Export again with the newest ExecuTorch, and apply no tool that edits the program afterwards.";

/// Whether `call` has fewer arguments than its payload has inputs and outputs. The rule `frozen-state` reports that,
/// except in a nested program, since it is a symptom of a frozen buffer.
bool lacks_arguments(const Delegate& delegate, const DelegateCall& call) {
  return delegate.graph && call.args.size() < delegate.graph->inputs.size() + delegate.graph->outputs.size();
}

/// Whether the instruction at `instruction_index` is the first to access `value`, and the method uses it afterwards.
bool is_used_result(const analysis::MethodAnalysis& method, int instruction_index, ValueId value) {
  const Tensor* tensor = method.method->get_tensor(value);
  const std::optional<analysis::StorageId> id = method.dataflow.get_storage(value);
  if (!tensor || !id || tensor->has_data() || tensor->get_size_bytes() == 0 ||
      value < method.method->get_placeholders_end() || std::ranges::contains(method.method->inputs, value))
    return false;
  const analysis::Storage& storage = method.dataflow.storages[*id];
  return storage.accesses.front().instruction_index == instruction_index &&
         (storage.is_output || storage.accesses.back().instruction_index > instruction_index);
}

/// Reports a result of `call` for which `graph` has no tensor.
void check_results_are_written(const analysis::MethodAnalysis& method, int instruction_index, const DelegateCall& call,
                               const Method& graph, PayloadViolations& violations) {
  // A reader cannot tell an omitted first output from an unused last input, so both lists are searched.
  for (std::size_t index = 0; index < call.args.size(); ++index) {
    const std::size_t output_index = index - graph.inputs.size();
    const ValueId parameter = index < graph.inputs.size()           ? graph.inputs[index]
                              : output_index < graph.outputs.size() ? graph.outputs[output_index]
                                                                    : kNoValue;
    if ((parameter != kNoValue && !graph.get_if<Null>(parameter)) ||
        !is_used_result(method, instruction_index, call.args[index]))
      continue;
    violations.push_back({"unwritten output", RuntimeEffect::WrongValues,
                          fmt::format("no node writes argument {} ({}), which the method uses afterwards", index,
                                      describe_value(*method.method, call.args[index])),
                          "Keep the operator that computes this tensor out of the delegate.", /*may_fail=*/false});
    return;
  }
}

/// Compares the arguments of `call` with the inputs and outputs of `graph`. A backend may change the precision and the
/// layout of a tensor at its boundary, so only the kind of dtype and the element count are compared.
void check_graph_arguments(const Method& caller, const DelegateCall& call, const Method& graph,
                           PayloadViolations& violations) {
  std::vector<ValueId> parameters = graph.inputs;
  parameters.append_range(graph.outputs);
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Tensor* expected = graph.get_tensor(parameters[index]);
    const Tensor* actual = caller.get_tensor(call.args[index]);
    if (!expected || !actual) continue;
    const bool is_static = expected->dynamism == ShapeDynamism::Static && actual->dynamism == ShapeDynamism::Static;
    const bool has_other_size = is_static && get_element_count(expected->sizes) != get_element_count(actual->sizes);
    const bool has_other_type =
        is_floating_point(actual->dtype) && is_integer(expected->dtype) && !expected->quantization;
    if (!has_other_size && !has_other_type) continue;
    violations.push_back({has_other_size ? "argument shape" : "argument dtype", RuntimeEffect::WrongValues,
                          fmt::format("argument {} is {}, but the payload declares {}", index, describe_tensor(*actual),
                                      describe_tensor(*expected)),
                          kReexportPayloadFix, /*may_fail=*/true, Severity::Warning, Certainty::Inferred});
    return;
  }
}

/// Applies the shape rule of each node of `graph` to the shapes that the arguments of `call` imply. Does nothing if an
/// argument is dynamic, because the upper bounds of different tensors need not be compatible.
void check_graph_shapes(const Method& caller, const DelegateCall& call, const Method& graph,
                        const ops::SymbolicShapes& caller_shapes, PayloadViolations& violations) {
  for (const ValueId argument : call.args) {
    const Tensor* tensor = caller.get_tensor(argument);
    if (!tensor || tensor->dynamism != ShapeDynamism::Static) return;
  }
  try {
    analysis::infer_payload_shapes(graph, caller_shapes, call.args, /*call_hash=*/1);
  } catch (const Error& error) {
    violations.push_back({"shape", RuntimeEffect::WrongValues,
                          fmt::format("a node has inconsistent shapes, at {}", error.what()), kReexportPayloadFix,
                          /*may_fail=*/true, Severity::Warning, Certainty::Inferred});
  }
}

std::string_view describe_consequence(const PayloadViolation& violation) {
  if (violation.effect == RuntimeEffect::FailsToLoad) return "The method fails to load.";
  if (violation.effect == RuntimeEffect::FailsToRun) return "The method loads, but the call fails.";
  return violation.may_fail ? "The call may silently compute other values, fail or crash."
                            : "The call succeeds, but silently computes other values.";
}

/// Validates the delegate calls of one method or nested program, and merges the violations of each subject into one
/// finding.
class DelegateCallChecker {
 public:
  DelegateCallChecker(const Program& program, const KernelScope& scope)
      : program_(program), scope_(scope), method_(*scope.analysis), caller_(*method_.method) {}

  void check_call(int instruction_index) {
    const DelegateCall& call = *caller_.instructions[instruction_index].get_delegate_call();
    const Delegate& delegate = caller_.delegates[call.delegate];
    if (delegate.is_nested_program()) return;
    PayloadViolations violations = get_payload_violations(delegate, call, instruction_index);
    if (lacks_arguments(delegate, call) && !scope_.call_index) {
      std::erase_if(violations, [](const PayloadViolation& item) { return item.effect != RuntimeEffect::FailsToLoad; });
    } else if (delegate.graph && !lacks_arguments(delegate, call)) {
      check_results_are_written(method_, instruction_index, call, *delegate.graph, violations);
    }
    const bool fails = std::ranges::any_of(
        violations, [](const PayloadViolation& item) { return item.effect != RuntimeEffect::WrongValues; });
    for (PayloadViolation& violation : violations) {
      violation.may_fail |= fails;
      if (violation.assumes_joint_bounds && reaches_joint_bounds(delegate, call)) {
        violation.severity = Severity::Error;
        violation.certainty = Certainty::Proved;
      }
      FindingGroup& group = groups_[{violation.subject, violation.severity}];
      if (group.violation_count++ == 0 || violation.effect < group.finding.effect)
        group.finding = make_finding(delegate, instruction_index, violation);
      group.instruction_indices.insert(instruction_index);
    }
  }

  void append_findings(Findings& findings) && {
    for (auto& [key, group] : groups_) {
      if (group.violation_count > 1) group.finding.message += " The method has further violations of this kind.";
      for (const int instruction_index : group.instruction_indices)
        group.finding.locations.push_back(scope_.get_location(instruction_index));
      findings.push_back(std::move(group.finding));
    }
    if (skipped_calls_.empty()) return;
    findings.push_back(
        {.severity = Severity::Note,
         .certainty = Certainty::Proved,
         .method = scope_.method_name,
         .subject = "not validated",
         .message = fmt::format(
             "One payload is validated with at most {} different lists of argument types, which excludes {}.",
             kMaxSignatureCount, format_count(skipped_calls_.size(), "delegate call")),
         .fix = "Run the method on the stock runtime to confirm that these calls succeed.",
         .locations = std::move(skipped_calls_)});
  }

 private:
  /// The limit on the different argument lists with which one payload is validated, which keeps the time linear.
  static constexpr std::size_t kMaxSignatureCount = 16;

  struct FindingGroup {
    Finding finding;  ///< Describes the first of the violations that the runtime reaches in the earliest stage.
    std::set<int> instruction_indices;
    std::uint64_t violation_count = 0;
  };

  /// Returns the violations of `call`, or of an earlier call of the same payload with arguments of the same types.
  /// Returns none, and adds the call to `skipped_calls_`, if the payload has been validated `kMaxSignatureCount` times.
  PayloadViolations get_payload_violations(const Delegate& delegate, const DelegateCall& call, int instruction_index) {
    if (!delegate.graph && !find_payload_validator(delegate.backend)) return {};
    Shape signature;
    for (const ValueId argument : call.args) {
      signature.push_back(-1);  // A separator: no other item is negative.
      const Tensor* tensor = caller_.get_tensor(argument);
      if (!tensor) continue;
      signature.insert(signature.end(), {std::int64_t(tensor->dtype), std::int64_t(tensor->dynamism)});
      signature.append_range(tensor->sizes);
      signature.append_range(tensor->dim_order);
    }
    auto& by_signature = violations_by_payload_[{delegate.backend, delegate.payload.data(), delegate.payload.size()}];
    if (const auto it = by_signature.find(signature); it != by_signature.end()) return it->second;
    if (by_signature.size() == kMaxSignatureCount) {
      skipped_calls_.push_back(scope_.get_location(instruction_index));
      return {};
    }
    PayloadViolations& violations = by_signature[std::move(signature)];
    if (PayloadValidator* validate = find_payload_validator(delegate.backend)) {
      // Two of each kind suffice for a finding, and a list of bounded length is cheap to copy for each call.
      std::map<std::pair<std::string_view, RuntimeEffect>, int> counts;
      for (PayloadViolation& violation : validate(program_, caller_, call)) {
        if (++counts[{violation.subject, violation.effect}] <= 2) violations.push_back(std::move(violation));
      }
    } else if (!lacks_arguments(delegate, call)) {
      check_graph_arguments(caller_, call, *delegate.graph, violations);
      if (!caller_shapes_) caller_shapes_.emplace(caller_, std::make_shared<ops::SymbolTable>(/*is_concrete=*/true));
      if (violations.empty()) check_graph_shapes(caller_, call, *delegate.graph, *caller_shapes_, violations);
    }
    return violations;
  }

  /// Whether it is proved that `call` runs with every input at its upper bounds if the method's inputs are at theirs.
  bool reaches_joint_bounds(const Delegate& delegate, const DelegateCall& call) {
    const auto is_jump = [](const Instruction& instruction) {
      return std::holds_alternative<JumpFalseCall>(instruction.call);
    };
    if (!max_shapes_ && std::ranges::none_of(caller_.instructions, is_jump))
      max_shapes_.emplace(analysis::infer_max_shapes(caller_));
    const std::optional<int> input_count = delegate.get_input_count();
    if (!max_shapes_ || !input_count) return false;
    for (int index = 0; index < *input_count && index < std::ssize(call.args); ++index) {
      const Tensor* tensor = caller_.get_tensor(call.args[index]);
      if (tensor && ops::get_fixed_sizes(max_shapes_->get_shape(call.args[index])) != tensor->sizes) return false;
    }
    return true;
  }

  Finding make_finding(const Delegate& delegate, int instruction_index, const PayloadViolation& violation) const {
    return {
        .severity = violation.severity,
        .certainty = violation.certainty,
        .method = scope_.method_name,
        .subject = std::string(violation.subject),
        .message = fmt::format("In the {} call at #{}{}, {}. {}", delegate.backend, instruction_index,
                               scope_.call_index ? fmt::format(" inside the delegate at #{}", *scope_.call_index) : "",
                               violation.description, describe_consequence(violation)),
        .fix = std::string(violation.fix),
        .effect = violation.effect};
  }

  const Program& program_;
  const KernelScope& scope_;
  const analysis::MethodAnalysis& method_;
  const Method& caller_;
  std::optional<ops::SymbolicShapes> caller_shapes_;  ///< The declared shapes. Created on first use.
  std::optional<ops::SymbolicShapes>
      max_shapes_;  ///< The shapes for the method's largest inputs. Created on first use.
  /// By backend ID, payload address and payload size; then by the dtypes, sizes and dim orders of the arguments.
  std::map<std::tuple<std::string_view, const std::byte*, std::uint64_t>, std::map<Shape, PayloadViolations>>
      violations_by_payload_;
  std::map<std::pair<std::string_view, Severity>, FindingGroup> groups_;  ///< By subject and severity.
  std::vector<Location> skipped_calls_;
};

}  // namespace

void check_invalid_payload(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  for (const KernelScope& scope : get_kernel_scopes(analysis)) {
    DelegateCallChecker checker(*analysis.program, scope);
    for (const analysis::DelegateBoundary& boundary : scope.analysis->delegate_boundaries)
      checker.check_call(boundary.instruction_index);
    std::move(checker).append_findings(findings);
  }
}

}  // namespace ptescope::check::rules
