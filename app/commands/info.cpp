#include "app/commands/info.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "app/commands/command.h"
#include "core/analysis/decoder_structure.h"
#include "core/analysis/describe.h"
#include "core/analysis/describe_memory.h"
#include "core/analysis/describe_payload.h"
#include "core/analysis/unexamined.h"
#include "core/analysis/weights.h"
#include "core/report/summary.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

/// Returns the words that precede a size of this accuracy.
const char* get_size_qualifier(analysis::Accuracy accuracy) {
  switch (accuracy) {
    case analysis::Accuracy::Exact:
      return "";
    case analysis::Accuracy::Estimated:
      return "about ";
    case analysis::Accuracy::Unknown:
      return "at least ";
  }
  std::unreachable();
}

/// The rows of a `format_table` call. Its alignment argument has an `l` (left) or `r` (right) for each column.
using TextRows = std::vector<std::vector<std::string>>;

std::string format_state_group(const analysis::StateGroup& group) {
  const analysis::StateBuffer& buffer = *group.first_buffer;
  return fmt::format(
      "{}, {}, {}, {}{}", analysis::describe_state_group(group),
      analysis::describe_state_size(buffer, group.buffer_count), analysis::describe_buffer_location(buffer),
      analysis::describe_buffer_access(buffer),
      buffer.initial == analysis::InitialValue::None && !buffer.bytes_per_token ? ", no initial value" : "");
}

/// Appends rows for each backend that the method calls: the totals of its delegate calls, and its payload properties.
void add_delegate_rows(const analysis::MethodAnalysis& analysis, TextRows& rows) {
  struct BackendTotals {
    // `boundary_bytes` is the size of the calls' inputs and outputs. `opaque_bytes` is the size of unparsed payloads.
    std::uint64_t call_count = 0, operator_count = 0, boundary_bytes = 0, opaque_bytes = 0;
    bool is_opaque = false;     ///< Whether at least one payload was not parsed into a graph.
    std::string opaque_reason;  ///< The first parse error among the payloads, or empty.
  };
  std::map<std::string, BackendTotals> totals_by_backend;
  for (const analysis::DelegateBoundary& boundary : analysis.delegate_boundaries) {
    const Delegate& delegate = analysis.method->delegates[boundary.delegate];
    BackendTotals& totals = totals_by_backend[delegate.backend];
    ++totals.call_count;
    totals.boundary_bytes += boundary.input_bytes + boundary.output_bytes;
    totals.operator_count += delegate.graph ? delegate.graph->instructions.size() : 0;
    totals.opaque_bytes += delegate.graph ? 0 : delegate.payload.size();
    totals.is_opaque |= !delegate.graph;
    if (totals.opaque_reason.empty()) totals.opaque_reason = delegate.opaque_reason;
  }
  auto properties_by_backend = analysis::describe_payloads_by_backend(*analysis.method);
  for (const auto& [backend, totals] : totals_by_backend) {
    rows.push_back(
        {"delegate", fmt::format("{}: {}, {}, {} transferred", backend, format_count(totals.call_count, "call"),
                                 totals.is_opaque ? format_bytes(totals.opaque_bytes) + " opaque"
                                                  : format_count(totals.operator_count, "operator"),
                                 format_bytes(totals.boundary_bytes))});
    for (const auto& [name, value] : properties_by_backend[backend])
      rows.push_back({"", fmt::format("  {}: {}", name, value)});
    if (!totals.opaque_reason.empty()) rows.push_back({"", "cannot parse the payload: " + totals.opaque_reason});
  }
}

