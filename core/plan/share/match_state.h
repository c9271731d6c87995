#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::plan {

/// Why a copy is considered the same buffer as the first copy of its match.
/// - None: it is the first copy of its match, or is unmatched.
/// - Override: the user matched the two copies.
/// - SharedRange: they have the same offset in the shared arena.
/// - Name: they have the same tensor name.
/// The remaining reasons require the same tensor type (dtype, sizes and contiguity):
/// - Weights: they are computed from the same weights.
/// - CacheRole: they have the same KV cache content, layer and shard.
/// - Position: each has the same index among its method's copies of that type.
/// - Type: they agree only on the tensor type.
enum class MatchReason { None, Override, SharedRange, Name, Weights, CacheRole, Position, Type };

/// One method's copy of a buffer.
struct StateCopy {
  int method_index = 0;
  ValueId value{};
  /// "forward:k_cache" if the tensor has a name; otherwise "forward:s0" for the method's first state buffer, and
  /// "getter:c0" for its first constant. Labels are more stable across exports than value IDs.
  std::string label;
  bool is_frozen = false;  ///< Whether it is a constant, as exported for a method that only reads the buffer.
  MatchReason match_reason = MatchReason::None;
  /// Whether the match needs confirmation. An automatic match is conclusive only if the file already assigns both
  /// copies the same range of the shared arena, since distinct buffers may have the same name, type and weights.
  bool is_proposed = false;
  bool is_confirmed = false;  ///< Whether the user confirmed the match.
};

/// The copies of one buffer. The first is state, not a constant.
using StateMatch = std::vector<StateCopy>;

/// Groups all the planned state of every method into matches. Each of `overrides` is "LABEL=LABEL", or "LABEL=none" to
/// leave a copy unmatched. Throws Error for an unknown label, and TransformRejected if two matched copies differ in
/// dtype or byte size, or belong to the same method.
std::vector<StateMatch> match_state(const analysis::Analysis& analysis, std::span<const std::string> overrides = {});

/// Returns every state buffer and constant that has a label.
std::vector<StateCopy> list_state_copies(const analysis::Analysis& analysis);

/// Returns the label "METHOD:unmatched". The override "METHOD:unmatched=none" declares that no unmatched constant or
/// delegate payload of `method` is state.
std::string get_unmatched_label(const Method& method);

/// Returns the labels on either side of each "LABEL=LABEL" or "LABEL=none" in `overrides`.
std::set<std::string> list_labels(std::span<const std::string> overrides);

/// Returns a phrase such as "same name", or an empty string for the first copy of a match.
std::string describe_match_reason(const StateCopy& copy);

int count_proposed_matches(const std::vector<StateMatch>& matches);

/// Returns `matches` with every proposal confirmed.
std::vector<StateMatch> accept_proposals(std::vector<StateMatch> matches);

/// Returns the overrides that reproduce `matches` with every proposal confirmed.
std::vector<std::string> make_confirmation_overrides(const std::vector<StateMatch>& matches);

}  // namespace ptescope::plan
