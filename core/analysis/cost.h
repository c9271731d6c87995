#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/analysis/dataflow.h"

namespace ptescope::analysis {

/// The arithmetic and memory traffic of one instruction, at the upper bounds of its shapes.
struct InstructionCost {
  double flop_count = 0;  ///< A multiply-add counts as two.
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  /// Whether `flop_count` is known. False for an opaque operator or delegate, and for an operator of a backend's graph
  /// whose FLOP count depends on an unknown tensor size.
  bool is_flop_count_known = true;

  void add(const InstructionCost& other) {
    flop_count += other.flop_count;
    bytes_read += other.bytes_read;
    bytes_written += other.bytes_written;
    is_flop_count_known &= other.is_flop_count_known;
  }
};

/// Returns an upper bound on the bytes that `call`, an operator of kind Update, overwrites in the tensor it updates.
std::uint64_t compute_updated_bytes(const Method& method, const KernelCall& call);

/// For a delegate call this counts only input and output bytes; `MethodAnalysis::costs` adds the payload's FLOPs.
InstructionCost compute_instruction_cost(const Method& method, const Dataflow& dataflow, int instruction_index);

}  // namespace ptescope::analysis
