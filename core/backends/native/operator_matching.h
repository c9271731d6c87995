#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/ops/operator_def.h"

/// Matches a node of a native graph to the operator table. A node calls a functional, in-place or view operator with
/// named arguments, whereas the table mostly defines out variants with the same parameter names.
namespace ptescope::backends::native {

/// Converts "torch.ops.aten.add.Tensor" to "aten::add.Tensor", and "_operator.add" to "python::add".
std::string qualify_target(std::string_view target);

/// Returns the definitions that may have the semantics of the operator `qualified_name`, the closest name first.
std::vector<const ops::OperatorDef*> list_candidate_definitions(std::string_view qualified_name);

/// Returns one element per parameter of `def`: the index of its argument in `argument_names`, or nullopt if the node
/// does not pass it. An argument with an empty name is matched by its index. The whole result is nullopt if an input of
/// `def` has no argument, or if `def` has no parameter for an argument that affects the result.
/// If `def` has `Trait::UsesRunnerCache`, all arguments match by index, and the cache parameters have no argument.
std::optional<std::vector<std::optional<std::size_t>>> match_arguments(
    const ops::OperatorDef& def, std::span<const std::string_view> argument_names);

}  // namespace ptescope::backends::native
