#include "render/program_location.h"

#include <QStringList>
#include <algorithm>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/support/text.h"
#include "render/fonts.h"

namespace ptescope::render {
namespace {

bool has_instruction(const analysis::MethodAnalysis& graph, int instruction_index) {
  return instruction_index >= 0 && instruction_index < graph.method->instructions.size();
}

QString format_storage_tooltip(const analysis::MethodAnalysis& graph, analysis::StorageId id) {
  const analysis::Storage& storage = graph.dataflow.storages[id];
  QStringList lines{
      format_storage_label(graph, id), format_storage_type(graph, id),
      to_display_text(analysis::get_storage_role_name(storage)) + ", " + format_bytes_label(storage.bytes),
      format_address_label(*graph.method, storage.placement)};
  if (storage.kind != analysis::StorageKind::Constant && !storage.live_intervals.empty())
    lines << "live " + format_interval_label(storage.get_lifetime());
  if (storage.values.size() > 1) lines << to_display_text(format_count(storage.values.size() - 1, "alias", "aliases"));
  lines.removeAll(QString());
  return lines.join('\n');
}

QString format_instruction_tooltip(const analysis::MethodAnalysis& graph, int instruction_index) {
  std::array<std::vector<ValueId>, 2> values;  // The tensors read (index 0) and written (index 1).
  for (const analysis::Access& access : graph.dataflow.get_accesses(instruction_index)) {
    if (graph.method->get_tensor(access.value)) values[access.is_write()].push_back(access.value);
  }
  QStringList lines{format_instruction_label(graph, instruction_index)};
  for (const bool is_written : {false, true}) {
    if (values[is_written].empty()) continue;
    lines << (is_written ? "writes " : "reads ") +
                 to_display_text(analysis::describe_values(*graph.method, values[is_written]));
  }
  if (const QString flops = format_flops_label(graph.costs[instruction_index]); !flops.isEmpty())
    lines << flops + " FLOPs";
  return lines.join('\n');
}

}  // namespace

ProgramLocation ProgramLocation::enter_delegate(int call_instruction_index) const {
  ProgramLocation location{method, call_path};
  location.call_path.push_back(call_instruction_index);
  return location;
}

std::optional<int> ProgramLocation::get_instruction_in(const ProgramLocation& graph_location) const {
  const std::size_t depth = graph_location.call_path.size();
  if (method != graph_location.method || call_path.size() < depth ||
      !std::equal(graph_location.call_path.begin(), graph_location.call_path.end(), call_path.begin())) {
    return std::nullopt;
  }
  return call_path.size() > depth ? call_path[depth] : instruction;
}

bool is_valid_location(const analysis::Analysis& analysis, const ProgramLocation& location) {
  if (location.method < 0 || location.method >= analysis.methods.size()) return false;
  const analysis::MethodAnalysis* graph = &analysis.methods[location.method];
  for (const int call_instruction_index : location.call_path) {
    graph =
        has_instruction(*graph, call_instruction_index) ? get_payload_graph(*graph, call_instruction_index) : nullptr;
    if (!graph) return false;
  }
  return (!location.instruction || has_instruction(*graph, *location.instruction)) &&
         (!location.storage || to_index(*location.storage) < graph->dataflow.storages.size());
}

const analysis::MethodAnalysis& get_graph_at(const analysis::Analysis& analysis, const ProgramLocation& location) {
  const analysis::MethodAnalysis* graph = &analysis.methods[location.method];
  for (const int call_instruction_index : location.call_path) graph = get_payload_graph(*graph, call_instruction_index);
  return *graph;
}

const analysis::MethodAnalysis* get_payload_graph(const analysis::MethodAnalysis& graph, int instruction_index) {
  const DelegateCall* call = graph.method->instructions[instruction_index].get_delegate_call();
  return call ? graph.payloads[call->delegate].get() : nullptr;
}

ProgramLocation get_state_location(const analysis::Analysis& analysis, int method_index,
                                   const analysis::StateBuffer& buffer) {
  ProgramLocation location{method_index};
  if (!buffer.delegate) return location.with_storage(buffer.storage);
  const std::vector<int>& call_indices = buffer.readers.empty() ? buffer.writers : buffer.readers;
  if (call_indices.empty()) return location;
  const ProgramLocation payload_location = location.enter_delegate(call_indices.front()).with_storage(buffer.storage);
  return is_valid_location(analysis, payload_location) ? payload_location
                                                       : location.with_instruction(call_indices.front());
}

QString format_instruction_label(const analysis::MethodAnalysis& graph, int instruction_index) {
  const Method& method = *graph.method;
  return to_display_text(
      fmt::format("#{} {}", instruction_index, get_instruction_name(method, method.instructions[instruction_index])));
}

QString format_storage_label(const analysis::MethodAnalysis& graph, analysis::StorageId id) {
  const Method& method = *graph.method;
  const analysis::Storage& storage = graph.dataflow.storages[id];
  if (const Tensor* tensor = method.get_tensor(storage.get_defining_value()); tensor && !tensor->name.empty()) {
    return to_display_text(tensor->name);
  }
  if (storage.kind == analysis::StorageKind::Input) {
    const auto input = std::ranges::find(method.inputs, storage.get_defining_value());
    if (input != method.inputs.end()) return "input " + QString::number(input - method.inputs.begin());
  }
  const auto first_write = std::ranges::find_if(storage.accesses, &analysis::Access::is_write);
  if (first_write == storage.accesses.end() || storage.kind == analysis::StorageKind::State) {
    QString name = to_display_text(analysis::get_storage_role_name(storage)) + " %" +
                   QString::number(static_cast<int>(storage.get_defining_value()));
    if (storage.kind != analysis::StorageKind::Constant || storage.accesses.empty()) return name;
    return name + " of " +
           to_display_text(
               get_instruction_name(method, method.instructions[storage.accesses.front().instruction_index]));
  }
  const std::string writer_name = get_instruction_name(method, method.instructions[first_write->instruction_index]);
  return to_display_text(fmt::format("{} #{}", storage.kind == analysis::StorageKind::Scratch ? "scratch" : writer_name,
                                     first_write->instruction_index));
}

QString format_storage_type(const analysis::MethodAnalysis& graph, analysis::StorageId storage) {
  const Tensor* tensor = graph.method->get_tensor(graph.dataflow.storages[storage].get_defining_value());
  return tensor ? to_display_text(describe_tensor(*tensor)) : QString();
}

QString format_flops_label(const analysis::InstructionCost& cost) {
  if (cost.flop_count == 0 && cost.is_flop_count_known) return {};
  return to_display_text(analysis::describe_flop_count(cost.flop_count, cost.is_flop_count_known));
}

QString format_address_label(const Method& method, const std::optional<Placement>& placement) {
  return placement ? to_display_text(fmt::format("{} + {}", analysis::describe_arena(method, placement->arena),
                                                 format_thousands(placement->offset)))
                   : QString();
}

QString format_shape_label(const Tensor& tensor) {
  std::string text = tensor.dtype == DType::Float32 && !tensor.encoding ? "" : describe_stored_type(tensor) + ' ';
  if (tensor.dynamism != ShapeDynamism::Static && !has_unknown_size(tensor)) text += "≤";
  const std::string sizes = format_sizes(tensor, "×");
  text += tensor.sizes.empty() ? "scalar" : tensor.sizes.size() == 1 ? '[' + sizes + ']' : sizes;
  return QString::fromStdString(text);
}

QString format_interval_label(analysis::Interval instructions) {
  const QString first = '#' + QString::number(instructions.first);
  return instructions.last == instructions.first ? first : first + u'–' + QString::number(instructions.last);
}

QString describe_location(const analysis::Analysis& analysis, const ProgramLocation& location) {
  const analysis::MethodAnalysis& graph = get_graph_at(analysis, location);
  if (location.storage) return format_storage_tooltip(graph, *location.storage);
  return location.instruction ? format_instruction_tooltip(graph, *location.instruction)
                              : to_display_text(graph.method->name);
}

}  // namespace ptescope::render
