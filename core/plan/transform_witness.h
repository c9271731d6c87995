#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core/analysis/dataflow.h"
#include "core/program/program.h"

namespace ptescope::plan {

/// Elements [begin, end) along one axis.
struct AxisSlice {
  int axis = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// Relates an instruction of the transformed method to the original method.
struct InstructionOrigin {
  /// The index of the original instruction that this instruction implements or was inserted for.
  int instruction_index = 0;
  bool is_inserted = false;  ///< True for a view, slice, concatenation or index check that was added.
  /// If set, this instruction computes only this slice of the original instruction's result.
  std::optional<AxisSlice> slice = std::nullopt;
};

/// Original instructions that one new delegate call replaces. All indices and IDs refer to the original method.
struct DelegatedRegion {
  std::vector<int> instructions;  ///< Instruction indices.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<analysis::StorageId> state;  ///< State that the delegate now owns.
  std::set<ValueId> constants;             ///< The operands that the payload holds as constants.
  /// Maps each operand that is a view, and that no instruction defines, to its base: a result inside the region.
  std::map<ValueId, ValueId> view_bases;
};

/// How a transformed method relates to the original. The verifier checks it, so an incorrect witness is rejected.
struct TransformWitness {
  std::vector<InstructionOrigin> origins;  ///< Per new instruction.
  /// Tensors that persist between calls, as pairs of original and new value IDs.
  std::vector<std::pair<ValueId, ValueId>> state;
  /// The new constant data of original values: results of constant folding, and deduplicated constants.
  std::map<ValueId, Blob> constants;
  /// Keyed by the instruction index of the new delegate call. The verifier checks the dataflow around each call; the
  /// caller must check its payload.
  std::map<int, DelegatedRegion> regions;
};

}  // namespace ptescope::plan
