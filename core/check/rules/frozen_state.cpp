#include "core/analysis/cache_access_pattern.h"
#include "core/analysis/passes.h"
#include "core/analysis/recurrence.h"
#include "core/check/payload_violation.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

/// The fix for frozen state. A mutable buffer is frozen if the exporter turned it into a constant, as happens when a
/// partitioner tags the buffer for a delegate.
constexpr const char* kTaggingFix =
    "Export with ExecuTorch 1.5 or later, or leave the buffer untagged in the partitioner, so that the method owns "
    "it.";

/// Returns, for each storage of `method`, whether an output, a branch condition or a state buffer whose
/// `StateBuffer::id` is in `needed_state_ids` depends on it.
std::vector<bool> find_needed_storages(const analysis::MethodAnalysis& method, const std::set<int>& needed_state_ids) {
  const analysis::Dataflow& dataflow = method.dataflow;
  std::vector<bool> is_needed(dataflow.storages.size());
  std::vector<bool> is_instruction_visited(method.method->instructions.size());
  std::vector<analysis::StorageId> worklist;
  const auto enqueue_reads = [&](int instruction_index) {
    if (is_instruction_visited[instruction_index]) return;
    is_instruction_visited[instruction_index] = true;
    for (const analysis::Access& access : dataflow.get_accesses(instruction_index)) {
      if (access.is_read() && access.kind != AccessKind::ShapeOnly) worklist.push_back(access.storage);
    }
  };
  for (const analysis::StorageId id : dataflow.storages.get_ids()) {
    if (dataflow.storages[id].is_output) worklist.push_back(id);
  }
  for (const analysis::StateBuffer& buffer : method.state) {
    if (!buffer.delegate && needed_state_ids.contains(buffer.id)) worklist.push_back(buffer.storage);
  }
  for (int instruction_index = 0; instruction_index < std::ssize(is_instruction_visited); ++instruction_index) {
    if (std::holds_alternative<JumpFalseCall>(method.method->instructions[instruction_index].call))
      enqueue_reads(instruction_index);
  }
  while (!worklist.empty()) {
    const analysis::StorageId id = worklist.back();
    worklist.pop_back();
    if (is_needed[to_index(id)]) continue;
    is_needed[to_index(id)] = true;
    std::ranges::for_each(dataflow.storages[id].writers, enqueue_reads);
  }
  return is_needed;
}

/// Returns the `StateBuffer::id` of each state buffer that an output or a branch condition of any method depends on.
/// Buffers that a delegate owns are always included.
std::set<int> find_observable_state(const analysis::Analysis& analysis) {
  // Each iteration follows the dependencies between state buffers through at least one more method call.
  constexpr int kMaxIterations = 4;
  std::set<int> observable_ids;
  for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
    bool is_all_state_observable = true;
    for (const analysis::MethodAnalysis& method : analysis.methods) {
      if (method.state.empty()) continue;
      const std::vector<bool> is_needed = find_needed_storages(method, observable_ids);
      for (const analysis::StateBuffer& buffer : method.state) {
        if (buffer.delegate || is_needed[to_index(buffer.storage)]) observable_ids.insert(buffer.id);
        is_all_state_observable &= observable_ids.contains(buffer.id);
      }
    }
    if (is_all_state_observable) break;
  }
  return observable_ids;
}

/// Whether the analysis sees every access to `buffer`, so that a buffer without writers is really never written.
bool has_known_accesses(const analysis::MethodAnalysis& method, const analysis::StateBuffer& buffer) {
  if (buffer.owner == analysis::StateOwner::Caller || buffer.owner == analysis::StateOwner::Runner) return false;
  const analysis::MethodAnalysis* graph = buffer.delegate ? method.payloads[*buffer.delegate].get() : &method;
  if (!graph) return false;
  const GraphTraits& traits = graph->method->graph_traits;
  if (!traits.is_backend_graph) return buffer.tensor.placement.has_value();
  return graph->flops.is_complete && !traits.has_vendor_placements && !buffer.name.empty();
}

