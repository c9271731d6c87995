#include "core/diff/diff.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/check/check.h"
#include "core/diff/arithmetic_changes.h"
#include "core/diff/payload_changes.h"
#include "core/diff/payload_graph_changes.h"
#include "core/diff/state_changes.h"
#include "core/ops/naming_conventions.h"
#include "core/support/text.h"

namespace ptescope::diff {
namespace {

/// Returns the name under which `part` is compared. Each backend's parts are separate.
std::string get_part_label(const analysis::FilePart& part) {
  if (part.kind == analysis::FilePartKind::DelegateWeights) return part.owner + " weights";
  if (part.kind == analysis::FilePartKind::DelegatePayloads) return part.owner + " payloads";
  return std::string(analysis::get_file_part_name(part.kind));
}

class ProgramComparison {
 public:
  ProgramComparison(const analysis::Analysis& before, const analysis::Analysis& after, const DiffBudgets& budgets)
      : before_(before), after_(after), budgets_(budgets) {}

  Diff run() && {
    diff_.method_matches = match_methods(before_, after_);
    compare_files();
    compare_method_lists();
    for (const MethodMatch& match : diff_.method_matches) compare_method(match);
    const auto describe_cache = [](const analysis::Analysis& analysis) {
      return analysis.cache ? analysis::describe_kv_cache(*analysis.cache) : "none";
    };
    compare_text(DiffChange::Kind::Cache, check::Severity::Note, {}, "The KV cache", describe_cache(before_),
                 describe_cache(after_));
    compare_constants();
    compare_requirements();
    compare_findings();
    std::ranges::stable_sort(diff_.changes, {}, &DiffChange::severity);
    return std::move(diff_);
  }

 private:
  using enum DiffMetric::Unit;

  /// Appends a metric whose values are `get_value(before)` and `get_value(after)`.
  template <class Side, class Getter>
  DiffMetric& add_metric(const std::string& method, std::string name, DiffMetric::Unit unit, const Side& before,
                         const Side& after, Getter get_value) {
    return diff_.metrics.emplace_back(DiffMetric{method, std::move(name), unit, static_cast<double>(get_value(before)),
                                                 static_cast<double>(get_value(after))});
  }

  /// Marks `metric` as always shown, and adds an error if it grew by more than `max_growth`.
  void check_growth_budget(DiffMetric& metric) {
    metric.is_always_shown = true;
    if (!budgets_.max_growth || metric.after <= metric.before * (1 + *budgets_.max_growth)) return;
    diff_.changes.push_back({DiffChange::Kind::Budget, check::Severity::Error, metric.method,
                             fmt::format("The {} grew by more than {:.4g}%: {}.", metric.name,
                                         *budgets_.max_growth * 100, metric.format_change())});
  }

  /// Adds a change if `old_text` and `new_text` differ. `subject` starts its message.
  void compare_text(DiffChange::Kind kind, check::Severity severity, const std::string& method,
                    std::string_view subject, const std::string& old_text, const std::string& new_text) {
    if (old_text != new_text)
      diff_.changes.push_back(
          {kind, severity, method, fmt::format("{} changed from {} to {}.", subject, old_text, new_text)});
  }

  void compare_files() {
    check_growth_budget(add_metric({}, "file", Bytes, before_, after_, [](const analysis::Analysis& analysis) {
      return analysis::get_total_file_size(*analysis.program);
    }));
    // `side` is 0 for the old file and 1 for the new file.
    std::map<std::string, std::array<std::uint64_t, 2>> parts;  // Old and new size in bytes, by label.
    for (const int side : {0, 1}) {
      for (const analysis::FilePart& part : (side == 0 ? before_ : after_).file_parts) {
        parts[get_part_label(part)][side] += part.bytes;
      }
    }
    for (const auto& [name, bytes] : parts) add_metric({}, "file: " + name, Bytes, bytes[0], bytes[1], std::identity());
    check_growth_budget(add_metric({}, "memory", Bytes, before_, after_, [](const analysis::Analysis& analysis) {
      return analysis.memory.get_total_bytes();
    }));
  }

