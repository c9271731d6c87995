#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/ops/shapes.h"

namespace ptescope::ops {

/// A tensor argument of a kernel call, or a tensor in a list argument. Results are operands too.
struct Operand {
  ValueId value{};
  AccessKind access_kind = AccessKind::Read;
  std::string_view parameter_name;
  int argument_index = 0;  ///< Index into the call's arguments.
};

/// Returns the tensor operands of `call` in argument order. The operator must be in the operator table.
std::vector<Operand> get_tensor_operands(const Method& method, const KernelCall& call);

/// Marks an operand that is not sliced: every slice of the result needs the entire operand.
inline constexpr int kReplicatedAxis = -1;

/// Returns, for each of `operands` (results included), the axis that corresponds to `axis` of the first result, or
/// `kReplicatedAxis`. Returns nullopt if the slices of the result along `axis` cannot be computed independently.
std::optional<std::vector<int>> find_parallel_axes(const SymbolicShapes& shapes, const KernelCall& call,
                                                   const std::vector<Operand>& operands, int axis);

/// Converts a negative `axis` to `axis + rank`. Returns nullopt if it is out of range.
std::optional<int> wrap_axis(std::int64_t axis, std::size_t rank);

}  // namespace ptescope::ops
