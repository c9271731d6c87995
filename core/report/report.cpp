#include "core/report/report.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "core/analysis/decoder_structure.h"
#include "core/analysis/describe.h"
#include "core/analysis/describe_memory.h"
#include "core/analysis/describe_payload.h"
#include "core/check/message_format.h"
#include "core/support/text.h"

namespace ptescope::report {
namespace {

/// Returns the note for the total memory size. A total that omits items of unknown size is only a lower bound.
const char* describe_total_accuracy(analysis::Accuracy accuracy) {
  switch (accuracy) {
    case analysis::Accuracy::Exact:
      return "exact";
    case analysis::Accuracy::Estimated:
      return "estimated";
    case analysis::Accuracy::Unknown:
      return "at least";
  }
  std::unreachable();
}

/// The row limit of a ranked table. The tables of metric changes and of payload properties allow 4 times as many rows.
constexpr std::size_t kMaxRankedRowCount = 12;
constexpr std::size_t kMaxCallouts = 24;
constexpr std::size_t kMaxChartedMethods = 4;

using ReportRow = std::vector<std::string>;
using RankedRows = std::vector<std::pair<std::uint64_t, ReportRow>>;  ///< Each row with its sort key.

/// Returns `table` with the `kMaxRankedRowCount` of `rows` that have the largest sort keys, and then a row that counts
/// the omitted ones, if any. Each row's bar is its sort key relative to the largest.
Report::Table make_ranked_table(Report::Table table, RankedRows rows) {
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.first; });
  for (auto& [sort_key, row] : rows | std::views::take(kMaxRankedRowCount)) {
    table.bar_fractions.push_back(rows[0].first > 0 ? double(sort_key) / rows[0].first : 0);
    table.rows.push_back(std::move(row));
  }
  if (rows.size() > kMaxRankedRowCount) {
    table.rows.emplace_back(table.column_titles.size()).front() =
        fmt::format("and {} more", format_thousands(rows.size() - kMaxRankedRowCount));
    table.bar_fractions.push_back(0);
  }
  return table;
}

/// Returns a row for each operator of `graphs` whose FLOP count is positive or unknown. The sort key is that count.
/// `graphs` holds the method `method_name` itself, or the payload graphs of its delegates.
RankedRows make_operator_rows(const std::string& method_name, const std::set<const analysis::MethodAnalysis*>& graphs) {
  struct Total {
    std::uint64_t call_count = 0;
    double flop_count = 0;
    bool is_complete = true;  ///< Whether the FLOP count of every call is known.
  };
  std::map<std::string, Total> totals;
  for (const analysis::MethodAnalysis* graph : graphs) {
    for (std::size_t index = 0; index < graph->costs.size(); ++index) {
      const Instruction& instruction = graph->method->instructions[index];
      const analysis::InstructionCost& cost = graph->costs[index];
      if (!instruction.get_kernel_call() || (cost.flop_count == 0 && cost.is_flop_count_known)) continue;
      Total& total = totals[get_instruction_name(*graph->method, instruction)];
      total = {total.call_count + 1, total.flop_count + cost.flop_count, total.is_complete && cost.is_flop_count_known};
    }
  }
  RankedRows rows;
  // The sort key is clamped so that it fits in 64 bits.
  for (const auto& [name, total] : totals)
    rows.push_back({std::uint64_t(std::min(total.flop_count, 1e19)),
                    {method_name, name, format_thousands(total.call_count),
                     analysis::describe_flop_count(total.flop_count, total.is_complete)}});
  return rows;
}

class ReportBuilder {
 public:
  explicit ReportBuilder(const ReportData& report_data) : report_data_(report_data), analysis_(*report_data.analysis) {
    for (int index = 0; index < std::ssize(analysis_.methods); ++index) {
      if (!analysis_.methods[index].method->is_constant()) entry_point_indices_.push_back(index);
    }
    std::ranges::stable_sort(entry_point_indices_, std::greater(), [&](int index) {
      return analysis::get_total_arena_bytes(*analysis_.methods[index].method);
    });
  }

