#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <unordered_set>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/ops/axes.h"
#include "core/ops/window_rules.h"
#include "core/plan/verify/paths.h"
#include "core/plan/verify/symbolic_memory.h"

namespace ptescope::plan::verify {

/// Thrown when the rewritten method behaves differently from the reference, the method before the rewrite.
struct VerifierMismatch {
  std::string message;
};

/// Recorded while the reference executes along one path, and read while the rewritten method executes.
struct ReferenceTrace {
  /// An instruction that the rewritten method splits into tiles.
  struct UnsplitCall {
    std::vector<SymbolicBytes> contents;  ///< Per operand: the bytes that it read or wrote.
    std::vector<Hash64> argument_terms;   ///< Per argument.
  };

  /// One execution of the instructions of a `DelegatedRegion`.
  struct RegionCall {
    std::map<ValueId, Hash64> input_terms;
    std::map<ValueId, SymbolicBytes> results;
    std::map<ValueId, Hash64> scalar_results;
    /// `get_effects_hash()` before the region's first random operator and after its last; nullopt if it has none.
    std::optional<std::pair<Hash64, Hash64>> effects_hashes;
  };

  const analysis::MethodAnalysis& original;
  const ops::SymbolicShapes& shapes;  ///< Of the reference.
  const TransformWitness& witness;
  PathEnumerator& paths;
  std::deque<bool> jump_decisions = {};  ///< Whether each conditional forward jump was taken, in execution order.
  std::map<const DelegatedRegion*, std::deque<RegionCall>> region_calls = {};  ///< In execution order.
  SliceTracker slice_tracker = {};
  std::unordered_set<Hash64> computed_terms = {};  ///< The term of each call that the reference has computed.
  std::map<int, UnsplitCall> unsplit_calls = {};   ///< By instruction index in the reference.
  /// Operand overlaps in the reference: instruction index, both operand indices and the difference of their offsets.
  std::set<std::tuple<int, int, int, std::int64_t>> overlaps = {};
};

/// Whether `old_value` in the reference and `value` in the rewritten method, whose shapes are `shapes`, have the same
/// shape at every input size. Tensor lists are compared item by item. Returns true for non-tensors and for two static
/// tensors, whose sizes are not compared.
bool has_same_shapes(const ReferenceTrace& trace, ValueId old_value, const ops::SymbolicShapes& shapes, ValueId value);
/// Returns the value of a jump's condition, or nullopt if an instruction computes it or it is not a Boolean.
std::optional<bool> get_literal_condition(const ops::SymbolicShapes& shapes, const JumpFalseCall& jump);

/// Symbolically executes one call of the reference or of the rewritten method.
class SymbolicExecutor {
 public:
  /// Executes the reference if `shapes` is the object `trace.shapes`, and otherwise the rewritten method.
  SymbolicExecutor(const ops::SymbolicShapes& shapes, ReferenceTrace& trace);

  void run();

  /// Returns the term of `value`, which is a hash that identifies its current contents; 0 for kNoValue.
  Hash64 get_term(ValueId value) const;
  SymbolicBytes get_content(ValueId tensor) const { return memory_.read(get_byte_range(tensor)); }
  /// Returns a hash of the calls with hidden side effects and of the jump conditions, in execution order.
  Hash64 get_effects_hash() const { return effects_hash_; }

  ByteRange get_byte_range(ValueId tensor) const;

 private:
  void execute(const Instruction& instruction, const Instruction& source_instruction);
  void check_shapes(const Instruction& instruction, const Instruction& source_instruction) const;
  void assign_term(ValueId value, Hash64 term);
  void store_content(ValueId tensor, const SymbolicBytes& content);
  void bind_alias(ValueId from, ValueId to);
  void initialize_inputs_and_state();

  void execute_kernel(const KernelCall& call);
  void execute_view(const KernelCall& call);
  void execute_opaque_call(Hash64 callee_hash, const std::vector<ValueId>& args, const std::vector<ValueId>& old_args,
                           const std::vector<ScratchBuffer>& scratch);
  void execute_tile(const KernelCall& call, const std::vector<ops::Operand>& operands,
                    const std::vector<SymbolicBytes>& contents);
  void check_tile_arguments(const KernelCall& call, const KernelCall& old_call, bool is_first_operand_sliced) const;
  bool try_use_folded_constant(const KernelCall& call, const std::vector<SymbolicBytes>& contents);
  void write_results(Hash64 term, const std::vector<ops::Operand>& operands);
  void check_overlaps(const KernelCall* call, const std::vector<ops::Operand>& operands,
                      const std::vector<ScratchBuffer>& scratch);
  // window_tiles.cpp
  void execute_window_tile(const KernelCall& call, const std::vector<ops::Operand>& operands,
                           const std::vector<SymbolicBytes>& contents, const std::vector<ops::Operand>& old_operands,
                           const ops::Window& window);
  // regions.cpp
  void record_region_reads(const DelegatedRegion& region);
  void record_region_writes(const DelegatedRegion& region, Hash64 effects_before);
  void execute_delegated_region(const DelegateCall& call, const DelegatedRegion& region);

  bool execute_jump(const JumpFalseCall& jump);
  [[noreturn]] void throw_mismatch(std::string_view reason) const;

  const Method& method_;
  const ops::SymbolicShapes& shapes_;
  ReferenceTrace& trace_;
  bool is_reference_;
  bool allows_operand_overlap_;
  SymbolicMemory memory_;
  IdVector<ValueId, std::optional<ByteRange>> bindings_;  ///< Set for a tensor that `bind_alias` has made an alias.
  IdVector<ValueId, Hash64> scalar_terms_;  ///< The term assigned to each non-tensor value; 0 if there is none.
  IdVector<ValueId, bool> has_shape_;       ///< Whether the tensor's run-time shape has been set.
  Hash64 effects_hash_ = 0;
  int instruction_index_ = 0;
  InstructionOrigin origin_;        ///< Where the current instruction comes from in the reference.
  std::set<int> taken_back_edges_;  ///< The instruction indices of the backward jumps taken on their last visit.
};

}  // namespace ptescope::plan::verify
