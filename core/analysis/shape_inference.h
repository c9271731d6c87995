#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "core/ops/shapes.h"

namespace ptescope::analysis {

struct ShapeOptions {
  /// The smallest size that a dynamic axis of an input is assumed to have.
  std::int64_t min_input_size = 0;
  /// Per input value: upper bounds on its sizes, which replace the bounds that the file declares.
  std::map<ValueId, Shape> input_bounds = {};
  /// For a rewritten method, the index of each instruction in the original method. Symbols are identified by these
  /// indices, so that corresponding symbols of the two methods have equal IDs.
  std::vector<int> original_indices = {};
  /// For a rewritten method, the ID of each value in the original. See `SymbolicShapes::set_original_ids`.
  IdVector<ValueId, ValueId> original_ids = {};
};

/// Applies each operator's shape rule, also inside delegates. The result keeps a reference to `method`; values may be
/// appended to `method` afterwards.
ops::SymbolicShapes infer_shapes(const Method& method, const ShapeOptions& options = {});

/// Evaluates the same rules for one call of `method`, in which each dynamic input has its shape in `input_shapes`, or
/// else its declared sizes. A size stays symbolic if it depends on data, on control flow or on an operator without a
/// rule. Throws an Error if an instruction rejects its shapes, even in a branch that the call might not take.
ops::SymbolicShapes infer_concrete_shapes(const Method& method, const std::map<ValueId, Shape>& input_shapes);

/// Like `infer_concrete_shapes` for the declared sizes of the inputs. An instruction that rejects its shapes causes no
/// Error: the sizes of its dynamic results stay symbolic.
ops::SymbolicShapes infer_max_shapes(const Method& method);

/// Infers the shapes inside the payload `graph` from those of the `arguments` of one call to it. The result shares the
/// symbol table of `caller`; `call_hash` makes the new symbols unique.
ops::SymbolicShapes infer_payload_shapes(const Method& graph, const ops::SymbolicShapes& caller,
                                         std::span<const ValueId> arguments, Hash64 call_hash);

}  // namespace ptescope::analysis