  Report build() && {
    add_summary();
    add_metrics();
    if (report_data_.diff) add_changes(*report_data_.diff);
    add_findings();
    add_memory();
    add_timelines();
    add_state();
    add_delegates();
    add_graph();
    add_largest_tensors();
    add_savings();
    std::erase_if(report_.sections, [](const Report::Section& section) { return section.blocks.empty(); });
    return std::move(report_);
  }

 private:
  void begin_section(std::string title) { report_.sections.push_back({std::move(title)}); }
  void add_block(Report::Block block) { report_.sections.back().blocks.push_back(std::move(block)); }
  const std::string& get_method_name(int method_index) const { return analysis_.methods[method_index].method->name; }

  void add_summary() {
    const auto get_file_name = [](const analysis::Analysis& analysis) {
      return analysis.program->file.path.filename().string();
    };
    report_.title = get_file_name(analysis_);
    std::vector<check::Severity> severities;
    if (report_data_.diff) {
      report_.title = fmt::format("{} → {}", get_file_name(*report_data_.base), report_.title);
      for (const diff::DiffChange& change : report_data_.diff->changes) severities.push_back(change.severity);
      report_.summary = severities.empty()
                            ? "No new findings."
                            : fmt::format("The change introduces {}. {}", check::format_severity_counts(severities),
                                          report_data_.diff->changes[0].severity == check::Severity::Note
                                              ? ""
                                              : report_data_.diff->changes[0].message);
    } else {
      for (const check::Finding& finding : report_data_.findings) severities.push_back(finding.severity);
      report_.summary =
          severities.empty()
              ? "No findings."
              : fmt::format("{}. {}", check::format_severity_counts(severities),
                            severities[0] == check::Severity::Note ? "" : report_data_.findings[0].message);
    }
    if (!severities.empty() && severities[0] != check::Severity::Note) report_.max_severity = severities[0];
  }

  void add_metrics() {
    const auto add_metric = [&](const char* label, std::string note, auto get_bytes) {
      const std::uint64_t bytes = get_bytes(analysis_);
      if (report_data_.base)
        note = diff::DiffMetric{{},
                                {},
                                diff::DiffMetric::Unit::Bytes,
                                static_cast<double>(get_bytes(*report_data_.base)),
                                static_cast<double>(bytes)}
                   .format_change();
      report_.metrics.push_back({label, format_bytes(bytes), std::move(note)});
    };
    add_metric("Memory", describe_total_accuracy(analysis_.memory.get_accuracy()),
               [](const analysis::Analysis& analysis) { return analysis.memory.get_total_bytes(); });
    add_metric("Arenas", "of the largest method", [](const analysis::Analysis& analysis) {
      std::uint64_t max_bytes = 0;
      for (const Method& method : analysis.program->methods)
        max_bytes = std::max(max_bytes, analysis::get_total_arena_bytes(method));
      return max_bytes;
    });
    add_metric("KV cache",
               analysis_.cache ? fmt::format("{}, owner: {}",
                                             analysis_.cache->bytes_per_token
                                                 ? format_bytes(*analysis_.cache->bytes_per_token) + " per token"
                                                 : std::string(analysis::get_layout_name(analysis_.cache->layout)),
                                             analysis::get_owner_name(analysis_.cache->owner))
                               : "none found",
               [](const analysis::Analysis& analysis) { return analysis.cache ? analysis.cache->bytes : 0; });
    if (analysis_.cache && analysis_.cache->bytes == 0) report_.metrics.back().value = "unknown";
    add_metric("File", format_count(entry_point_indices_.size(), "entry point"),
               [](const analysis::Analysis& analysis) { return analysis::get_total_file_size(*analysis.program); });
    const auto format_delegated_fraction = [](const analysis::Analysis& analysis) {
      return analysis.flops.get_delegated_fraction() ? format_percent(*analysis.flops.get_delegated_fraction())
                                                     : "unknown";
    };
    report_.metrics.push_back(
        {"Delegated", format_delegated_fraction(analysis_),
         report_data_.base ? "was " + format_delegated_fraction(*report_data_.base) : "of FLOPs"});
  }

