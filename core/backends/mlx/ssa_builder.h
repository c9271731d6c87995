#pragma once

#include <map>
#include <vector>

#include "core/backends/mlx/node.h"
#include "core/program/program.h"

namespace ptescope::backends::mlx {

/// Converts writes of slots, which the exporter reuses, to static single assignment form. Where control flow joins, a
/// slot is defined by a phi, which becomes a move at the end of each predecessor block only if the slot is read.
class SsaBuilder {
 public:
  /// A value or a phi, or neither if the slot is undefined.
  struct Definition {
    ValueId value = kNoValue;
    int phi_index = -1;  ///< An index in `phis_`, or -1 if this is not a phi.

    bool is_defined() const { return value != kNoValue || phi_index >= 0; }
  };

  explicit SsaBuilder(Method& method) : method_(method) {}

  /// Adds a value of the slot's type. A tensor has an unknown shape.
  ValueId add_value(Slot slot);
  Definition get_definition(Slot slot) const;
  void define_slot(Slot slot, Definition definition) { definitions_[slot] = definition; }
  /// Returns kNoValue if the slot is undefined. The first read of a phi adds its value and its moves.
  ValueId read_slot(Slot slot) { return resolve_definition(get_definition(slot), /*depth=*/0); }

  Definition add_phi(Slot slot);
  /// States that `phi` equals `source` if control comes from the block `block_index`.
  void add_phi_source(Definition phi, int block_index, Definition source);

  /// Returns the index of the current block, to which instructions are appended.
  int get_block_index() const { return std::ssize(blocks) - 1; }
  /// Returns the index of the new block.
  int start_block();
  void add_instruction(Instruction instruction) { blocks.back().push_back(std::move(instruction)); }
  /// Ends the current block, adds a block that only jumps unless `condition` holds, and starts a new block.
  /// Returns the index of the jump's block.
  int add_jump(ValueId condition);
  void set_jump_target(int jump_block_index, int target_block_index);

  /// Moves the blocks into the method.
  void emit_instructions() &&;

  /// In program order. Until `emit_instructions`, the target of a jump is a block index.
  std::vector<std::vector<Instruction>> blocks = std::vector<std::vector<Instruction>>(1);

 private:
  struct Phi {
    Slot slot;
    ValueId value = kNoValue;                              ///< Added at the first read.
    std::vector<std::pair<int, Definition>> sources = {};  ///< Each predecessor's block index and definition.
  };

  /// `depth` is the number of enclosing phis that are being resolved. Throws an Error if the recursion is too deep.
  ValueId resolve_definition(Definition definition, int depth);
  void add_move(int block_index, Definition source, ValueId target, int depth);

  Method& method_;
  std::map<Slot, Definition> definitions_;
  std::vector<Phi> phis_;
};

}  // namespace ptescope::backends::mlx
