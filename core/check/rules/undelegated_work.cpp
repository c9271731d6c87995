#include "core/check/measured_time.h"
#include "core/check/rules/delegation_advice.h"
#include "core/check/rules/rules.h"
#include "core/ops/operator_def.h"

namespace ptescope::check::rules {
namespace {

/// The fraction of a method's FLOPs or measured time above which its CPU kernels are reported.
constexpr double kMaxUndelegatedFraction = 0.1;

/// Reports the matmuls and convolutions of `method` that run on CPU kernels, if they have enough of its FLOPs.
std::optional<Finding> find_undelegated_flops(const analysis::MethodAnalysis& method, bool has_delegates) {
  Finding finding;
  analysis::WeightedCounter operators;
  bool has_softmax = false, has_bmm = false;
  for (int instruction_index = 0; instruction_index < std::ssize(method.costs); ++instruction_index) {
    const KernelCall* call = method.method->instructions[instruction_index].get_kernel_call();
    if (!call) continue;
    const Operator& op = method.method->operators[call->op];
    has_softmax |= op.get_kind() == OperatorKind::Softmax;
    // A program without delegates that calls a vendor's kernels is already optimized for its processor.
    if (!is_contraction(op.get_kind()) || (!has_delegates && ops::is_vendor_library(ops::get_def(op).library)))
      continue;
    has_bmm |= ops::get_def(op).has(ops::Trait::BatchedMatMul);
    operators.add(std::string(op.get_short_name()));
    finding.flop_count += method.costs[instruction_index].flop_count;
    finding.locations.push_back({instruction_index});
  }
  // The threshold is higher if the program has no delegate, since that may be intended. It is also higher if a
  // delegate is opaque, since its uncounted FLOPs make `fraction` too large.
  const double min_flop_count = !has_delegates ? 1e8 : method.has_opaque_delegate() ? 1e6 : 1e5;
  const double fraction = finding.flop_count / (method.flops.delegated + method.flops.undelegated);
  if (finding.flop_count < min_flop_count || fraction <= kMaxUndelegatedFraction) return std::nullopt;
  finding.message = fmt::format("{} {}: {} FLOPs, {} of the {}total.{}", operators.format_summary(),
                                finding.locations.size() == 1 ? "runs on a CPU kernel" : "run on CPU kernels",
                                format_si_number(finding.flop_count), format_percent(fraction),
                                method.flops.is_complete ? "" : "visible ",
                                has_softmax && has_bmm ? " Attention is decomposed into matmuls and a softmax." : "");
  return finding;
}

/// Reports the CPU kernels of `method`, of any kind, if they take enough of its measured time. ExecuTorch's LLM kernels
/// are undelegated by design, and are not counted.
std::optional<Finding> find_undelegated_time(const analysis::MethodAnalysis& method,
                                             const MeasuredTime& measured_time) {
  Finding finding;
  std::map<std::string_view, std::vector<Location>> locations_by_operator;
  for (int instruction_index = 0; instruction_index < std::ssize(method.costs); ++instruction_index) {
    const KernelCall* call = method.method->instructions[instruction_index].get_kernel_call();
    if (!call || ops::get_def(*method.method, *call).library == ops::KernelLibrary::Llm) continue;
    locations_by_operator[method.method->operators[call->op].get_short_name()].push_back({instruction_index});
    finding.flop_count += method.costs[instruction_index].flop_count;
    finding.locations.push_back({instruction_index});
  }
  const double fraction = *measured_time.compute_fraction(finding.locations);
  if (fraction <= kMaxUndelegatedFraction) return std::nullopt;
  std::multimap<double, std::string_view, std::greater<>> operators_by_fraction;
  for (const auto& [name, locations] : locations_by_operator)
    operators_by_fraction.emplace(*measured_time.compute_fraction(locations), name);
  std::vector<std::string> entries;
  for (const auto& [operator_fraction, name] : operators_by_fraction)
    entries.push_back(fmt::format("{} {}", name, format_percent(operator_fraction)));
  std::ranges::stable_sort(finding.locations, std::greater(), [&](const Location& location) {
    return method.method->instructions[*location.instruction_index].mean_seconds.value_or(0);
  });
  finding.message = fmt::format("CPU kernels take {} of the measured time: {}.", format_percent(fraction),
                                analysis::format_truncated_list(entries));
  return finding;
}

}  // namespace

void check_undelegated_work(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  const bool has_delegates = !analysis.manifest.backends.empty();
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    const MeasuredTime measured_time(*method.method);
    std::optional<Finding> finding = has_delegates && measured_time.is_available()
                                         ? find_undelegated_time(method, measured_time)
                                         : find_undelegated_flops(method, has_delegates);
    if (!finding) continue;
    finding->method = method.method->name;
    finding->time_fraction = measured_time.compute_fraction(finding->locations);
    if (!has_delegates) {
      finding->severity = Severity::Note;
      finding->message.insert(0, "Nothing is delegated. ");
      finding->fix = "Export with a partitioner, or run `ptescope partition --backend xnnpack -o OUT.pte`.";
    } else {
      const bool is_delegated = !method.delegate_boundaries.empty();
      if (!is_delegated) finding->message.insert(0, "Other methods are delegated, but this one is not. ");
      const DelegationAdvice advice = DelegationAdvisor(method).explain_calls(
          finding->locations, is_delegated
                                  ? method.method->delegates[method.delegate_boundaries.back().delegate].backend
                                  : *analysis.manifest.backends.begin());
      finding->message += advice.explanation;
      finding->fix = !advice.fix.empty() ? advice.fix
                     : advice.may_be_avoidable
                         ? "Check their dtypes and shapes: a partitioner skips operators that its backend does not "
                           "support, and logs the reason at debug level."
                         : "Express them with operators that the backend supports, or link optimized kernels for them.";
    }
    findings.push_back(*std::move(finding));
  }
}

}  // namespace ptescope::check::rules