  void add_callouts(std::vector<Report::Callout> callouts) {
    for (Report::Callout& callout : callouts | std::views::take(kMaxCallouts)) add_block(std::move(callout));
    if (callouts.size() > kMaxCallouts)
      add_block(Report::Paragraph{fmt::format("And {} more.", format_thousands(callouts.size() - kMaxCallouts))});
  }

  void add_changes(const diff::Diff& diff) {
    begin_section("Changes");
    std::vector<Report::Callout> callouts;
    callouts.reserve(diff.changes.size());
    for (const diff::DiffChange& change : diff.changes)
      callouts.push_back(
          {change.severity,
           std::string(diff::get_change_kind_name(change.kind)) + (change.method.empty() ? "" : " in " + change.method),
           change.message});
    Report::Table table{{"Method", "Metric", "Before", "After", "Change"}, "llrrr"};
    for (const diff::DiffMetric& metric : diff.metrics) {
      if (table.rows.size() < 4 * kMaxRankedRowCount && metric.is_shown()) {
        table.rows.push_back({metric.method, metric.name, metric.format_value(metric.before),
                              metric.format_value(metric.after), metric.format_change()});
      }
    }
    add_block(std::move(table));
    add_callouts(std::move(callouts));
  }

  void add_findings() {
    begin_section("Findings");
    std::vector<Report::Callout> callouts;
    callouts.reserve(report_data_.findings.size());
    for (const check::Finding& finding : report_data_.findings)
      callouts.push_back({finding.severity, fmt::format("{} ({})", finding.rule, check::describe_finding(finding)),
                          finding.message, finding.fix});
    if (callouts.empty()) add_block(Report::Paragraph{"No rule reported a finding."});
    add_callouts(std::move(callouts));
  }

  void add_memory() {
    begin_section("Memory budget");
    RankedRows rows;
    for (const analysis::MemoryItem& item : analysis_.memory.items)
      rows.push_back({item.bytes,
                      {item.get_name(), std::string(analysis::get_accuracy_name(item.accuracy)), item.note,
                       analysis::describe_memory_size(item)}});
    if (!rows.empty())
      add_block(make_ranked_table({{"Category", "Accuracy", "Note", "Size"}, "lllr"}, std::move(rows)));
    if (const analysis::MemoryBudget& memory = analysis_.memory; memory.get_ram_bytes() < memory.get_total_bytes())
      add_block(Report::Paragraph{
          fmt::format("Without the read-only weights, the RAM is {}.", format_bytes(memory.get_ram_bytes()))});
    for (std::string& note : analysis::describe_memory_notes(analysis_)) add_block(Report::Paragraph{std::move(note)});
    rows.clear();
    for (const int method_index : entry_point_indices_) {
      const Method& method = *analysis_.methods[method_index].method;
      rows.push_back(
          {analysis::get_total_arena_bytes(method),
           {method.name, analysis::describe_values(method, method.inputs),
            analysis::describe_values(method, method.outputs), format_bytes(analysis::get_total_arena_bytes(method))}});
    }
    if (!rows.empty())
      add_block(make_ranked_table({{"Entry point", "Inputs", "Outputs", "Arenas"}, "lllr"}, std::move(rows)));
  }