/// Appends the measured time of `method`, broken down by instruction name. Appends nothing if no time was measured.
void add_measured_time_row(const Method& method, TextRows& rows) {
  std::map<std::string, double> seconds_by_name;
  double total_seconds = 0;
  for (const Instruction& instruction : method.instructions) {
    if (instruction.mean_seconds)
      seconds_by_name[get_instruction_name(method, instruction)] += *instruction.mean_seconds;
    total_seconds += instruction.mean_seconds.value_or(0);
  }
  if (total_seconds == 0) return;
  std::multimap<double, std::string, std::greater<>> names_by_seconds;
  for (const auto& [name, seconds] : seconds_by_name) names_by_seconds.emplace(seconds, name);
  std::vector<std::string> entries;
  for (const auto& [seconds, name] : names_by_seconds)
    entries.push_back(fmt::format("{} {}", name, format_percent(seconds / total_seconds)));
  rows.push_back({"measured", fmt::format("{:.3f} ms per call: {}", total_seconds * 1e3,
                                          analysis::format_truncated_list(entries))});
  rows.push_back({"", "The total assumes 1 ns per tick, unless --tick-rate is given."});
}

std::string format_flop_total(const analysis::MethodAnalysis& analysis) {
  const double flop_count = analysis.flops.delegated + analysis.flops.undelegated;
  if (const auto fraction = analysis.flops.get_delegated_fraction()) {
    return fmt::format("{} FLOPs at most, {} delegated", format_si_number(flop_count),
                       analysis.delegate_boundaries.empty() ? "none" : format_percent(*fraction));
  }
  return fmt::format("unknown: {}the FLOPs of {} cannot be counted",
                     flop_count > 0 ? format_si_number(flop_count) + " FLOPs are visible, but " : "",
                     !analysis.has_opaque_kernel()    ? "opaque delegates and instructions"
                     : analysis.has_opaque_delegate() ? "opaque delegates and unknown kernels"
                                                      : "unknown kernels");
}

/// Returns an empty string unless `analysis` has a decoder whose layers differ from plain self-attention.
std::string format_decoder_layers(const analysis::Analysis& analysis) {
  TextRows rows;
  for (const analysis::LayerGroup& group : analysis::group_decoder_layers(analysis))
    rows.push_back({group.layer_ranges, format_bytes(group.state_bytes), group.description});
  if (rows.empty()) return {};
  const std::string active_weights = analysis::describe_active_weights(analysis);
  return fmt::format("Layers  {} in {}, with the size of their state\n{}{}\n",
                     analysis.decoder->get_main_layers().layers.size(),
                     escape_control_characters(analysis.methods[analysis.decoder->main_method_index].method->name),
                     format_table(rows, "lrl"), active_weights.empty() ? "" : wrap_text(active_weights, "  "));
}

std::string format_method_summary(const analysis::MethodAnalysis& analysis) {
  constexpr std::size_t kMaxStateGroups = 6;
  const Method& method = *analysis.method;
  TextRows rows{{"inputs", analysis::describe_values(method, method.inputs)},
                {"outputs", analysis::describe_values(method, method.outputs)}};
  if (!analysis.outline.repeated_blocks.empty())
    rows.push_back({"structure", analysis::describe_outline(analysis.outline)});
  for (const analysis::ArenaUsage& arena : analysis.arenas) {
    if (arena.bytes == 0) continue;
    const Device device = method.arenas[arena.id - 1].device;
    const std::string state_text =
        arena.state_bytes > 0 ? fmt::format(", of which {} is state", format_bytes(arena.state_bytes)) : "";
    rows.push_back({fmt::format("arena {}", arena.id),
                    fmt::format("{}{}{}; {} live at the peak, #{}", format_bytes(arena.bytes),
                                device == Device{} ? "" : " on " + analysis::describe_device(device), state_text,
                                format_bytes(arena.peak_live_bytes), arena.peak_instruction)});
  }
  const std::vector<analysis::StateGroup> groups = analysis::group_state_buffers(analysis);
  for (std::size_t i = 0; i < std::min(groups.size(), kMaxStateGroups); ++i)
    rows.push_back({i == 0 ? "state" : "", format_state_group(groups[i])});
  if (groups.size() > kMaxStateGroups)
    rows.push_back({"", "and " + format_count(groups.size() - kMaxStateGroups, "more group")});
  const std::set<std::string_view> external_keys = analysis::collect_external_keys(method);
  if (!external_keys.empty())
    rows.push_back({"external", analysis::format_truncated_list({external_keys.begin(), external_keys.end()})});
  add_delegate_rows(analysis, rows);
  rows.push_back({"compute", format_flop_total(analysis)});
  add_measured_time_row(method, rows);
  return fmt::format("{}  ({})\n{}", escape_control_characters(method.name),
                     format_count(method.instructions.size(), "instruction"), format_table(rows, "ll"));
}

