#include "core/check/check.h"

#include <algorithm>
#include <array>
#include <future>
#include <ranges>
#include <utility>

#include "core/analysis/launch_policy.h"
#include "core/check/rules/rules.h"

namespace ptescope::check {

std::string_view get_severity_name(Severity severity) {
  switch (severity) {
    case Severity::Error:
      return "error";
    case Severity::Warning:
      return "warning";
    case Severity::Note:
      return "note";
  }
  std::unreachable();
}

std::string_view get_certainty_name(Certainty certainty) {
  switch (certainty) {
    case Certainty::Proved:
      return "proved";
    case Certainty::Inferred:
      return "inferred";
    case Certainty::TargetDependent:
      return "depends on the target";
  }
  std::unreachable();
}

std::string_view get_effect_name(RuntimeEffect effect) {
  switch (effect) {
    case RuntimeEffect::None:
      return "none";
    case RuntimeEffect::FailsToLoad:
      return "fails to load";
    case RuntimeEffect::FailsToRun:
      return "fails to run";
    case RuntimeEffect::WrongValues:
      return "wrong values";
  }
  std::unreachable();
}

std::span<const Rule> get_all_rules() {
  static const std::vector<Rule> kRules = [] {
    std::vector<Rule> all_rules{
        {"overlap", "Live bytes are overwritten", rules::check_overlap, /*can_report_error=*/true,
         /*can_predict_effect=*/true},
        {"out-of-arena", "A tensor is outside its arena", rules::check_out_of_arena, /*can_report_error=*/true,
         /*can_predict_effect=*/true},
        {"missing-data", "Data is missing", rules::check_missing_data, /*can_report_error=*/true,
         /*can_predict_effect=*/true},
        {"outdated-format", "Current runtimes refuse a file of this age", rules::check_outdated_format,
         /*can_report_error=*/true, /*can_predict_effect=*/true},
        {"invalid-program", "The runtime cannot load a method", rules::check_invalid_program, /*can_report_error=*/true,
         /*can_predict_effect=*/true},
        {"invalid-instruction", "An instruction violates its kernel's preconditions", rules::check_invalid_instruction,
         /*can_report_error=*/true, /*can_predict_effect=*/true},
        {"invalid-payload", "A payload or the arguments of its call are invalid", rules::check_invalid_payload,
         /*can_report_error=*/true, /*can_predict_effect=*/true},
        {"unavailable-kernel", "The build may lack a required kernel, backend or dtype",
         rules::check_unavailable_kernel, /*can_report_error=*/true, /*can_predict_effect=*/true},
        {"device-requirement", "A payload was compiled for another device", rules::check_device_requirement},
        {"uninitialised-state", "State is read with no initial value", rules::check_uninitialized_state},
        {"unshared-state", "State is not safely shared between methods", rules::check_unshared_state},
        {"frozen-state", "State is hidden, frozen or never written", rules::check_frozen_state,
         /*can_report_error=*/true, /*can_predict_effect=*/true},
        {"cache-copy", "The whole cache is copied in each call", rules::check_cache_copy},
        {"state-never-reset", "Resetting the position does not clear state", rules::check_state_never_reset},
        {"oversized-arena", "An arena is larger than needed", rules::check_oversized_arena, /*can_report_error=*/false},
        {"dominant-tensor", "A bound or one tensor dominates memory", rules::check_dominant_tensor},
        {"undelegated-work", "Expensive operators are not delegated", rules::check_undelegated_work},
        {"recomputed-weights", "Weights are recomputed in each call", rules::check_recomputed_weights,
         /*can_report_error=*/false},
        {"recomputed-cross-attention", "Cross-attention keys are recomputed for each token",
         rules::check_recomputed_cross_attention, /*can_report_error=*/false},
        {"graph-break", "A few operators split a delegate", rules::check_graph_break},
        {"duplicate-weights", "Weights are duplicated or unquantized", rules::check_duplicate_weights,
         /*can_report_error=*/false},
        {"repacked-weights", "A weight is packed into RAM several times", rules::check_repacked_weights,
         /*can_report_error=*/false},
        {"non-finite-weights", "Weights are NaN or infinite", rules::check_non_finite_weights,
         /*can_report_error=*/false},
        {"llm-metadata", "The metadata contradicts the graph", rules::check_llm_metadata},
        {"mixed-dim-order", "Dimension orders are mixed or non-contiguous", rules::check_mixed_dim_order,
         /*can_report_error=*/true, /*can_predict_effect=*/true},
        // It reports an error only for a target that names a runtime version.
        {"known-defect", "A released kernel or exporter has a defect", rules::check_known_defect,
         /*can_report_error=*/false, /*can_predict_effect=*/true},
    };
    all_rules.append_range(get_backend_rules());
    all_rules.push_back({"not-examined", "A part of the file was not examined", rules::check_not_examined});
    all_rules.push_back({"budget", "A budget is exceeded", rules::check_budget});
    return all_rules;
  }();
  return kRules;
}

namespace {

/// Whether `rule` is about ExecuTorch's own kernels. Such a rule does not apply to a .ptn package, whose methods are
/// backend graphs and call none of those kernels.
bool is_kernel_rule(const Rule& rule) {
  static constexpr std::array<std::string_view, 4> kRuleNames{"unavailable-kernel", "undelegated-work",
                                                              "recomputed-weights", "mixed-dim-order"};
  return std::ranges::contains(kRuleNames, rule.name);
}

/// Applies the rules whose member `required_flag` is true, or all rules if `required_flag` is null.
std::vector<Finding> apply_rules(const analysis::Analysis& analysis, const Target& target, bool Rule::* required_flag) {
  const auto apply_rule = [&](const Rule& rule) {
    std::vector<Finding> rule_findings;
    rule.run(analysis, target, rule_findings);
    for (Finding& finding : rule_findings) {
      finding.rule = rule.name;
      // Capitalize a message that starts with a phrase such as "the buffer x".
      if (finding.message.starts_with("the ")) finding.message[0] = 'T';
    }
    return rule_findings;
  };
  std::vector<std::future<std::vector<Finding>>> pending_findings;
  for (const Rule& rule : get_all_rules()) {
    if (analysis.program->is_ptn() && is_kernel_rule(rule)) continue;
    if (!required_flag || rule.*required_flag)
      pending_findings.push_back(std::async(analysis::get_launch_policy(*analysis.program), apply_rule, rule));
  }
  std::vector<Finding> findings;
  for (auto& result : pending_findings) findings.append_range(std::views::as_rvalue(result.get()));
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    // The complement and the negation sort the costs in descending order.
    return std::tuple(finding.severity, -finding.time_fraction.value_or(0), ~finding.bytes, -finding.flop_count);
  });
  return findings;
}

}  // namespace

std::vector<Finding> run_checks(const analysis::Analysis& analysis, const Target& target) {
  return apply_rules(analysis, target, /*required_flag=*/nullptr);
}

std::vector<Finding> run_error_checks(const analysis::Analysis& analysis) {
  return apply_rules(analysis, /*target=*/{}, &Rule::can_report_error);
}

std::vector<Finding> find_runtime_faults(const analysis::Analysis& analysis) {
  std::vector<Finding> findings = apply_rules(analysis, /*target=*/{}, &Rule::can_predict_effect);
  std::erase_if(findings, [](const Finding& finding) { return finding.effect == RuntimeEffect::None; });
  return findings;
}

std::string describe_runtime_fault(const Finding& fault) {
  const bool is_certain = fault.severity == Severity::Error && fault.certainty == Certainty::Proved;
  return fmt::format("On a device, {} {} {}. {} ({})", fault.method.empty() ? "the program" : fault.method,
                     is_certain ? "will" : "may",
                     fault.effect == RuntimeEffect::FailsToLoad  ? "fail to load"
                     : fault.effect == RuntimeEffect::FailsToRun ? "fail"
                                                                 : "compute wrong values",
                     fault.message, fault.rule);
}

}  // namespace ptescope::check