/// Reports the state buffers that are read but never written, and those that are updated but affect no output.
void report_unused_state(const analysis::Analysis& analysis, Findings& findings) {
  const std::set<int> observable_ids = find_observable_state(analysis);
  std::set<int> written_ids;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    for (const analysis::StateBuffer& buffer : method.state) {
      if (buffer.is_written()) written_ids.insert(buffer.id);
    }
  }
  StateFindingBuilder unwritten, unobserved;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    std::vector<analysis::Recurrence> recurrences;
    for (std::size_t state_index = 0; state_index < method.state.size(); ++state_index) {
      const analysis::StateBuffer& buffer = method.state[state_index];
      if (!has_known_accesses(method, buffer)) continue;
      if (!written_ids.contains(buffer.id) && !buffer.readers.empty()) unwritten.add(method, buffer);
      if (observable_ids.contains(buffer.id)) continue;
      if (recurrences.empty()) recurrences = analysis::find_recurrences(method);
      if (recurrences[state_index] != analysis::Recurrence::None) unobserved.add(method, buffer);
    }
  }
  if (!unwritten.empty()) {
    findings.push_back(unwritten.make_finding(
        Severity::Warning, analysis.has_opaque_delegate() ? Certainty::Inferred : Certainty::Proved, "never written",
        fmt::format("{} {} read, but no method ever writes {}.", unwritten.format_buffers(),
                    unwritten.pluralize("is", "are"), unwritten.pluralize("it", "them")),
        "Export the method that updates it too. If its new value is a plain copy of another buffer, the exporter "
        "dropped that "
        "copy: add a clone()."));
  }
  if (!unobserved.empty()) {
    const bool has_delegates = !analysis.manifest.backends.empty();
    findings.push_back(unobserved.make_finding(
        Severity::Warning, Certainty::Inferred, "never observed",
        fmt::format("{} {} updated in each call, but no output depends on {}.{}", unobserved.format_buffers(),
                    unobserved.pluralize("is", "are"), unobserved.pluralize("it", "them"),
                    has_delegates ? " A delegate probably reads a frozen copy." : ""),
        has_delegates ? kTaggingFix : "Export the method that reads it too, or remove the update from the model."));
  }
}

/// Reports the first constant of `graph` that an instruction writes. `graph` is `method` itself if `call_index` is
/// nullopt, and otherwise the payload that `method` calls at instruction `call_index`.
void report_first_written_constant(const analysis::MethodAnalysis& method, const analysis::MethodAnalysis& graph,
                                   std::optional<int> call_index, Findings& findings) {
  for (const analysis::StorageId id : graph.dataflow.storages.get_ids()) {
    const analysis::Storage& storage = graph.dataflow.storages[id];
    if (storage.kind != analysis::StorageKind::Constant || !storage.is_written()) continue;
    findings.push_back(
        {.certainty = Certainty::Proved,
         .method = method.method->name,
         .subject = call_index ? "payload constant" : "constant",
         .message = fmt::format(
             "#{} writes to the {}, which is stored in the file. The write faults, or is lost at the next load.",
             call_index.value_or(storage.writers[0]), analysis::describe_storage(graph, id)),
         .fix = kTaggingFix,
         .bytes = storage.bytes,
         .locations = {call_index ? Location{call_index} : Location{storage.writers[0], id}}});
    return;
  }
}