  void compare_method_lists() {
    std::set<int> matched_old_indices;
    for (const MethodMatch& match : diff_.method_matches) matched_old_indices.insert(match.old_method_index);
    std::vector<std::string> removed, added;
    for (int index = 0; index < std::ssize(before_.methods); ++index) {
      if (!matched_old_indices.contains(index)) removed.push_back(before_.methods[index].method->name);
    }
    for (int index = 0; index < std::ssize(after_.methods); ++index) {
      if (!diff_.find_method_match(index)) added.push_back(after_.methods[index].method->name);
    }
    if (!removed.empty())
      diff_.changes.push_back(
          {DiffChange::Kind::Method,
           check::Severity::Warning,
           {},
           fmt::format("Methods removed: {}.", analysis::format_truncated_list(removed, /*max_item_count=*/8))});
    if (!added.empty())
      diff_.changes.push_back(
          {DiffChange::Kind::Method,
           check::Severity::Note,
           {},
           fmt::format("Methods added: {}.", analysis::format_truncated_list(added, /*max_item_count=*/8))});
  }

  /// Lists the instructions that have no counterpart, for example "2 × add and mul".
  static std::string format_unmatched_instructions(const analysis::MethodAnalysis& analysis,
                                                   const CounterpartMap& counterparts) {
    analysis::WeightedCounter names;
    for (std::size_t index = 0; index < counterparts.instructions.size(); ++index) {
      if (!counterparts.instructions[index])
        names.add(get_instruction_name(*analysis.method, analysis.method->instructions[index]));
    }
    return names.format_summary(/*max_item_count=*/5);
  }

  void compare_signatures(const Method& old_method, const Method& new_method) {
    const auto compare_list = [&](std::string_view subject, const std::vector<ValueId>& old_values,
                                  const std::vector<ValueId>& new_values) {
      const auto describe_argument = [](const Method& method, ValueId id) {
        const Tensor* tensor = method.get_tensor(id);
        return analysis::describe_values(method, {id}) +
               (tensor && !tensor->placement && !tensor->has_data() ? ", unplanned" : "");
      };
      if (old_values.size() != new_values.size()) {
        return compare_text(DiffChange::Kind::Signature, check::Severity::Warning, new_method.name,
                            fmt::format("The {}s", subject), analysis::describe_values(old_method, old_values),
                            analysis::describe_values(new_method, new_values));
      }
      for (std::size_t i = 0; i < old_values.size(); ++i) {
        compare_text(DiffChange::Kind::Signature, check::Severity::Warning, new_method.name,
                     fmt::format("The type of {} {}", subject, i), describe_argument(old_method, old_values[i]),
                     describe_argument(new_method, new_values[i]));
      }
    };
    compare_text(DiffChange::Kind::Method, check::Severity::Warning, new_method.name, "The method name",
                 old_method.name, new_method.name);
    compare_list("input", old_method.inputs, new_method.inputs);
    compare_list("output", old_method.outputs, new_method.outputs);
  }

  /// Adds the metrics for the workspace, state and FLOPs of the delegates. A metric that is unknown for either method
  /// is omitted.
  void compare_delegate_totals(const analysis::MethodAnalysis& old_method, const analysis::MethodAnalysis& new_method) {
    if (old_method.delegate_boundaries.empty() && new_method.delegate_boundaries.empty()) return;
    const std::string& name = new_method.method->name;
    const auto find_max_workspace = [](const analysis::MethodAnalysis& analysis) -> std::optional<std::uint64_t> {
      std::uint64_t max_bytes = 0;
      for (const analysis::DelegateBoundary& boundary : analysis.delegate_boundaries) {
        if (!boundary.workspace_bytes) return std::nullopt;
        max_bytes = std::max(max_bytes, *boundary.workspace_bytes);
      }
      return max_bytes;
    };
    if (const auto old_bytes = find_max_workspace(old_method), new_bytes = find_max_workspace(new_method);
        old_bytes && new_bytes)
      add_metric(name, "largest delegate workspace", Bytes, *old_bytes, *new_bytes, std::identity());
    if (old_method.has_opaque_delegate() || new_method.has_opaque_delegate()) return;
    add_metric(name, "delegate state", Bytes, old_method, new_method, [](const analysis::MethodAnalysis& analysis) {
      std::uint64_t bytes = 0;
      for (const analysis::StateBuffer& buffer : analysis.state)
        bytes += buffer.owner == analysis::StateOwner::Delegate ? buffer.tensor.get_size_bytes() : 0;
      return bytes;
    });
    add_metric(name, "operations in delegates", Count, old_method, new_method,
               [](const analysis::MethodAnalysis& analysis) { return analysis.flops.delegated; });
  }

