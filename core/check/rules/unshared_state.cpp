#include "core/analysis/hosts.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

/// A state buffer, and the method that has it.
struct StateUse {
  const analysis::MethodAnalysis* method;
  const analysis::StateBuffer* buffer;
};

constexpr const char* kShareFix =
    "Run `ptescope replan --share-state`, or export with MemoryPlanningPass(share_mutable_buffers=True).";

/// Reports state buffers that the methods place inconsistently in the shared arena.
void report_conflicts(const analysis::Analysis& analysis, Findings& findings) {
  const std::vector<analysis::StateConflict> conflicts = analysis::find_state_conflicts(analysis);
  if (conflicts.empty()) return;
  const auto get_buffer = [&](analysis::BufferRef ref) -> const analysis::StateBuffer& {
    return analysis.methods[ref.method_index].state[ref.state_index];
  };
  const auto describe_placement = [&](analysis::BufferRef ref) {
    return fmt::format("'{}' has {} at offset {}", analysis.methods[ref.method_index].method->name,
                       get_buffer(ref).name, get_buffer(ref).tensor.placement->offset);
  };
  StateFindingBuilder conflicting_buffers;
  for (const analysis::StateConflict& conflict : conflicts)
    conflicting_buffers.add(analysis.methods[conflict.buffer.method_index], get_buffer(conflict.buffer));
  findings.push_back(conflicting_buffers.make_finding(
      Severity::Error, Certainty::Proved, "conflict",
      fmt::format("In the shared arena, {}, but {}. The methods corrupt each other's state.",
                  describe_placement(conflicts[0].buffer), describe_placement(conflicts[0].conflicting)),
      "Export all the methods in one call of to_executorch."));
}

/// Reports private buffers that another method also has, matched by name, or else by dtype and shape.
void report_private_copies(const std::vector<StateUse>& uses, Findings& findings) {
  const auto get_match_key = [](const analysis::StateBuffer& buffer) {
    return buffer.name.empty() ? describe_tensor(buffer.tensor) : buffer.name;
  };
  std::map<std::string, std::set<const analysis::MethodAnalysis*>> methods_by_key;
  for (const StateUse& use : uses) methods_by_key[get_match_key(*use.buffer)].insert(use.method);
  StateFindingBuilder copies;
  std::set<std::string> method_names;
  bool all_named = true;
  for (const auto& [method, buffer] : uses) {
    if (buffer->owner != analysis::StateOwner::Method || methods_by_key[get_match_key(*buffer)].size() < 2) continue;
    // List the name of every method with a copy, but only the buffers of the first such method.
    if (method_names.insert(method->method->name).second && method_names.size() > 1) continue;
    if (!copies.empty() && copies.method != method->method->name) continue;
    copies.add(*method, *buffer);
    all_named &= !buffer->name.empty();
  }
  if (copies.empty()) return;
  findings.push_back(copies.make_finding(
      Severity::Warning, all_named ? Certainty::Proved : Certainty::Inferred, "private copies",
      fmt::format("{} each have their own copy of {}{}. Writes by one method are not visible to the others.",
                  analysis::format_truncated_list({method_names.begin(), method_names.end()}, /*max_item_count=*/4),
                  copies.format_buffers(), all_named ? "" : ", matched by shape"),
      kShareFix));
}

/// Whether a delegate with a decoded graph owns the buffer. For a delegate without a graph, it is unknown whether the
/// backend shares the buffer between methods by name.
bool is_private_to_delegate(const StateUse& use) {
  return use.buffer->owner == analysis::StateOwner::Delegate && use.method->payloads[*use.buffer->delegate];
}

/// Groups the corresponding state buffers of all methods: KV cache buffers by their content, layer and shape, and the
/// other buffers by `StateBuffer::id`.
std::map<std::string, std::vector<StateUse>> group_corresponding_state(const analysis::Analysis& analysis) {
  std::map<const analysis::StateBuffer*, std::string> cache_keys;
  if (analysis.cache) {
    for (const analysis::CacheBuffer& buffer : analysis.cache->buffers) {
      cache_keys[&analysis.methods[buffer.method_index].state[buffer.state_index]] =
          fmt::format("{} {} {}", analysis::get_content_name(buffer.content), buffer.layer_index.value_or(-1),
                      fmt::join(buffer.shape, "x"));
    }
  }
  std::map<std::string, std::vector<StateUse>> groups;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    for (const analysis::StateBuffer& buffer : method.state)
      groups[cache_keys.contains(&buffer) ? cache_keys[&buffer] : std::to_string(buffer.id)].push_back(
          {&method, &buffer});
  }
  return groups;
}

