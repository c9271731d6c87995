#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::analysis {

/// A weight of which a backend makes several equal packed copies (see `PackedWeight`), of which its weights cache would
/// keep one. Nodes that use one weight with different biases have different copies, even with the cache.
struct RepeatedPacking {
  std::string backend;
  const Tensor* weight = nullptr;
  int method_index = 0;  ///< The first method that packs the weight.
  /// The instruction index of the first call of that method's first delegate that packs it; nullopt if it has no call.
  std::optional<int> call_index;
  std::uint64_t copy_bytes = 0;    ///< The size of one packed copy.
  std::uint64_t copy_count = 0;    ///< Over all delegates of all methods. At least 2.
  std::uint64_t method_count = 0;  ///< The number of methods that have a copy.

  std::uint64_t get_redundant_bytes() const { return copy_bytes * (copy_count - 1); }
};

/// Returns the weights that are packed repeatedly, in descending order of redundant bytes. The weights cache identifies
/// constants by their named data, so this omits a weight that each payload stores by itself.
/// Requires only `analysis.methods`.
std::vector<RepeatedPacking> find_repeated_packings(const Analysis& analysis);

}  // namespace ptescope::analysis
