#include "core/diff/state_changes.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/support/text.h"

namespace ptescope::diff {
namespace {

/// Whether a tensor's dtype is floating-point, and its element count. A state buffer is matched with the constant that
/// replaced it by this key, and not by size in bytes, since a backend may change the dtype's width or compress data.
using ElementKey = std::pair<bool, std::uint64_t>;

ElementKey get_element_key(const Tensor& tensor) {
  return {is_floating_point(tensor.dtype), get_element_count(tensor.sizes)};
}

/// Counts the constants of `method` and its payloads by their keys.
std::map<ElementKey, int> count_constants(const analysis::MethodAnalysis& method) {
  std::map<ElementKey, int> counts;
  std::set<const analysis::MethodAnalysis*> graphs{&method};
  for (const auto& payload : method.payloads) graphs.insert(payload ? payload.get() : &method);
  for (const analysis::MethodAnalysis* graph : graphs) {
    for (const analysis::Storage& storage : graph->dataflow.storages) {
      if (storage.kind == analysis::StorageKind::Constant)
        ++counts[get_element_key(*graph->method->get_tensor(storage.get_defining_value()))];
    }
  }
  return counts;
}

auto count_delegate_readers(const analysis::MethodAnalysis& method, const analysis::StateBuffer& buffer) {
  return std::ranges::count_if(buffer.readers, [&](int instruction_index) {
    return method.method->instructions[instruction_index].get_delegate_call();
  });
}

std::string_view describe_owner(analysis::StateOwner owner) {
  switch (owner) {
    case analysis::StateOwner::Method:
      return "private to the method";
    case analysis::StateOwner::Shared:
      return "shared by the methods";
    case analysis::StateOwner::Caller:
      return "caller-owned";
    case analysis::StateOwner::Delegate:
      return "delegate-owned";
    case analysis::StateOwner::Runner:
      return "runner-owned";
  }
  std::unreachable();
}

}  // namespace

std::vector<DiffChange> find_state_changes(const analysis::MethodAnalysis& before,
                                           const analysis::MethodAnalysis& after, const MethodMatch& match) {
  // The names of the affected buffers, by severity and message.
  std::map<std::pair<check::Severity, std::string>, std::vector<std::string>> groups;
  const auto add_change = [&](check::Severity severity, const analysis::StateBuffer& buffer,
                              const std::string& message) {
    groups[{severity, message}].push_back(buffer.name.empty() ? describe_tensor(buffer.tensor) : buffer.name);
  };
  std::map<ElementKey, int> old_constant_counts = count_constants(before), new_constant_counts = count_constants(after);
  const auto has_new_matching_constant = [&](const analysis::StateBuffer& buffer) {
    return new_constant_counts[get_element_key(buffer.tensor)] > old_constant_counts[get_element_key(buffer.tensor)];
  };

  std::vector<bool> is_matched(after.state.size());
  for (std::size_t state_index = 0; state_index < before.state.size(); ++state_index) {
    const analysis::StateBuffer& old_buffer = before.state[state_index];
    if (!match.state_old_to_new[state_index]) {
      if (old_buffer.readers.empty() && !old_buffer.is_written()) continue;
      add_change(check::Severity::Error, old_buffer,
                 has_new_matching_constant(old_buffer) ? "became a constant, so updates are lost"
                 : after.has_opaque_delegate() ? "no longer state; an opaque delegate now owns it, or has frozen it"
                                               : "no longer state");
      continue;
    }
    const analysis::StateBuffer& new_buffer = after.state[*match.state_old_to_new[state_index]];
    is_matched[*match.state_old_to_new[state_index]] = true;
    if (old_buffer.owner != new_buffer.owner) {
      add_change(
          check::Severity::Error, old_buffer,
          fmt::format("was {}, and is now {}", describe_owner(old_buffer.owner), describe_owner(new_buffer.owner)));
    } else if (old_buffer.is_written() && !new_buffer.is_written()) {
      add_change(check::Severity::Error, old_buffer, "no longer written");
    } else if (has_new_matching_constant(old_buffer) &&
               (new_buffer.readers.size() < old_buffer.readers.size() ||
                count_delegate_readers(after, new_buffer) < count_delegate_readers(before, old_buffer)) &&
               count_delegate_readers(after, new_buffer) == 0 && !after.delegate_boundaries.empty()) {
      add_change(check::Severity::Error, old_buffer, "still updated, but a delegate now reads a constant copy instead");
    }
    if (describe_tensor(old_buffer.tensor) != describe_tensor(new_buffer.tensor))
      add_change(check::Severity::Note, old_buffer, "now " + describe_tensor(new_buffer.tensor));
    if (old_buffer.initial != analysis::InitialValue::None && new_buffer.initial == analysis::InitialValue::None)
      add_change(check::Severity::Warning, old_buffer, "the initial value was removed");
  }
  for (std::size_t state_index = 0; state_index < after.state.size(); ++state_index) {
    const analysis::StateBuffer& new_buffer = after.state[state_index];
    if (!is_matched[state_index] && (!new_buffer.readers.empty() || new_buffer.is_written()))
      add_change(check::Severity::Note, new_buffer, fmt::format("new state, {}", describe_owner(new_buffer.owner)));
  }

  std::vector<DiffChange> changes;
  for (auto& [key, names] : groups) {
    const std::size_t count = names.size();
    names.erase(std::unique(names.begin(), names.end()), names.end());
    changes.push_back({DiffChange::Kind::State, key.first, after.method->name,
                       fmt::format("{} ({}): {}.", format_count(count, "buffer"),
                                   analysis::format_truncated_list(names), key.second)});
  }
  return changes;
}

}  // namespace ptescope::diff