  void compare_method(const MethodMatch& match) {
    const analysis::MethodAnalysis &old_method = before_.methods[match.old_method_index],
                                   &new_method = after_.methods[match.new_method_index];
    const std::string& name = new_method.method->name;
    if (old_method.method->is_constant() && new_method.method->is_constant()) {
      return compare_text(DiffChange::Kind::Metadata, check::Severity::Note, {}, name,
                          analysis::describe_values(*old_method.method, old_method.method->outputs),
                          analysis::describe_values(*new_method.method, new_method.method->outputs));
    }
    compare_signatures(*old_method.method, *new_method.method);
    const auto make_arena_total_getter = [](std::uint64_t analysis::ArenaUsage::* field) {
      return [field](const analysis::MethodAnalysis& analysis) {
        std::uint64_t sum = 0;
        for (const analysis::ArenaUsage& arena : analysis.arenas) sum += arena.*field;
        return sum;
      };
    };
    check_growth_budget(add_metric(name, "arenas", Bytes, old_method, new_method,
                                   make_arena_total_getter(&analysis::ArenaUsage::bytes)));
    const std::size_t arena_count = std::max(old_method.arenas.size(), new_method.arenas.size());
    for (std::size_t i = 0; i < arena_count && arena_count > 1; ++i) {
      add_metric(name, fmt::format("arena {}", i + 1), Bytes, old_method, new_method,
                 [&](const analysis::MethodAnalysis& analysis) {
                   return i < analysis.arenas.size() ? analysis.arenas[i].bytes : 0;
                 });
    }
    add_metric(name, "peak of live bytes", Bytes, old_method, new_method,
               make_arena_total_getter(&analysis::ArenaUsage::peak_live_bytes))
        .is_always_shown = true;
    add_metric(name, "state", Bytes, old_method, new_method,
               make_arena_total_getter(&analysis::ArenaUsage::state_bytes));
    add_metric(name, "instructions", Count, old_method, new_method, [](const analysis::MethodAnalysis& analysis) {
      return analysis.costs.size();
    }).is_always_shown = true;
    add_metric(name, "delegate calls", Count, old_method, new_method,
               [](const analysis::MethodAnalysis& analysis) { return analysis.delegate_boundaries.size(); });
    // "bytes crossing" is the size of the tensors that cross a delegate boundary. In metric names, "operations" and
    // "work" mean FLOPs.
    add_metric(name, "bytes crossing", Bytes, old_method, new_method,
               [](const analysis::MethodAnalysis& analysis) { return analysis::get_boundary_bytes(analysis); });
    add_metric(name,
               old_method.has_opaque_kernel() || new_method.has_opaque_kernel() ? "visible operations on the CPU"
                                                                                : "operations on the CPU",
               Count, old_method, new_method,
               [](const analysis::MethodAnalysis& analysis) { return analysis.flops.undelegated; });
    compare_delegate_totals(old_method, new_method);
    if (old_method.flops.is_complete && new_method.flops.is_complete) {
      add_metric(name, "work delegated", Fraction, old_method, new_method,
                 [](const analysis::MethodAnalysis& analysis) { return *analysis.flops.get_delegated_fraction(); });
    }
    if (auto change =
            find_lost_delegation(old_method, new_method,
                                 budgets_.allows_lost_delegation ? check::Severity::Warning : check::Severity::Error))
      diff_.changes.push_back(*std::move(change));
    if (auto change = find_precision_change(old_method, new_method)) diff_.changes.push_back(*std::move(change));
    diff_.changes.append_range(std::views::as_rvalue(find_state_changes(old_method, new_method, match)));
    diff_.changes.append_range(std::views::as_rvalue(find_payload_graph_changes(old_method, new_method)));
    diff_.changes.append_range(std::views::as_rvalue(find_payload_changes(*old_method.method, *new_method.method)));
    for (const auto& [verb, names] :
         {std::pair("added", format_unmatched_instructions(new_method, match.new_to_old)),
          std::pair("removed", format_unmatched_instructions(old_method, match.old_to_new))}) {
      if (!names.empty())
        diff_.changes.push_back({DiffChange::Kind::Instructions, check::Severity::Note, name,
                                 fmt::format("Instructions {}: {}.", verb, names)});
    }
  }

