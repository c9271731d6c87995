#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/ops/shapes.h"

/// Which element values make ExecuTorch's stock kernels fail.
namespace ptescope::ops {

/// The condition that every element of `indices` is a valid index into an axis of `axis_size`.
struct IndexCheck {
  ValueId indices = kNoValue;
  std::int64_t axis_size = 0;
  bool allows_negative = false;

  auto operator<=>(const IndexCheck&) const = default;
};

/// Returns the checks that determine whether `call` rejects its data, omitting those of constant index tensors. Returns
/// nullopt if the call has other failure conditions, or if its checks cannot be stated exactly.
std::optional<std::vector<IndexCheck>> get_index_checks(const SymbolicShapes& shapes, const KernelCall& call);

/// Whether the instruction can fail because of the elements of a non-constant tensor, such as an index that is out of
/// range. Always true for an unknown operator or an opaque delegate.
bool may_reject_data(const Method& method, const Instruction& instruction);

/// Whether a call that rejects its data does so before it writes any element of its result.
bool rejects_before_writing(const SymbolicShapes& shapes, const KernelCall& call);

}  // namespace ptescope::ops
