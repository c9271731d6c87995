#pragma once

// Array rearrangements, and variants of an operator case with smaller inputs.

#include <functional>

#include "tests/ops/operator_case.h"

namespace ptescope::ops {

/// Returns an array of `sizes` whose element at each index is the element of `source` at `get_source_index(index)`.
Array gather_elements(const Array& source, const Shape& sizes, const std::function<Shape(Shape)>& get_source_index);
/// Returns `length` entries along `axis`, from `start` in steps of `step`.
Array slice_array(const Array& source, int axis, std::int64_t start, std::int64_t length, std::int64_t step = 1);
/// Axis N of the result is axis `permutation[N]` of `source`.
Array permute_array(const Array& source, const std::vector<int>& permutation);
/// Returns an array of the same sizes whose bytes are those of the rank-4 `source` in channels-last order.
Array get_channels_last_bytes(const Array& source);

/// A case with dynamic tensors, in which each input axis that had the size `bound` has the size `size`.
struct DynamicVariant {
  TestGraph graph;
  std::string description;
  std::int64_t bound = 0;  ///< Both `bound` and `size` are 0 in the variant that reduces no axis.
  std::int64_t size = 0;

  bool is_at_bounds() const { return size == bound; }
  bool is_empty() const { return size == 0 && bound > 0; }
};

/// Returns the variant with the case's own sizes, then up to three for each input size above 1 that is not in
/// `fixed_sizes`. They reduce that size by one, to half, and to 0.
std::vector<DynamicVariant> make_dynamic_variants(const OperatorCase& test_case);

}  // namespace ptescope::ops