/// Reports a KV cache that the exporter turned into constants.
void report_frozen_cache(const analysis::MethodAnalysis& method, Findings& findings) {
  const std::vector<analysis::FrozenCacheBuffer> buffers = analysis::find_frozen_cache_buffers(method);
  if (buffers.empty()) return;
  Finding finding{
      .method = method.method->name,
      .subject = "constant cache",
      .fix =
          "Let the partitioner take over the mutable buffers, or leave them untagged, so that the method owns them."};
  analysis::WeightedCounter tensor_types;
  std::set<std::optional<DelegateId>> delegates;
  for (const analysis::FrozenCacheBuffer& buffer : buffers) {
    tensor_types.add(describe_tensor(*buffer.tensor));
    finding.bytes += buffer.tensor->get_size_bytes();
    delegates.insert(buffer.delegate);
  }
  for (const analysis::DelegateBoundary& boundary : method.delegate_boundaries) {
    if (delegates.contains(boundary.delegate)) finding.locations.push_back({boundary.instruction_index});
  }
  finding.message = fmt::format(
      "The KV cache ({}) is a constant{}. Each call writes its rows to a temporary copy, so it cannot attend to the "
      "tokens of earlier calls.",
      tensor_types.format_summary(),
      buffers[0].delegate ? " inside " + method.method->delegates[*buffers[0].delegate].backend : "");
  findings.push_back(std::move(finding));
}

/// Reports the first delegate call that expects fewer outputs than its payload has. It is an error only if the
/// runtime of the backend is modeled; see `find_payload_validator`.
void report_output_count_mismatch(const analysis::MethodAnalysis& method, Findings& findings) {
  for (const analysis::DelegateBoundary& boundary : method.delegate_boundaries) {
    const Delegate& delegate = method.method->delegates[boundary.delegate];
    const Method* graph = delegate.graph.get();
    if (!graph || graph->outputs.size() <= boundary.outputs.size()) continue;
    const bool is_modeled = find_payload_validator(delegate.backend) != nullptr;
    findings.push_back(
        {.severity = is_modeled ? Severity::Error : Severity::Warning,
         .certainty = is_modeled ? Certainty::Proved : Certainty::Inferred,
         .method = method.method->name,
         .subject = "lost output",
         .message = fmt::format("The payload at #{} has {}, but its call expects {}. A buffer that it "
                                "updates was probably frozen as a constant. {}",
                                boundary.instruction_index, format_count(graph->outputs.size(), "output"),
                                boundary.outputs.size(),
                                is_modeled ? "The backend reads past the call's arguments, and crashes."
                                           : "The call may fail or crash; this backend's runtime was not examined."),
         .fix = kTaggingFix,
         .locations = {{boundary.instruction_index}},
         .effect = RuntimeEffect::FailsToRun});
    return;
  }
}

}  // namespace

void check_frozen_state(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  if (!is_training_program(*analysis.program)) report_unused_state(analysis, findings);
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    report_first_written_constant(method, method, std::nullopt, findings);
    const std::size_t previous_finding_count = findings.size();
    for (const auto& [payload, call_index] : get_called_payloads(method)) {
      // Report at most one payload per method.
      if (findings.size() == previous_finding_count)
        report_first_written_constant(method, *payload, call_index, findings);
    }
    report_output_count_mismatch(method, findings);
    report_frozen_cache(method, findings);
  }
  // A KV cache is either state, or at least two inputs (keys and values) of rank 3 or more.
  const auto may_have_cache = [](const analysis::MethodAnalysis& method) {
    const auto is_cache_shaped = [&](ValueId input) {
      const Tensor* tensor = method.method->get_tensor(input);
      return tensor && tensor->sizes.size() >= 3;
    };
    return !method.state.empty() || std::ranges::count_if(method.method->inputs, is_cache_shaped) >= 2;
  };
  if (analysis::declares_kv_cache(*analysis.program) && !analysis.cache &&
      !std::ranges::contains(findings, "constant cache", &Finding::subject) &&
      std::ranges::none_of(analysis.methods, may_have_cache)) {
    findings.push_back({.subject = "no cache",
                        .message = "use_kv_cache is true, but there is no state and no cache among the inputs, so a "
                                   "call cannot attend to the tokens of earlier calls.",
                        .fix = kTaggingFix});
  }
}

}  // namespace ptescope::check::rules