  /// Adds a chart of the arena `options.arena`, unless the method lacks that arena or it is empty. If the report does
  /// not compare two files, the chart of the method with the largest arenas also gets a `Report::Chart::Detail` of
  /// `kDetailInstructionCount` instructions around the peak, provided that the method has at least 4 times as many.
  void add_timeline(const std::shared_ptr<const analysis::Analysis>& analysis, int method_index,
                    TimelineOptions options, std::string_view caption_prefix) {
    constexpr int kDetailInstructionCount = 120;
    const analysis::MethodAnalysis& method_analysis = analysis->methods[method_index];
    if (options.arena > method_analysis.arenas.size() || method_analysis.arenas[options.arena - 1].bytes == 0) return;
    const analysis::ArenaUsage& arena = method_analysis.arenas[options.arena - 1];
    Report::Chart chart{
        fmt::format("{}{}, arena {}: {}, with {} live at the peak", caption_prefix, method_analysis.method->name,
                    arena.id, format_bytes(arena.bytes), format_bytes(arena.peak_live_bytes)),
        analysis, method_index, options};
    const int instruction_count = static_cast<int>(method_analysis.method->instructions.size());
    if (!report_data_.base && method_index == entry_point_indices_[0] &&
        instruction_count >= 4 * kDetailInstructionCount) {
      const int first_instruction_index = std::clamp(arena.peak_instruction - kDetailInstructionCount / 2, 0,
                                                     instruction_count - kDetailInstructionCount);
      chart.detail = {fmt::format("Detail around the peak, #{}", arena.peak_instruction),
                      {first_instruction_index, first_instruction_index + kDetailInstructionCount - 1}};
    }
    add_block(std::move(chart));
  }

  /// Charts the first three arenas of each of the `kMaxChartedMethods` methods with the largest total arena size. If
  /// the report compares two files, the chart of the same arena in the base file precedes each chart.
  void add_timelines() {
    begin_section("Arena timelines");
    for (const int method_index : entry_point_indices_ | std::views::take(kMaxChartedMethods)) {
      const diff::MethodMatch* match = report_data_.diff ? report_data_.diff->find_method_match(method_index) : nullptr;
      for (const analysis::ArenaUsage& arena : analysis_.methods[method_index].arenas | std::views::take(3)) {
        if (arena.id > 1 && arena.state_bytes + 16 * analysis_.methods[method_index].state.size() >= arena.bytes)
          continue;  // Skip an arena that contains only state, with up to 16 bytes of alignment padding per buffer.
        TimelineOptions options{arena.id, /*collapse_state=*/!match && should_collapse_state(arena)};
        if (match) {
          const std::vector<analysis::ArenaUsage>& old_arenas =
              report_data_.base->methods[match->old_method_index].arenas;
          options.min_height_bytes =
              std::max(arena.bytes, arena.id <= old_arenas.size() ? old_arenas[arena.id - 1].bytes : 0);
          add_timeline(report_data_.base, match->old_method_index, options, "Before: ");
        }
        add_timeline(report_data_.analysis, method_index, options, match ? "After: " : "");
      }
    }
  }

  void add_state() {
    begin_section("State ownership");
    if (const auto& cache = analysis_.cache)
      add_block(Report::Paragraph{
          fmt::format("KV cache: {}. {}", analysis::describe_kv_cache(*cache), fmt::join(cache->evidence, " "))});
    Report::Table layer_table{{"Layers", "Contents", "State"}, "llr"};
    for (const analysis::LayerGroup& group : analysis::group_decoder_layers(analysis_))
      layer_table.rows.push_back({group.layer_ranges, group.description, format_bytes(group.state_bytes)});
    if (!layer_table.rows.empty()) add_block(std::move(layer_table));
    if (std::string text = analysis::describe_active_weights(analysis_); !text.empty())
      add_block(Report::Paragraph{std::move(text)});
    RankedRows rows;
    for (const int method_index : entry_point_indices_) {
      for (const auto& [buffer, count] : analysis::group_state_buffers(analysis_.methods[method_index])) {
        const std::uint64_t bytes = count * buffer->tensor.get_size_bytes();
        rows.push_back(
            {bytes,
             {get_method_name(method_index), analysis::describe_state_group(analysis::StateGroup{buffer, count}),
              analysis::describe_buffer_location(*buffer), analysis::describe_buffer_access(*buffer),
              std::string(analysis::get_initial_value_name(buffer->initial)),
              analysis::describe_state_size(*buffer, count)}});
      }
    }
    if (!rows.empty())
      add_block(make_ranked_table({{"Method", "Buffers", "Owner", "Use", "Initial value", "Size"}, "lllllr"},
                                  std::move(rows)));
    if (report_.sections.back().blocks.empty())
      add_block(Report::Paragraph{analysis_.has_opaque_delegate()
                                      ? "No mutable buffers found. An opaque delegate may have internal state."
                                      : "No mutable buffers found: calls are independent."});
  }

