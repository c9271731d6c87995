#pragma once

#include <string>
#include <vector>

#include "core/analysis/dataflow.h"

namespace ptescope::analysis {

/// A named range of instructions: "embedding", "attention", "MLP", "norm", "head".
struct OutlineSection {
  std::string name;
  Interval instructions;
};

/// Consecutive instances of one block, such as the layers of a decoder.
struct RepeatedBlock {
  std::string name;  ///< "layer", or a name for the block's contents: "convolution block".
  /// Adjacent instruction ranges. Their lengths differ where the exporter shared subexpressions between instances.
  std::vector<Interval> instances;
  std::vector<std::vector<OutlineSection>> instance_sections;  ///< Per instance: the sections that cover it, or empty.

  Interval get_instruction_range() const { return {instances.front().first, instances.back().last}; }
};

/// The ranges of `repeated_blocks` and `sections` together cover each instruction of a method exactly once. Both are
/// empty if no block repeats.
struct Outline {
  std::vector<RepeatedBlock> repeated_blocks;
  std::vector<OutlineSection> sections;
};

Outline find_outline(const Method& method, const Dataflow& dataflow);

}  // namespace ptescope::analysis
