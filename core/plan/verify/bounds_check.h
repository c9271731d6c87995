#pragma once

#include <optional>
#include <string>

#include "core/program/program.h"

namespace ptescope::plan {

/// Describes the first planned tensor or scratch buffer that lies outside its arena; returns nullopt if there is none.
std::optional<std::string> find_out_of_arena_range(const Method& method);

/// `reduced` is `original` with some upper bounds reduced. Describes the first tensor whose new bound cannot be proved
/// to hold for all inputs within the new input bounds; returns nullopt if there is none.
std::optional<std::string> find_unproved_bound(const Method& original, const Method& reduced);

/// Describes a difference between the limits that ExecuTorch's text LLM runner derives from the metadata of `original`
/// and of `reduced`; returns nullopt if there is none. Without a KV cache, a shorter context length is not reported.
std::optional<std::string> find_runner_difference(const Program& original, const Program& reduced);

/// The limits that ExecuTorch's text LLM runner derives from a program's metadata.
struct RunnerLimits {
  std::int64_t context_length = 0;  ///< In tokens: `get_max_context_len`, or else `get_max_seq_len`.
  bool is_ring_only = false;        ///< Whether the runner treats the KV cache as a ring buffer.

  bool operator==(const RunnerLimits&) const = default;
};
/// Returns nullopt if `program` has no `get_max_seq_len` method, which the runner requires.
std::optional<RunnerLimits> get_runner_limits(const Program& program);
/// Returns true unless the metadata of `program` says that there is no KV cache. The runner has the same default.
bool uses_kv_cache(const Program& program);

}  // namespace ptescope::plan
