#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

namespace {

/// Returns an error finding if `limit_bytes` is set and `bytes` exceeds it. The message starts with `message_prefix`,
/// such as "The file size is", followed by the formatted `bytes`.
std::optional<Finding> check_size_limit(std::optional<std::uint64_t> limit_bytes, std::uint64_t bytes,
                                        const char* subject, const char* message_prefix, const char* fix) {
  if (!limit_bytes || bytes <= *limit_bytes) return std::nullopt;
  return Finding{
      .severity = Severity::Error,
      .certainty = Certainty::Proved,
      .subject = subject,
      .message = fmt::format("{} {}, which is {} over the budget of {}.", message_prefix, format_bytes(bytes),
                             format_bytes(bytes - *limit_bytes), format_bytes(*limit_bytes)),
      .fix = fix,
      .bytes = bytes - *limit_bytes};
}

void check_ram_budget(const analysis::MemoryBudget& memory, std::uint64_t limit_bytes, Findings& findings) {
  analysis::WeightedCounter ram_items;
  std::vector<std::string> unknown_item_names;
  std::uint64_t exact_bytes = 0;
  for (const analysis::MemoryItem& item : memory.items) {
    if (item.is_read_only()) continue;
    if (item.bytes > 0) ram_items.add(fmt::format("{} ({})", item.get_name(), format_bytes(item.bytes)), item.bytes);
    if (item.accuracy == analysis::Accuracy::Exact) exact_bytes += item.bytes;
    if (item.accuracy == analysis::Accuracy::Unknown) unknown_item_names.push_back(item.get_name());
  }
  const bool is_exact = memory.get_accuracy() == analysis::Accuracy::Exact;
  if (auto finding =
          check_size_limit(limit_bytes, memory.get_ram_bytes(), "max-ram",
                           is_exact                     ? "The RAM use is"
                           : unknown_item_names.empty() ? "The estimated RAM use is"
                                                        : "The RAM use is at least",
                           "`ptescope info` shows the memory budget, and `ptescope replan` shrinks the arenas.")) {
    if (exact_bytes <= limit_bytes) finding->certainty = Certainty::Inferred;
    finding->message += fmt::format(" It consists of {}.", ram_items.format_summary(/*max_item_count=*/4));
    findings.push_back(*std::move(finding));
  } else if (!unknown_item_names.empty()) {
    findings.push_back({.certainty = Certainty::TargetDependent,
                        .subject = "max-ram unverified",
                        .message = fmt::format(
                            "The RAM budget of {} cannot be verified: {} is counted, and the size of {} is unknown.",
                            format_bytes(limit_bytes), format_bytes(memory.get_ram_bytes()),
                            analysis::format_truncated_list(unknown_item_names)),
                        .fix = "Measure the RAM use on the device. With --strict, this warning fails the check."});
  }
}

void check_delegated_fraction(const analysis::Analysis& analysis, double min_fraction, Findings& findings) {
  const analysis::FlopCounts& flops = analysis.flops;
  double cpu_flop_count = 0;
  for (const analysis::MethodAnalysis& method : analysis.methods) cpu_flop_count += count_delegable_cpu_flops(method);
  const double fraction = cpu_flop_count > 0                   ? flops.delegated / (flops.delegated + cpu_flop_count)
                          : analysis.manifest.backends.empty() ? 0
                                                               : 1;
  const bool is_met = fraction >= min_fraction;
  // FLOPs in an opaque delegate are not counted, and could only raise `fraction`. The uncounted FLOPs of an unknown
  // CPU kernel could lower it, so a budget that appears to be met is then reported as unverified.
  if (is_met && (min_fraction == 0 || !analysis.has_opaque_kernel())) return;
  findings.push_back(
      {.severity = is_met ? Severity::Warning : Severity::Error,
       .certainty = is_met || analysis.has_opaque_delegate() ? Certainty::Inferred : Certainty::Proved,
       .subject = is_met ? "min-delegated unverified" : "min-delegated",
       .message = fmt::format("{:.1f}% of the {}FLOPs are delegated, and the budget requires {:.4g}%.{}{}{}",
                              std::floor(fraction * 1000) / 10, flops.is_complete ? "" : "visible ", min_fraction * 100,
                              analysis.has_opaque_delegate() ? " FLOPs inside opaque delegates cannot be counted." : "",
                              analysis.has_opaque_kernel() ? " The FLOPs of unknown kernels cannot be counted." : "",
                              cpu_flop_count < flops.undelegated ? " Fused attention kernels are not counted." : ""),
       .fix = "`ptescope info --instructions` lists what runs on the CPU, with its cost.",
       .flop_count = cpu_flop_count});
}

}  // namespace

void check_budget(const analysis::Analysis& analysis, const Target& target, Findings& findings) {
  const Budgets& budgets = target.budgets;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    if (auto finding = check_size_limit(budgets.max_arena_bytes, analysis::get_total_arena_bytes(*method.method),
                                        "max-arena", "The method's arenas use",
                                        "Try `ptescope replan`, with --max-shape if an input is dynamic.")) {
      finding->method = method.method->name;
      findings.push_back(*std::move(finding));
    }
  }
  if (auto finding = check_size_limit(
          budgets.max_file_bytes, analysis::get_total_file_size(*analysis.program), "max-file",
          analysis.program->data_files.empty() ? "The file size is" : "The program and its data files total",
          "`ptescope info` shows the size of each part of the file."))
    findings.push_back(*std::move(finding));
  if (budgets.max_ram_bytes) check_ram_budget(analysis.memory, *budgets.max_ram_bytes, findings);
  if (budgets.min_delegated_fraction) check_delegated_fraction(analysis, *budgets.min_delegated_fraction, findings);
}

}  // namespace ptescope::check::rules
