#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"

/// Some hosts (applications that run the program) pass the same arenas to all methods. State is then preserved only if
/// no other method reuses its bytes, and methods whose state has the same address share it. A new plan must preserve
/// both properties.
namespace ptescope::plan {

/// Per method: maps the ID of each state value in the original program to its ID in the result.
using StateRenumbering = std::vector<std::map<ValueId, ValueId>>;

/// Relocates state in `result` so that the state that a host with shared arenas preserves or shares in `original` is
/// also preserved or shared in `result`. Returns, per method, whether the size of an arena changed. `alignment` is the
/// byte alignment of the new offsets.
std::vector<bool> isolate_state(const analysis::Analysis& original, Program& result,
                                const StateRenumbering& renumbering, std::uint64_t alignment);

/// Describes state that a host with shared arenas preserves in `original` but not in `result`, or returns nullopt.
std::optional<std::string> find_clobbered_state(const analysis::Analysis& original, const analysis::Analysis& result,
                                                const StateRenumbering& renumbering);

}  // namespace ptescope::plan