std::string format_file_breakdown(const analysis::Analysis& analysis) {
  constexpr std::size_t kMaxFileParts = 6;
  const std::uint64_t total_bytes = analysis.program->file.bytes.size();
  TextRows rows;
  std::uint64_t remaining_bytes = total_bytes;
  const auto add_row = [&](const std::string& name, std::uint64_t bytes) {
    rows.push_back(
        {name, format_bytes(bytes), format_percent(static_cast<double>(bytes) / static_cast<double>(total_bytes))});
    remaining_bytes -= bytes;
  };
  std::map<std::string, std::uint64_t> bytes_by_name;
  for (const analysis::FilePart& part : analysis.file_parts)
    bytes_by_name[fmt::format("{}{}{}", analysis::get_file_part_name(part.kind), part.dtype.empty() ? "" : ", ",
                              part.dtype)] += part.bytes;
  std::multimap<std::uint64_t, std::string, std::greater<>> names_by_bytes;
  for (const auto& [name, bytes] : bytes_by_name) names_by_bytes.emplace(bytes, name);
  for (const auto& [bytes, name] : names_by_bytes) {
    // A part below 0.1% of the file, or after the `kMaxFileParts` largest parts, is counted in the "other" row.
    if (rows.size() < kMaxFileParts && bytes * 1000 >= total_bytes) add_row(name, bytes);
  }
  if (remaining_bytes > 0) add_row("other", remaining_bytes);
  for (const SourceFile& data_file : analysis.program->data_files)
    rows.push_back({"and " + data_file.path.filename().string(), format_bytes(data_file.bytes.size())});
  return fmt::format("File  {}\n{}", format_bytes(total_bytes), format_table(rows, "lrr"));
}

std::string format_memory_budget(const analysis::MemoryBudget& budget) {
  TextRows rows;
  for (const analysis::MemoryItem& item : budget.items) {
    rows.push_back({item.get_name(), analysis::describe_memory_size(item),
                    std::string(analysis::get_accuracy_name(item.accuracy)), item.note});
  }
  const char* qualifier = get_size_qualifier(budget.get_accuracy());
  const std::string ram_text = budget.get_ram_bytes() < budget.get_total_bytes()
                                   ? fmt::format(", of which {} must be RAM", format_bytes(budget.get_ram_bytes()))
                                   : "";
  return fmt::format("Memory  {}{}{}\n{}", qualifier, format_bytes(budget.get_total_bytes()), ram_text,
                     format_table(rows, "lrll"));
}

std::string format_instruction_listing(const analysis::MethodAnalysis& analysis) {
  const Method& method = *analysis.method;
  TextRows rows;
  for (const Instruction& instruction : method.instructions) {
    const analysis::InstructionCost& cost = analysis.costs[rows.size()];
    rows.push_back({fmt::format("#{}", rows.size()),
                    cost.is_flop_count_known ? format_si_number(cost.flop_count) + " op" : "?",
                    format_bytes(cost.bytes_read + cost.bytes_written),
                    instruction.mean_seconds ? fmt::format("{:.1f} µs", *instruction.mean_seconds * 1e6) : "",
                    instruction.origin ? instruction.origin->module : "", analysis::format_source_line(instruction),
                    analysis::describe_instruction(analysis, instruction)});
  }
  return fmt::format("{}\n{}", escape_control_characters(method.name), format_table(rows, "rrrrlll"));
}