  void compare_constants() {
    ConstantChanges constant_changes = find_constant_changes(before_, after_, diff_.method_matches);
    diff_.changed_constants = std::move(constant_changes.changed);
    const auto is_same_method = [](const ChangedConstant& a, const ChangedConstant& b) { return a.method == b.method; };
    for (const auto constants : diff_.changed_constants | std::views::chunk_by(is_same_method)) {
      std::vector<std::string> descriptions;
      std::uint64_t bytes = 0;
      for (const ChangedConstant& constant : constants) {
        descriptions.push_back(describe_constant_change(constant));
        bytes += constant.bytes;
      }
      diff_.changes.push_back(
          {DiffChange::Kind::Constants, check::Severity::Note, constants.front().method,
           fmt::format("{} changed, {} in total: {}.", format_count(descriptions.size(), "constant"),
                       format_bytes(bytes), analysis::format_truncated_list(descriptions, /*max_item_count=*/4))});
    }
    if (constant_changes.missing_count > 0) {
      diff_.changes.push_back({DiffChange::Kind::Constants,
                               check::Severity::Note,
                               {},
                               fmt::format("The values of {} were not compared, since the data is missing.",
                                           format_count(constant_changes.missing_count, "constant"))});
    }
  }

  void compare_requirements() {
    const auto get_requirements = [](const analysis::Analysis& analysis) {
      std::set<std::string> names = analysis.manifest.backends;
      for (const analysis::BuildManifest::Kernel& kernel : analysis.manifest.kernels) {
        if (!ops::is_prim_operator(kernel.name)) names.insert(kernel.name);
      }
      return names;
    };
    std::vector<std::string> added, removed;
    std::ranges::set_difference(get_requirements(after_), get_requirements(before_), std::back_inserter(added));
    std::ranges::set_difference(get_requirements(before_), get_requirements(after_), std::back_inserter(removed));
    if (!added.empty())
      diff_.changes.push_back({DiffChange::Kind::Requirements,
                               check::Severity::Warning,
                               {},
                               fmt::format("A build must now also link {}.",
                                           analysis::format_truncated_list(added, /*max_item_count=*/8))});
    if (!removed.empty())
      diff_.changes.push_back(
          {DiffChange::Kind::Requirements,
           check::Severity::Note,
           {},
           fmt::format("A build no longer needs {}.", analysis::format_truncated_list(removed, /*max_item_count=*/8))});
  }

