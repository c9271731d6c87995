#include "core/report/listings.h"

#include <utility>

#include <fmt/format.h>

#include "core/analysis/liveness.h"
#include "core/support/csv.h"
#include "core/support/text.h"

namespace ptescope::report {
namespace {

std::string quote_dot_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char character : escape_control_characters(text))
    quoted += character == '&'                        ? "&amp;"
              : character == '"' || character == '\\' ? std::string{'\\', character}
                                                      : std::string{character};
  return quoted + '"';
}

const char* get_storage_kind_name(analysis::StorageKind kind) {
  switch (kind) {
    case analysis::StorageKind::Activation:
      return "activation";
    case analysis::StorageKind::Input:
      return "input";
    case analysis::StorageKind::State:
      return "state";
    case analysis::StorageKind::Constant:
      return "constant";
    case analysis::StorageKind::Scratch:
      return "scratch";
    case analysis::StorageKind::Scalar:
      return "scalar";
    case analysis::StorageKind::Unused:
      return "unused";
  }
  std::unreachable();
}

}  // namespace

std::string format_tensors_csv(const analysis::MethodAnalysis& analysis) {
  const Method& method = *analysis.method;
  std::string csv = "value,name,kind,output,dtype,shape,dynamic,bytes,arena,offset,first,last,producer\n";
  for (const analysis::Storage& storage : analysis.dataflow.storages) {
    if (storage.kind == analysis::StorageKind::Scalar) continue;
    const Tensor* tensor = method.get_tensor(storage.get_defining_value());
    const std::string id_and_name_fields =
        tensor ? fmt::format("{},{}", to_index(storage.get_defining_value()), format_csv_field(tensor->name)) : ",";
    const std::string dtype_shape_dynamic_fields =
        tensor ? fmt::format("{},{},{}", get_dtype_name(tensor->dtype), fmt::join(tensor->sizes, "x"),
                             tensor->dynamism != ShapeDynamism::Static)
               : ",,";
    const std::string arena_and_offset_fields =
        storage.placement ? fmt::format("{},{}", storage.placement->arena, storage.placement->offset) : ",";
    const std::string lifetime_fields =
        storage.live_intervals.empty()
            ? ","
            : fmt::format("{},{}", storage.get_lifetime().first, storage.get_lifetime().last);
    csv += fmt::format(
        "{},{},{},{},{},{},{},{}\n", id_and_name_fields, get_storage_kind_name(storage.kind), storage.is_output,
        dtype_shape_dynamic_fields, storage.bytes, arena_and_offset_fields, lifetime_fields,
        storage.is_written() ? format_csv_field(get_instruction_name(method, method.instructions[storage.writers[0]]))
                             : "");
  }
  return csv;
}

std::string format_lifetimes_csv(const analysis::MethodAnalysis& analysis) {
  std::string csv = "id,lower,upper,size\n";
  for (const analysis::AliasSetExtent& extent : analysis::get_alias_set_extents(analysis.dataflow, /*arena=*/1)) {
    csv += fmt::format("s{},{},{},{}\n", to_index(extent.alias_set), extent.lifetime.first, extent.lifetime.last + 1,
                       align_up(extent.bytes, 16));
  }
  return csv;
}

std::string format_graph_dot(const analysis::MethodAnalysis& analysis) {
  const Method& method = *analysis.method;
  const analysis::Dataflow& dataflow = analysis.dataflow;
  // Node names are `s` and a storage id, `i` and an instruction index, or `o` and an output index.
  std::string dot = fmt::format("digraph {} {{\n  node [shape=box];\n", quote_dot_string(method.name));
  for (const analysis::StorageId id : dataflow.storages.get_ids()) {
    const analysis::Storage& storage = dataflow.storages[id];
    const Tensor* tensor = method.get_tensor(storage.get_defining_value());
    if (storage.kind != analysis::StorageKind::Input && storage.kind != analysis::StorageKind::State) continue;
    const bool is_state = storage.kind == analysis::StorageKind::State;
    dot += fmt::format("  s{} [label={}, shape={}];\n", to_index(id),
                       quote_dot_string(tensor && !tensor->name.empty() ? tensor->name
                                        : is_state                      ? "state"
                                                                        : "input"),
                       is_state ? "cylinder" : "ellipse");
  }
  // Adds an edge to `target_node` from the node of the input or state `id`, or else from the instruction that last
  // wrote `id` before `reader_index`. Adds nothing if there is no such instruction, as for a constant.
  const auto add_edge = [&](analysis::StorageId id, ValueId value, int reader_index, const std::string& target_node) {
    const analysis::StorageKind kind = dataflow.storages[id].kind;
    const auto writer_index = kind == analysis::StorageKind::State || kind == analysis::StorageKind::Input
                                  ? std::nullopt
                                  : dataflow.find_previous_writer(id, reader_index);
    if (!writer_index && kind != analysis::StorageKind::State && kind != analysis::StorageKind::Input) return;
    dot += fmt::format("  {} -> {} [label={}];\n",
                       writer_index ? fmt::format("i{}", *writer_index) : fmt::format("s{}", to_index(id)), target_node,
                       quote_dot_string(method.get_tensor(value) ? describe_value(method, value) : ""));
  };
  for (int instruction_index = 0; instruction_index < std::ssize(method.instructions); ++instruction_index) {
    const KernelCall* call = method.instructions[instruction_index].get_kernel_call();
    if (call && method.operators[call->op].get_kind() == OperatorKind::View) continue;
    dot += fmt::format(
        "  i{} [label={}{}];\n", instruction_index,
        quote_dot_string(fmt::format("{} #{}", get_instruction_name(method, method.instructions[instruction_index]),
                                     instruction_index)),
        method.instructions[instruction_index].get_delegate_call() ? ", style=filled" : "");
    for (const analysis::Access& access : dataflow.get_accesses(instruction_index)) {
      if (access.is_read())
        add_edge(access.storage, access.value, instruction_index, fmt::format("i{}", instruction_index));
      if (access.is_write() && dataflow.storages[access.storage].kind == analysis::StorageKind::State)
        dot += fmt::format("  i{} -> s{} [style=dashed, constraint=false];\n", instruction_index,
                           to_index(access.storage));
    }
  }
  for (std::size_t output_index = 0; output_index < method.outputs.size(); ++output_index) {
    dot += fmt::format("  o{0} [label=\"output {0}\", shape=ellipse];\n", output_index);
    for (const analysis::StorageId id : dataflow.get_storages(method.outputs[output_index]))
      add_edge(id, method.outputs[output_index], std::ssize(method.instructions), fmt::format("o{}", output_index));
  }
  return dot + "}\n";
}

}  // namespace ptescope::report