  /// Adds a table with a row per (backend, payload property, value), which lists the entry points that have that value.
  void add_payload_properties() {
    Report::Table table{{"Backend", "Property", "Value", "Methods"}, "llll"};
    std::map<ReportRow, std::vector<std::string>> methods_by_row;
    for (const int method_index : entry_point_indices_) {
      for (const auto& [backend, properties] :
           analysis::describe_payloads_by_backend(*analysis_.methods[method_index].method)) {
        for (const auto& [name, value] : properties) {
          std::vector<std::string>& methods = methods_by_row[{backend, name, value}];
          if (methods.empty() && table.rows.size() < 4 * kMaxRankedRowCount)
            table.rows.push_back({backend, name, value});
          methods.push_back(get_method_name(method_index));
        }
      }
    }
    for (ReportRow& row : table.rows) row.push_back(analysis::format_truncated_list(methods_by_row.at(row)));
    if (!table.rows.empty()) add_block(std::move(table));
  }

  void add_delegates() {
    begin_section("Delegate boundaries");
    RankedRows boundary_rows, delegated_operator_rows, undelegated_operator_rows;
    for (const int method_index : entry_point_indices_) {
      const analysis::MethodAnalysis& analysis = analysis_.methods[method_index];
      const Method& method = *analysis.method;
      // Maps (backend, inputs, outputs) to (call count, transferred bytes).
      std::map<ReportRow, std::pair<std::uint64_t, std::uint64_t>> groups;
      for (const analysis::DelegateBoundary& boundary : analysis.delegate_boundaries) {
        auto& [call_count, bytes] =
            groups[{method.delegates[boundary.delegate].backend, analysis::describe_values(method, boundary.inputs),
                    analysis::describe_values(method, boundary.outputs)}];
        ++call_count;
        bytes += boundary.input_bytes + boundary.output_bytes;
      }
      for (const auto& [key, total] : groups)
        boundary_rows.push_back(
            {total.second,
             {method.name, key[0], key[1], key[2], format_thousands(total.first), format_bytes(total.second)}});
      undelegated_operator_rows.append_range(make_operator_rows(method.name, {&analysis}));
      std::set<const analysis::MethodAnalysis*> payloads;
      for (const auto& payload : analysis.payloads) {
        if (payload) payloads.insert(payload.get());
      }
      delegated_operator_rows.append_range(make_operator_rows(method.name, payloads));
    }
    if (analysis_.program->is_ptn())
      return add_block(Report::Paragraph{"A .ptn has no delegates: one engine runs each graph."});
    if (boundary_rows.empty())
      return add_block(Report::Paragraph{"Nothing is delegated: every operator runs on a CPU kernel."});
    add_block(make_ranked_table({{"Method", "Backend", "Inputs", "Outputs", "Calls", "Transferred"}, "llllrr"},
                                std::move(boundary_rows)));
    add_payload_properties();
    if (!delegated_operator_rows.empty())
      add_block(make_ranked_table({{"Method", "Delegated operator", "Calls", "FLOPs"}, "llrr"},
                                  std::move(delegated_operator_rows)));
    if (!undelegated_operator_rows.empty())
      add_block(make_ranked_table({{"Method", "Undelegated operator", "Calls", "FLOPs"}, "llrr"},
                                  std::move(undelegated_operator_rows)));
  }