class InfoCommand : public Command {
  void declare_options(Options& options) override {
    program_.declare_options(options);
    options.add_flag("--instructions", list_instructions_,
                     "List every instruction, with its arguments, cost and origin");
    options.add_flag("--operators", list_operators_, "Print only the operator list for EXECUTORCH_SELECT_OPS_LIST");
  }

  ExitStatus run() override {
    const auto analysis = program_.load_and_analyze();
    if (program_.json) {
      fmt::print("{}", serialize_json(report::serialize_summary(*analysis, list_instructions_)));
    } else if (list_operators_) {
      fmt::print("{}\n", escape_control_characters(analysis::format_selective_build_list(analysis->manifest)));
    } else if (list_instructions_) {
      for (const analysis::MethodAnalysis& method : analysis->methods) {
        if (!method.method->is_constant()) fmt::print("{}", format_instruction_listing(method));
      }
    } else {
      fmt::print("{}", format_program_summary(*analysis));
    }
    return ExitStatus::Success;
  }

  ProgramArguments program_;
  bool list_instructions_ = false;
  bool list_operators_ = false;
};

const CommandEntry kInfoEntry(10, "info", "Signatures, arenas, state, cache, delegates and size",
                              [] { return std::make_unique<InfoCommand>(); });

}  // namespace

std::string format_program_summary(const analysis::Analysis& analysis) {
  const Program& program = *analysis.program;
  std::string text = escape_control_characters(program.file.path.filename().string()) + "\n\n";
  if (const auto unexamined_parts = analysis::find_unexamined_parts(program); !unexamined_parts.empty())
    text += wrap_text(analysis::describe_unexamined_parts(unexamined_parts), /*indent=*/"") + '\n';
  std::vector<std::string> metadata_entries;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    if (method.method->is_constant()) {
      metadata_entries.push_back(
          fmt::format("{}={}", method.method->name, analysis::describe_values(*method.method, method.method->outputs)));
    } else {
      text += format_method_summary(method) + '\n';
    }
  }
  if (analysis.cache) {
    text += fmt::format("KV cache  {}\n", analysis::describe_kv_cache(*analysis.cache));
    for (const std::string& sentence : analysis.cache->evidence) text += wrap_text(sentence, "  ");
    text += '\n';
  }
  text += format_decoder_layers(analysis) + format_memory_budget(analysis.memory);
  for (const std::string& note : analysis::describe_memory_notes(analysis)) text += wrap_text(note, "  ");
  text += '\n' + format_file_breakdown(analysis) + '\n';
  // List at most `max_entries` entries and a count of the rest. A single extra entry is listed instead of the count.
  if (const std::size_t max_entries = 16; metadata_entries.size() > max_entries + 1) {
    metadata_entries[max_entries] = fmt::format("and {} more", metadata_entries.size() - max_entries);
    metadata_entries.resize(max_entries + 1);
  }
  if (!metadata_entries.empty())
    text += "Metadata\n" + wrap_text(fmt::format("{}", fmt::join(metadata_entries, "  ")), "  ") + '\n';

  std::vector<std::string> requirements{format_count(analysis.manifest.kernels.size(), "kernel")};
  requirements.append_range(analysis.manifest.backends);
  const auto dtypes = std::views::transform(analysis.manifest.dtypes, get_dtype_name);
  if (!dtypes.empty()) requirements[0] += fmt::format(" ({})", fmt::join(dtypes, ", "));
  text += fmt::format("Requires  {}\n",
                      escape_control_characters(analysis::format_truncated_list(requirements, requirements.size())));
  if (!program.bundled_test_cases.empty())
    text += fmt::format("Bundled  {}\n", format_count(program.bundled_test_cases.size(), "test case"));
  if (!program.missing_data.empty())
    text += fmt::format("Missing  the data of {}; run `ptescope check` for details\n",
                        format_count(program.missing_data.size(), "tensor"));
  return text;
}

}  // namespace ptescope::app
