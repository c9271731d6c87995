#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::analysis {

/// A size in bytes as a polynomial in the context length, which is the number of tokens that the KV cache holds.
struct ContextPolynomial {
  double fixed_bytes = 0;
  double bytes_per_token = 0;
  double bytes_per_token_squared = 0;

  double evaluate(double length) const {
    return fixed_bytes + (bytes_per_token + bytes_per_token_squared * length) * length;
  }
  bool is_constant() const { return bytes_per_token == 0 && bytes_per_token_squared == 0; }
};

/// An estimate of the memory budget that a decoder would have if it were exported with another context length.
struct ContextMemory {
  /// The length at which the estimate equals `Analysis::memory`. Nullopt if the runner chooses it with no bound.
  std::optional<std::int64_t> context_length;
  /// Whether the bound on the tokens of one call is the context length, or one less. It is then assumed to change with
  /// the context length.
  bool has_proportional_prompt_bound = false;
  /// Whether the context length equals a feature size of the model, such as its hidden size. Some axes of that size are
  /// then assumed not to grow, so the growth may be underestimated.
  bool is_length_ambiguous = false;
  /// The items that are not read-only take the maximum of these. The first is for `context_length`. There are more if
  /// another instruction sets the peak of a much longer or much shorter context.
  std::vector<ContextPolynomial> ram;
  ContextPolynomial read_only;  ///< The weights, which may include masks and position tables.

  double estimate_ram_bytes(double length) const;
};

/// Finds the tensors that grow with the context by their sizes. Returns nullopt if `analysis` has no KV cache, if its
/// length is unknown, or if it consists only of ring buffers, whose size does not depend on the context length.
std::optional<ContextMemory> estimate_context_memory(const Analysis& analysis);

}  // namespace ptescope::analysis
