#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/ops/shapes.h"
#include "core/program/constant_data.h"

namespace ptescope::partition {

/// Per-method queries, beyond MethodAnalysis, that partitioning and payload generation share.
class PartitionContext {
 public:
  /// With `folds_dequantization`, the dequantization of a constant is folded too. `find_constant` then returns the
  /// integer constant, with a `Tensor::quantization`, for the float32 result.
  explicit PartitionContext(const analysis::MethodAnalysis& analysis, bool has_nonempty_inputs = false,
                            bool folds_dequantization = false);

  /// Returns the tensor and data of `value` if it is an embedded constant that no instruction writes, or the result of
  /// constant folding. Otherwise returns null. A constant-folded permutation shares the bytes of its operand and has a
  /// different dim order.
  const Tensor* find_constant(ValueId value) const;
  /// Returns true if the instruction can be constant-folded, in which case `find_constant` returns its result.
  bool is_foldable(int instruction_index) const { return is_foldable_[instruction_index]; }

  /// Returns the base tensor if `value` is a view that no instruction creates; otherwise `value`.
  ValueId get_view_base(ValueId value) const;
  /// Returns the index of the view, move or in-place instruction that makes `value` an alias, if any.
  std::optional<int> get_aliasing_instruction(ValueId value) const;
  /// Returns the index of the aliasing instruction of `value`, or else of the only writer of its storage. Returns
  /// nullopt if the storage is neither an activation nor a scalar, or does not have exactly one writer.
  std::optional<int> get_producer(ValueId value) const;
  /// Returns the values that the instruction writes, plus its result if it is a view or an in-place alias.
  std::vector<ValueId> get_results(int instruction_index) const;
  /// Returns the index of the instruction that uses `value`, if there is exactly one, another instruction writes
  /// `value`, and `value` is not a method output.
  std::optional<int> get_single_user(ValueId value) const;
  /// Returns true if `value` has no storage, or if its storage is not a method output and is accessed at most once.
  bool is_unused(ValueId value) const;
  /// Returns true if `value` can have zero elements even when every method input has at least one element.
  bool may_be_empty(ValueId value) const { return nonempty_shapes_.may_be_empty(value); }

  /// Returns the representative of the partitioner's alias set of `storage`: the storages that must keep their offsets
  /// relative to it, for example because one value spans them. These sets can be smaller than those of
  /// `Storage::alias_set`: the result of an in-place operator is not in the set of its operand, unless their
  /// `Storage::alias_set` contains state or an input that the method returns.
  analysis::StorageId get_alias_set(analysis::StorageId storage) const { return alias_sets_[storage]; }

  const analysis::MethodAnalysis& analysis;
  const Method& method;
  const analysis::Dataflow& dataflow;
  const ops::SymbolicShapes shapes;
  const bool has_nonempty_inputs;  ///< See `PartitionSettings::has_nonempty_inputs`.

 private:
  /// Returns the result of `call` if it is a fill, or a copy or dequantization of a constant, that can be computed
  /// ahead of time.
  std::optional<Tensor> fold_constant(const KernelCall& call, bool folds_dequantization) const;

  const ops::SymbolicShapes nonempty_shapes_;  ///< Inferred under the assumption that no input is empty.
  IdVector<analysis::StorageId, analysis::StorageId> alias_sets_;
  std::vector<bool> is_foldable_;
  IdVector<ValueId, int> aliasing_instructions_;  ///< Per value: the index of its aliasing instruction, or -1.
  std::unordered_map<ValueId, Tensor> folded_constants_;
};

Tensor make_float_constant(Shape sizes, std::vector<float> elements);

/// Returns true if the ExecuTorch kernel accepts `call` but indexes a non-contiguous operand as if it were contiguous.
/// Backends and constant folding follow the declared dim order, so they would compute different values.
bool ignores_dim_order(const Method& method, const KernelCall& call);
/// Returns `value` as a double if it is an Int, Bool or Double that no instruction computes.
std::optional<double> get_scalar_literal(const PartitionContext& context, ValueId value);

}  // namespace ptescope::partition
