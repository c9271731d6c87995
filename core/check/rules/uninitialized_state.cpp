#include "core/analysis/decoder_structure.h"
#include "core/analysis/recurrence.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

/// Per storage: whether its integers, or integers computed from them, are used to index a tensor.
IdVector<analysis::StorageId, bool> find_index_sources(const analysis::MethodAnalysis& method) {
  const Method& graph = *method.method;
  IdVector<analysis::StorageId, bool> is_index_source(method.dataflow.storages.size());
  for (int instruction_index = std::ssize(graph.instructions); instruction_index-- > 0;) {
    const KernelCall* call = graph.instructions[instruction_index].get_kernel_call();
    if (!call) continue;
    const auto accesses = method.dataflow.get_accesses(instruction_index);
    const bool writes_index_source = std::ranges::any_of(accesses, [&](const analysis::Access& candidate) -> bool {
      return candidate.is_write() && is_index_source[candidate.storage];
    });
    for (const analysis::Access& access : accesses) {
      const Tensor* tensor = graph.get_tensor(access.value);
      if (writes_index_source && access.kind == AccessKind::Read && (!tensor || is_integer(tensor->dtype)))
        is_index_source[access.storage] = true;
    }
    for (const std::string_view parameter_name : {"index", "indices", "start_pos"}) {
      const ValueId argument = graph.find_argument(*call, parameter_name);
      const bool is_result = std::ranges::any_of(accesses, [&](const analysis::Access& candidate) {
        return candidate.value == argument && candidate.is_write();
      });
      if (argument == kNoValue || is_result) continue;
      for (const ValueId item : graph.get_list_items(argument)) {
        if (const auto storage = method.dataflow.get_storage(item)) is_index_source[*storage] = true;
      }
    }
  }
  return is_index_source;
}

}  // namespace

void check_uninitialized_state(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  std::set<int> initialized_ids;  // Shared buffers for which at least one method has an initial value.
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    for (const analysis::StateBuffer& buffer : method.state) {
      if (buffer.owner == analysis::StateOwner::Shared && buffer.initial != analysis::InitialValue::None)
        initialized_ids.insert(buffer.id);
    }
  }
  // Uninitialized buffers that are neither accumulated nor used as an index, each with the method in which that holds.
  std::vector<std::pair<const analysis::MethodAnalysis*, const analysis::StateBuffer*>> other_buffers;
  StateFindingBuilder accumulated_buffers, index_buffers, reset_buffers;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    if (method.state.empty()) continue;
    const std::vector<analysis::Recurrence> recurrences = analysis::find_recurrences(method);
    std::optional<IdVector<analysis::StorageId, bool>> is_index_source;
    for (std::size_t state_index = 0; state_index < method.state.size(); ++state_index) {
      const analysis::StateBuffer& buffer = method.state[state_index];
      if (buffer.initial != analysis::InitialValue::None || buffer.delegate || !buffer.tensor.placement ||
          initialized_ids.contains(buffer.id))
        continue;
      const analysis::Storage& storage = method.dataflow.storages[buffer.storage];
      const auto first_access = std::ranges::find_if(
          storage.accesses, [](const analysis::Access& candidate) { return candidate.kind != AccessKind::ShapeOnly; });
      // Skip a buffer whose initial contents are never used: it is overwritten first, or neither accessed nor returned.
      if (first_access == storage.accesses.end() ? !storage.is_output : first_access->kind == AccessKind::Write)
        continue;
      // A cross-attention cache that each call overwrites is read only by the update that replaces all of its rows.
      if (buffer.is_written() && recurrences[state_index] == analysis::Recurrence::None && analysis.decoder &&
          analysis.decoder->get_state_kind(&method - analysis.methods.data(), state_index) ==
              analysis::LayerStateKind::CrossAttentionCache)
        continue;
      if (recurrences[state_index] == analysis::Recurrence::Accumulated) {
        accumulated_buffers.add(method, buffer);
        continue;
      }
      if (recurrences[state_index] == analysis::Recurrence::ResetAtPositionZero) {
        reset_buffers.add(method, buffer);
        continue;
      }
      if (!is_index_source) is_index_source = find_index_sources(method);
      if ((*is_index_source)[buffer.storage]) {
        index_buffers.add(method, buffer);
      } else {
        other_buffers.emplace_back(&method, &buffer);
      }
    }
  }
  StateFindingBuilder read_buffers;
  for (const auto& [method, buffer] : other_buffers) {
    if (!accumulated_buffers.state_ids.contains(buffer->id) && !index_buffers.state_ids.contains(buffer->id))
      read_buffers.add(*method, *buffer);
  }
  const char* fix =
      "Zero the arenas before the first call, as Module does, or save the value with InitializedMutableBufferPass.";
  if (!accumulated_buffers.empty()) {
    findings.push_back(accumulated_buffers.make_finding(
        Severity::Warning, Certainty::Proved, "accumulated",
        fmt::format("{} {} no initial value, and each call accumulates onto what {} held. Any value that the "
                    "model registered is lost.",
                    accumulated_buffers.format_buffers(), accumulated_buffers.pluralize("has", "have"),
                    accumulated_buffers.pluralize("it", "they")),
        fix));
  }
  if (!index_buffers.empty()) {
    findings.push_back(index_buffers.make_finding(
        Severity::Warning, Certainty::Inferred, "index",
        fmt::format("{} {} no initial value, and {} used as an index. The first call indexes with "
                    "uninitialized memory.",
                    index_buffers.format_buffers(), index_buffers.pluralize("has", "have"),
                    index_buffers.pluralize("is", "are")),
        fix));
  }
  if (!reset_buffers.empty()) {
    findings.push_back(reset_buffers.make_finding(
        Severity::Note, Certainty::Inferred, "reset",
        fmt::format(
            "{} {} uninitialized. The method resets {} at position 0, but a multiplication by 0 does not clear a NaN.",
            reset_buffers.format_buffers(), reset_buffers.pluralize("is", "are"),
            reset_buffers.pluralize("it", "them")),
        fix));
  }
  if (!read_buffers.empty()) {
    findings.push_back(read_buffers.make_finding(
        Severity::Note, Certainty::Proved, "read",
        fmt::format("{} {} uninitialized. That is usual for a KV cache, but an attention mask does not suppress a NaN.",
                    read_buffers.format_buffers(), read_buffers.pluralize("is", "are")),
        fix));
  }
}

}  // namespace ptescope::check::rules
