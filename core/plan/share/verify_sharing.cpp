#include "core/plan/share/verify_sharing.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <fmt/format.h>

namespace ptescope::plan {
namespace {

using Violation = std::optional<std::string>;

/// The ID of the arena that ExecuTorch's `Module` shares between methods.
constexpr std::uint32_t kHostSharedArena = 2;

const Tensor& get_copy_tensor(const analysis::Analysis& analysis, const StateCopy& copy) {
  return *analysis.methods[copy.method_index].method->get_tensor(copy.value);
}

/// Whether the tensors have the same data. If either has external data that was not supplied, compares their keys.
bool has_equal_data(const Tensor& first, const Tensor& second) {
  if (first.is_data_missing() || second.is_data_missing())
    return first.source == second.source && first.name == second.name;
  return first.has_data() == second.has_data() && first.data.as_string_view() == second.data.as_string_view();
}

bool has_equal_layout(const Tensor& first, const Tensor& second) {
  return first.dtype == second.dtype && first.get_size_bytes() == second.get_size_bytes() &&
         ((first.is_contiguous() && second.is_contiguous()) ||
          (first.sizes == second.sizes && first.dim_order == second.dim_order));
}

/// Whether `copy` may be in `match`: it is the first copy or a confirmed one, or it already shares its range of
/// `kHostSharedArena` with such a copy in `original`.
bool is_authorized(const analysis::Analysis& original, const StateMatch& match, const StateCopy& copy) {
  const std::optional<Placement>& placement = get_copy_tensor(original, copy).placement;
  const bool was_shared = placement && placement->arena == kHostSharedArena;
  return std::ranges::any_of(match, [&](const StateCopy& other) {
    return (other.is_confirmed || &other == match.data()) &&
           (&other == &copy || (was_shared && get_copy_tensor(original, other).placement == placement));
  });
}

/// Checks the addresses, layouts and initial values of the copies in `match`.
Violation check_match(const analysis::Analysis& original, const analysis::Analysis& shared, const StateMatch& match) {
  const Tensor& first_tensor = get_copy_tensor(shared, match[0]);
  const StateCopy* initialized_copy = nullptr;
  for (const StateCopy& copy : match) {
    const Tensor &before = get_copy_tensor(original, copy), &after = get_copy_tensor(shared, copy);
    if (!is_authorized(original, match, copy))
      return fmt::format("{} is matched with {} without proof or confirmation", copy.label, match[0].label);
    if (!after.placement || after.placement->arena != kHostSharedArena || after.placement != first_tensor.placement)
      return fmt::format("{} is not at the address of {} in arena 2", copy.label, match[0].label);
    if (!has_equal_layout(after, first_tensor))
      return fmt::format("{} and {} differ in dtype, size or dim order", copy.label, match[0].label);
    if (before.is_constant() ? after.has_data() : !has_equal_data(before, after))
      return fmt::format("the initial value of {} changed", copy.label);
    if (!initialized_copy && after.has_data()) initialized_copy = &copy;
  }
  for (const StateCopy& copy : match) {
    const Tensor& before = get_copy_tensor(original, copy);
    if (initialized_copy && before.has_data() && !has_equal_data(before, get_copy_tensor(shared, *initialized_copy)))
      return fmt::format("{} and {} have different initial values", initialized_copy->label, copy.label);
  }
  return std::nullopt;
}

/// Maps the offset of each nonempty shared range to its match.
using MatchRanges = std::map<std::uint64_t, const StateMatch*>;

/// Checks that the method's state lies in `ranges`, and that no other tensor of the method overlaps them.
Violation check_method(const analysis::Analysis& original, const analysis::Analysis& shared, int method_index,
                       const MatchRanges& ranges) {
  const analysis::MethodAnalysis& analysis = shared.methods[method_index];
  const analysis::Dataflow& original_dataflow = original.methods[method_index].dataflow;
  const auto is_alias_of_copy = [&](const StateCopy& copy, ValueId value) {
    if (copy.method_index != method_index) return false;
    const Tensor& before = *original.methods[method_index].method->get_tensor(value);
    if (copy.is_frozen) return before.is_constant() && has_equal_data(before, get_copy_tensor(original, copy));
    const auto storage = original_dataflow.get_storage(value), state = original_dataflow.get_storage(copy.value);
    return storage && state &&
           original_dataflow.storages[*storage].alias_set == original_dataflow.storages[*state].alias_set;
  };
  for (const analysis::Storage& storage : analysis.dataflow.storages) {
    if (!storage.placement || storage.bytes == 0 || storage.kind == analysis::StorageKind::Unused) continue;
    const std::uint64_t begin = storage.placement->offset, end = begin + storage.bytes;
    // Finds the last range that starts before `end`, and discards it if it does not reach `begin`.
    const auto next_range = ranges.lower_bound(end);
    const StateMatch* match = storage.placement->arena == kHostSharedArena && next_range != ranges.begin()
                                  ? std::prev(next_range)->second
                                  : nullptr;
    if (match && std::prev(next_range)->first + get_copy_tensor(shared, match->front()).get_size_bytes() <= begin)
      match = nullptr;
    const std::string name = fmt::format("%{} of {}", to_index(storage.get_defining_value()), analysis.method->name);
    if (!match) {
      if (storage.kind == analysis::StorageKind::State)
        return fmt::format("the state {} is outside every shared range", name);
      continue;
    }
    if (storage.values.empty() || std::ranges::none_of(*match, [&](const StateCopy& copy) {
          return is_alias_of_copy(copy, storage.get_defining_value());
        }))
      return fmt::format("{} overlaps {} and is not matched with it", name, match->front().label);
    if (analysis.method->arenas.size() < kHostSharedArena || end > analysis.method->arenas[kHostSharedArena - 1].bytes)
      return fmt::format("{} ends outside arena 2", name);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_sharing_violation(const analysis::Analysis& original, const analysis::Analysis& shared,
                                                  const std::vector<StateMatch>& matches) {
  MatchRanges ranges;
  const auto describe_overlap = [](const StateMatch& first, const StateMatch& second) {
    return fmt::format("{} overlaps {} and is not matched with it", second[0].label, first[0].label);
  };
  for (const StateMatch& match : matches) {
    if (Violation violation = check_match(original, shared, match)) return violation;
    const Tensor& tensor = get_copy_tensor(shared, match[0]);
    if (tensor.get_size_bytes() == 0) continue;
    if (const auto [entry, is_new] = ranges.emplace(tensor.placement->offset, &match); !is_new)
      return describe_overlap(*entry->second, match);
  }
  for (const auto& [lower, upper] : ranges | std::views::pairwise) {
    if (lower.first + get_copy_tensor(shared, lower.second->front()).get_size_bytes() > upper.first)
      return describe_overlap(*lower.second, *upper.second);
  }
  for (int method_index = 0; method_index < std::ssize(shared.methods); ++method_index) {
    if (Violation violation = check_method(original, shared, method_index, ranges)) return violation;
  }
  return std::nullopt;
}

}  // namespace ptescope::plan