  void add_graph() {
    begin_section("Graph");
    if (entry_point_indices_.empty()) return;
    const int method_index = analysis_.get_main_method_index();
    const std::string outline_description = analysis::describe_outline(analysis_.methods[method_index].outline);
    add_block(Report::Chart{outline_description.empty() ? get_method_name(method_index)
                                                        : get_method_name(method_index) + ": " + outline_description,
                            report_data_.analysis, method_index});
  }

  void add_largest_tensors() {
    begin_section("Largest tensors");
    // Maps (method, tensor type, role, producer) to (tensor count, bytes per tensor).
    std::map<ReportRow, std::pair<std::uint64_t, std::uint64_t>> groups;
    for (const int method_index : entry_point_indices_) {
      const analysis::MethodAnalysis& analysis = analysis_.methods[method_index];
      for (const analysis::Storage& storage : analysis.dataflow.storages) {
        const Tensor* tensor = analysis.method->get_tensor(storage.get_defining_value());
        if (!tensor || !storage.placement || storage.kind == analysis::StorageKind::Unused) continue;
        const bool has_producer = storage.kind == analysis::StorageKind::Activation && storage.is_written();
        auto& [count, bytes] = groups[{
            get_method_name(method_index), describe_tensor(*tensor),
            std::string(analysis::get_storage_role_name(storage)),
            has_producer ? get_instruction_name(*analysis.method, analysis.method->instructions[storage.writers[0]])
                         : ""}];
        ++count;
        bytes = storage.bytes;
      }
    }
    RankedRows rows;
    rows.reserve(groups.size());
    for (const auto& [key, total] : groups)
      rows.push_back(
          {total.second, {key[0], key[1], key[2], key[3], format_thousands(total.first), format_bytes(total.second)}});
    if (!rows.empty())
      add_block(make_ranked_table({{"Method", "Tensor", "Role", "Producer", "Count", "Size each"}, "llllrr"},
                                  std::move(rows)));
  }

  void add_savings() {
    begin_section("Replan savings");
    if (!report_data_.savings)
      return add_block(Report::Paragraph{"The program cannot be replanned: " + report_data_.savings.error() + '.'});
    RankedRows rows;
    for (const plan::MethodReplan& method : *report_data_.savings) {
      if (method.working_after >= method.working_before) continue;
      std::multimap<std::int64_t, std::string, std::greater<>> stages_by_saved_bytes{
          {method.packing_saved_bytes, "packing"}};
      for (const plan::RewriteInfo& info : plan::kRewrites)
        stages_by_saved_bytes.emplace(method.saved_bytes[to_index(info.rewrite)], info.name);
      std::vector<std::string> contributions;
      for (const auto& [bytes, name] : stages_by_saved_bytes) {
        if (bytes > 0) contributions.push_back(fmt::format("{} {}", name, format_bytes(bytes)));
      }
      const std::uint64_t total_saved_bytes = method.working_before - method.working_after;
      rows.push_back(
          {total_saved_bytes,
           {method.name, analysis::format_truncated_list(contributions, 4), format_bytes(method.working_before),
            format_bytes(method.working_after), format_bytes(total_saved_bytes)}});
    }
    if (rows.empty()) return add_block(Report::Paragraph{"No savings: `ptescope replan` finds no smaller plan."});
    add_block(
        Report::Paragraph{"Working memory is the arena size excluding state. `ptescope replan` verifies this plan and "
                          "writes it, with no new export, unless an error would remain in the result."});
    add_block(
        make_ranked_table({{"Method", "Savings by stage", "Before", "After", "Saved"}, "llrrr"}, std::move(rows)));
  }

  const ReportData& report_data_;
  const analysis::Analysis& analysis_;
  std::vector<int> entry_point_indices_;  ///< The indices of the non-constant methods, largest total arena size first.
  Report report_;
};

}  // namespace

Report build_report(const ReportData& report_data) { return ReportBuilder(report_data).build(); }

}  // namespace ptescope::report