/// Reports buffers that a delegate owns and that another method also has. The application cannot make the methods
/// share such buffers.
void report_delegate_copies(const analysis::Analysis& analysis, Findings& findings) {
  StateFindingBuilder copies;
  std::set<std::string> method_names;
  for (const auto& [key, uses] : group_corresponding_state(analysis)) {
    const auto delegate_use = std::ranges::find_if(uses, is_private_to_delegate);
    if (delegate_use == uses.end() || uses.front().method == uses.back().method) continue;
    copies.add(*delegate_use->method, *delegate_use->buffer);
    for (const StateUse& use : uses) method_names.insert(use.method->method->name);
  }
  if (copies.empty()) return;
  findings.push_back(copies.make_finding(
      Severity::Warning, Certainty::Inferred, "delegate copies",
      fmt::format("{} each have their own copy of {}, which a delegate owns. Writes by one method are not visible to "
                  "the others.",
                  analysis::format_truncated_list({method_names.begin(), method_names.end()}, /*max_item_count=*/4),
                  copies.format_buffers()),
      "Export one method with a dynamic token count, or keep the buffers out of the delegate and share them."));
}

}  // namespace

void check_unshared_state(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  // A constant method only returns metadata; every other method is an entry point.
  const auto is_entry_point = [](const analysis::MethodAnalysis& method) { return !method.method->is_constant(); };
  if (std::ranges::count_if(analysis.methods, is_entry_point) < 2 || is_training_program(*analysis.program)) return;
  std::vector<StateUse> uses;
  StateFindingBuilder shared_buffers, arena1_buffers, write_only_buffers;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    for (const analysis::StateBuffer& buffer : method.state) {
      if (buffer.delegate || buffer.owner == analysis::StateOwner::Caller || !buffer.tensor.placement) continue;
      uses.push_back({&method, &buffer});
      if (buffer.owner == analysis::StateOwner::Shared) shared_buffers.add(method, buffer);
      if (buffer.tensor.placement->arena == 1) arena1_buffers.add(method, buffer);
      if (buffer.owner == analysis::StateOwner::Method && buffer.is_written() && buffer.readers.empty() &&
          method.dataflow.storages[buffer.storage].accesses.front().kind == AccessKind::Write) {
        write_only_buffers.add(method, buffer);
      }
    }
  }
  const std::size_t previous_finding_count = findings.size();
  report_conflicts(analysis, findings);
  report_private_copies(uses, findings);
  report_delegate_copies(analysis, findings);
  if (!write_only_buffers.empty() && findings.size() == previous_finding_count) {
    findings.push_back(write_only_buffers.make_finding(
        Severity::Warning, Certainty::Inferred, "no reader",
        fmt::format("{} {} private and write-only. A method that should read it has a frozen constant instead.",
                    write_only_buffers.format_buffers(), write_only_buffers.pluralize("is", "are")),
        kShareFix));
  }
  if (!arena1_buffers.empty() && !shared_buffers.empty()) {
    findings.push_back(
        arena1_buffers.make_finding(Severity::Warning, Certainty::TargetDependent, "arena 1",
                                    fmt::format("{} {} in arena 1. The shared state requires the host to share arenas, "
                                                "and other methods then overwrite arena 1.",
                                                arena1_buffers.format_buffers(), arena1_buffers.pluralize("is", "are")),
                                    "Run `ptescope replan --share-state`, which moves it to arena 2."));
  }
  if (!shared_buffers.empty()) {
    findings.push_back(
        shared_buffers.make_finding(Severity::Note, Certainty::TargetDependent, "host option",
                                    fmt::format("{} {} shared through arena 2, which works only if the host gives "
                                                "all methods the same arena. By default Module does not.",
                                                shared_buffers.format_buffers(), shared_buffers.pluralize("is", "are")),
                                    "Construct Module with share_memory_arenas = true."));
  }
}

}  // namespace ptescope::check::rules
