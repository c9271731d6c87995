#pragma once

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/check/check.h"
#include "core/support/text.h"

/// Each rule is a function in its own file. It appends to `findings`; the caller sets `Finding::rule`.
namespace ptescope::check::rules {

using Findings = std::vector<Finding>;
using RuleFunction = void(const analysis::Analysis& analysis, const Target& target, Findings& findings);

RuleFunction check_overlap, check_out_of_arena, check_missing_data, check_outdated_format, check_invalid_program,
    check_invalid_instruction, check_invalid_payload, check_unavailable_kernel, check_uninitialized_state,
    check_unshared_state, check_frozen_state, check_cache_copy, check_state_never_reset, check_oversized_arena,
    check_dominant_tensor, check_undelegated_work, check_recomputed_weights, check_recomputed_cross_attention,
    check_graph_break, check_duplicate_weights, check_repacked_weights, check_non_finite_weights, check_llm_metadata,
    check_mixed_dim_order, check_device_requirement, check_not_examined, check_known_defect, check_budget;

inline constexpr std::uint64_t kKiB = 1024;

/// Collects state buffers into one finding, which is reported in the method of the first buffer.
struct StateFindingBuilder {
  /// Adds `buffer` of the method `analysis`. Does nothing if a buffer with the same `StateBuffer::id` was added.
  void add(const analysis::MethodAnalysis& analysis, const analysis::StateBuffer& buffer);
  bool empty() const { return buffer_count == 0; }
  /// Describes the added buffers, for example "the buffer k_cache" or "8 buffers of float32[4, 8]".
  std::string format_buffers() const;
  /// Returns whichever of `singular` and `plural` agrees with `format_buffers()`.
  std::string_view pluralize(std::string_view singular, std::string_view plural) const {
    return buffer_count == 1 ? singular : plural;
  }
  Finding make_finding(Severity severity, Certainty certainty, std::string subject, std::string message,
                       std::string fix) const;

  std::string method;                ///< The name of the method of the first buffer.
  std::vector<Location> locations;   ///< One for each buffer that was added in that method.
  std::set<int> state_ids;           ///< The `StateBuffer::id` of each buffer that was added.
  analysis::WeightedCounter names;   ///< Each buffer's name, or its dtype and shape if it has no name.
  analysis::WeightedCounter shapes;  ///< Each buffer's dtype and shape.
  std::uint64_t buffer_count = 0;
  std::uint64_t bytes = 0;  ///< The total size of the buffers.
};

/// Whether `program` is a training program, whose weights are updated by the application.
bool is_training_program(const Program& program);

/// Returns the analysis of each distinct payload that the method calls, with the instruction index of its first call.
/// Opaque payloads are omitted.
std::vector<std::pair<const analysis::MethodAnalysis*, int>> get_called_payloads(
    const analysis::MethodAnalysis& analysis);

}  // namespace ptescope::check::rules
