#include "core/check/rules/kernel_scope.h"
#include "core/check/rules/rules.h"
#include "core/ops/operator_def.h"

namespace ptescope::check::rules {
namespace {

void report_inline_constants(const Program& program, const Target& target, Findings& findings) {
  if (!std::ranges::contains(program.format_violations, FormatViolation::Kind::InlineConstants,
                             &FormatViolation::kind) ||
      is_runtime_before(target, "1.3"))
    return;
  findings.push_back(
      {.severity = Severity::Error,
       .certainty = Certainty::TargetDependent,
       .subject = std::string(kEncodingSubject),
       .message = "The file has no constant segment, like those of exporters before 0.4. From 1.3 on, the runtime "
                  "refuses it, unless it is built with ET_ENABLE_DEPRECATED_CONSTANT_BUFFER=1.",
       .fix = "Export again, or convert the file with `ptescope replan --offsets-only`.",
       .effect = RuntimeEffect::FailsToLoad});
}

/// Reports the loops that stack their rows into a static tensor, which `et_copy_index` now resizes for each row.
void report_static_loop_results(const KernelScope& scope, const Target& target, Findings& findings) {
  if (is_runtime_before(target, "1.1")) return;
  const Method& method = *scope.analysis->method;
  Finding finding{.severity = target.runtime_version ? Severity::Error : Severity::Warning,
                  .certainty = Certainty::TargetDependent,
                  .method = scope.method_name,
                  .subject = "loop",
                  .fix = "Export again, or run the file with the release that exported it.",
                  .effect = RuntimeEffect::FailsToRun};
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    const KernelCall* call = method.instructions[index].get_kernel_call();
    if (!call || !ops::get_def(method, *call).has(ops::Trait::StacksLoopOutput)) continue;
    const Tensor* result = method.get_tensor(call->args[0]);
    if (!result || result->dynamism != ShapeDynamism::Static || result->sizes.empty() || result->sizes[0] <= 1)
      continue;
    if (finding.locations.empty()) {
      finding.message = fmt::format(
          "{} stacks a loop's rows into the static tensor {}, as exporters up to 1.0 did. From 1.1 on, the runtime "
          "fails there.",
          scope.describe_instruction(index), describe_tensor(*result));
    }
    finding.locations.push_back(scope.get_location(index));
  }
  if (!finding.locations.empty()) findings.push_back(std::move(finding));
}

}  // namespace

void check_outdated_format(const analysis::Analysis& analysis, const Target& target, Findings& findings) {
  report_inline_constants(*analysis.program, target, findings);
  for (const KernelScope& scope : get_kernel_scopes(analysis)) report_static_loop_results(scope, target, findings);
}

}  // namespace ptescope::check::rules