  void compare_findings() {
    std::vector<check::Finding> old_findings = check::run_checks(before_);
    const std::vector<check::Finding> new_findings = check::run_checks(after_);
    // The findings of a renamed method are compared under its new name.
    std::map<std::string_view, std::string_view> new_method_names;
    for (const MethodMatch& match : diff_.method_matches)
      new_method_names[before_.program->methods[match.old_method_index].name] =
          after_.program->methods[match.new_method_index].name;
    for (check::Finding& finding : old_findings) {
      if (const auto entry = new_method_names.find(finding.method); entry != new_method_names.end())
        finding.method = entry->second;
    }
    // With `match_severity`, a `candidate` that is less severe than `finding` does not match, so a finding whose
    // severity increased is reported as new.
    const auto is_absent_from = [](const std::vector<check::Finding>& findings, const check::Finding& finding,
                                   bool match_severity) {
      return std::ranges::none_of(findings, [&](const check::Finding& candidate) {
        return candidate.rule == finding.rule && candidate.method == finding.method &&
               candidate.subject == finding.subject && (!match_severity || candidate.severity <= finding.severity);
      });
    };
    for (const check::Finding& finding : new_findings) {
      if (is_absent_from(old_findings, finding, /*match_severity=*/true))
        diff_.changes.push_back({DiffChange::Kind::Finding, finding.severity, finding.method,
                                 fmt::format("New {}: {}", finding.rule, finding.message)});
    }
    for (const check::Finding& finding : old_findings) {
      if (is_absent_from(new_findings, finding, /*match_severity=*/false))
        diff_.changes.push_back({DiffChange::Kind::Finding, check::Severity::Note, finding.method,
                                 fmt::format("Resolved {}: {}", finding.rule, finding.message)});
    }
  }

  const analysis::Analysis& before_;
  const analysis::Analysis& after_;
  DiffBudgets budgets_;
  Diff diff_;
};

}  // namespace

std::string_view get_change_kind_name(DiffChange::Kind kind) {
  switch (kind) {
    case DiffChange::Kind::Method:
      return "method";
    case DiffChange::Kind::Signature:
      return "signature";
    case DiffChange::Kind::Metadata:
      return "metadata";
    case DiffChange::Kind::State:
      return "state";
    case DiffChange::Kind::Cache:
      return "cache";
    case DiffChange::Kind::Instructions:
      return "instructions";
    case DiffChange::Kind::Constants:
      return "constants";
    case DiffChange::Kind::Requirements:
      return "requirements";
    case DiffChange::Kind::Finding:
      return "finding";
    case DiffChange::Kind::Budget:
      return "budget";
    case DiffChange::Kind::Delegation:
      return "delegation";
    case DiffChange::Kind::Precision:
      return "precision";
  }
  std::unreachable();
}

std::string_view get_unit_name(DiffMetric::Unit unit) {
  switch (unit) {
    case DiffMetric::Unit::Bytes:
      return "bytes";
    case DiffMetric::Unit::Count:
      return "count";
    case DiffMetric::Unit::Fraction:
      return "share";
  }
  std::unreachable();
}

std::string DiffMetric::format_value(double value) const {
  if (unit == Unit::Fraction) return format_percent(value);
  return unit == Unit::Bytes ? format_bytes(std::llround(value))
         : value < 1e6       ? format_thousands(std::llround(value))
                             : format_si_number(value);
}

std::string DiffMetric::format_change() const {
  if (before == after) return "same";
  const char* sign = after > before ? "+" : "−";
  const double change = std::abs(after - before);
  if (unit == Unit::Fraction) return fmt::format("{}{:.1f} points", sign, change * 100);
  if (before == 0) return sign + format_value(change);
  // The percentage is omitted below 0.1%, and has one decimal place below 10%.
  return change < before / 1000 ? sign + format_value(change)
                                : fmt::format("{0}{1} ({0}{2:.{3}f}%)", sign, format_value(change),
                                              change / before * 100, change < before / 10 ? 1 : 0);
}

const MethodMatch* Diff::find_method_match(int new_method_index) const {
  const auto iterator = std::ranges::lower_bound(method_matches, new_method_index, {}, &MethodMatch::new_method_index);
  return iterator != method_matches.end() && iterator->new_method_index == new_method_index ? &*iterator : nullptr;
}

Diff compare_programs(const analysis::Analysis& before, const analysis::Analysis& after, const DiffBudgets& budgets) {
  return ProgramComparison(before, after, budgets).run();
}

}  // namespace ptescope::diff
