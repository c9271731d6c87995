#include "core/check/rules/kernel_scope.h"
#include "core/check/rules/rules.h"
#include "core/ops/call_validator.h"

namespace ptescope::check::rules {
namespace {

/// Reports, for each operator, the calls with a dtype that its kernels do not implement.
void report_unsupported_dtypes(const KernelScope& scope, Findings& findings) {
  const Method& method = *scope.analysis->method;
  std::map<OperatorId, Finding> findings_by_operator;
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    const KernelCall* call = method.instructions[index].get_kernel_call();
    const auto unsupported = call ? ops::find_unsupported_dtype(method, *call) : std::nullopt;
    if (!unsupported) continue;
    Finding& finding = findings_by_operator[call->op];
    if (finding.locations.empty()) {
      std::vector<std::string_view> names;
      for (const DType dtype : unsupported->supported_dtypes) names.push_back(get_dtype_name(dtype));
      finding = {.severity = Severity::Error,
                 .certainty = Certainty::TargetDependent,
                 .method = scope.method_name,
                 .subject = method.operators[call->op].get_full_name(),
                 .message = fmt::format("{} fails in ExecuTorch 1.7: {} is {}, and the kernel implements only {}.",
                                        scope.describe_instruction(index), unsupported->parameter,
                                        get_dtype_name(unsupported->dtype), fmt::join(names, ", ")),
                 .fix = "Convert the tensor with .to() around the operator, or delegate the operator.",
                 .effect = RuntimeEffect::FailsToRun};
    }
    finding.locations.push_back(scope.get_location(index));
  }
  for (auto& [op, finding] : findings_by_operator) findings.push_back(std::move(finding));
}

}  // namespace

void check_unavailable_kernel(const analysis::Analysis& analysis, const Target& target, Findings& findings) {
  const auto report_missing_names = [&](const char* subject, const std::vector<std::string>& missing_names,
                                        const char* fix) {
    if (missing_names.empty()) return;
    findings.push_back({.severity = Severity::Error,
                        .certainty = Certainty::TargetDependent,
                        .subject = subject,
                        .message = fmt::format("The target {} lacks {}.", target.name,
                                               analysis::format_truncated_list(missing_names, /*max_item_count=*/8)),
                        .fix = fix});
  };
  std::vector<std::string> missing_kernels, missing_backends, missing_dtypes;
  for (const analysis::BuildManifest::Kernel& kernel : analysis.manifest.kernels) {
    if (!has_kernel(target, kernel.name)) missing_kernels.push_back(kernel.name);
  }
  for (const std::string& backend : analysis.manifest.backends) {
    if (target.backends && !target.backends->contains(backend)) missing_backends.push_back(backend);
  }
  for (const DType dtype : analysis.manifest.dtypes) {
    if (const std::string name(get_dtype_name(dtype)); target.dtypes && !target.dtypes->contains(name))
      missing_dtypes.push_back(name);
  }
  report_missing_names(
      "kernels", missing_kernels,
      "Link a library that has them, or delegate or decompose them. `ptescope info --operators` lists all that are "
      "needed.");
  if (!missing_kernels.empty() && !target.kernels) {
    findings.back().severity = Severity::Warning;
    findings.back().message = fmt::format("No stock kernel library has {}, so the app must register its own.",
                                          analysis::format_truncated_list(missing_kernels, /*max_item_count=*/8));
  }
  report_missing_names("backends", missing_backends, "Link the backend, or export without its partitioner.");
  report_missing_names("dtypes", missing_dtypes, "Build the kernels for these dtypes, or convert the model.");

  for (const KernelScope& scope : get_kernel_scopes(analysis)) report_unsupported_dtypes(scope, findings);

  for (const analysis::MethodAnalysis& method : analysis.methods) {
    Finding unbounded_finding{.severity = target.kernels ? Severity::Error : Severity::Warning,
                              .certainty = Certainty::TargetDependent,
                              .method = method.method->name,
                              .subject = "unbounded",
                              .fix = "Give every dynamic dimension a maximum: torch.export.Dim(max=...).",
                              .effect = RuntimeEffect::FailsToLoad};
    for (const ValueId id : method.method->values.get_ids()) {
      const Tensor* tensor = method.method->get_tensor(id);
      if (tensor && tensor->dynamism == ShapeDynamism::Unbounded)
        unbounded_finding.locations.push_back({std::nullopt, method.dataflow.get_storage(id)});
    }
    unbounded_finding.message =
        fmt::format("The method has {} of unbounded shape, which the portable runtime cannot load.",
                    format_count(unbounded_finding.locations.size(), "tensor"));
    if (!unbounded_finding.locations.empty()) findings.push_back(std::move(unbounded_finding));
  }
}

}  // namespace ptescope::check::rules
