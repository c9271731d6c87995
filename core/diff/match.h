#pragma once

#include <optional>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::diff {

/// For each instruction index and storage ID of one method, the index or ID of its counterpart in another method, or
/// nullopt if it has none.
struct CounterpartMap {
  std::vector<std::optional<int>> instructions;
  IdVector<analysis::StorageId, std::optional<analysis::StorageId>> storages;
};

/// The correspondence between two versions of a method, independent of value IDs, instruction order and offsets.
struct MethodMatch {
  int old_method_index = 0;
  int new_method_index = 0;
  CounterpartMap old_to_new;
  CounterpartMap new_to_old;
  /// For each state buffer of the old method, the index of its counterpart in the new method's state, if it has one.
  std::vector<std::optional<int>> state_old_to_new;
};

/// Matches two methods or two payloads. The method indices in the result are 0.
MethodMatch match_graphs(const analysis::MethodAnalysis& before, const analysis::MethodAnalysis& after);

/// Pairs methods by name, and then the remaining non-constant methods by signature where the signature is unique.
/// The result is sorted by `new_method_index`.
std::vector<MethodMatch> match_methods(const analysis::Analysis& before, const analysis::Analysis& after);

}  // namespace ptescope::diff
