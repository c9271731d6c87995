#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/ops/symbols.h"
#include "core/program/program.h"

namespace ptescope::ops {

/// Provable facts about run-time shapes. For a dynamic tensor, a file stores only the upper bound of each size: equal
/// upper bounds do not imply equal shapes, and an upper bound of 1 does not imply a size of 1.
///
/// The range of each size assumes that no axis of an input, or of a result that has no shape rule, exceeds its declared
/// upper bound. Solving an equation between sizes cancels common factors, which is unsound if such a factor is 0. For a
/// method call with an empty tensor, the equations therefore assume that the tensor's nonzero sizes satisfy the shape
/// constraints that the model was exported with.
class SymbolicShapes {
 public:
  /// Holds no inferred shape: `analysis::infer_shapes` fills it in. Keeps a reference to `method`.
  SymbolicShapes(const Method& method, std::shared_ptr<SymbolTable> symbols);
  /// Copies the tensor shapes of `original`, but not its scalars or checks, for a `method` that has the same value IDs
  /// and computes the same tensors.
  SymbolicShapes(const Method& method, const SymbolicShapes& original);

  const Method& get_method() const { return method_; }
  const std::shared_ptr<SymbolTable>& get_symbol_table() const { return symbols_; }
  /// Returns the inferred shape. Without one, returns the declared sizes if they are static, or else a symbol per axis.
  SymbolicDims get_shape(ValueId tensor) const;
  bool has_inferred_shape(ValueId tensor) const { return tensors_.contains(tensor); }
  /// Returns the inferred value of a computed scalar, or null.
  const SymbolicDim* find_scalar(ValueId scalar) const;
  /// Returns the shape of `argument`, a tensor of this method that is passed to a delegate, in the axis order that the
  /// delegate's `graph` uses.
  SymbolicDims get_argument_shape(ValueId argument, const Method& graph) const;
  ValueRange get_range(const SymbolicDim& dim) const { return symbols_->get_range(dim); }
  /// Whether the tensor always has its declared shape.
  bool has_fixed_shape(ValueId tensor) const;
  bool may_be_empty(ValueId tensor) const;
  /// Whether the tensors `a` and `b` have equal declared sizes, and equal shapes in every call of the method.
  bool have_equal_shapes(ValueId a, ValueId b) const;
  /// Whether `a` and `b` have equal dtypes and declared byte sizes, and equal element counts in every method call.
  bool have_equal_element_count(ValueId a, ValueId b) const;

  /// Whether the instruction can fail on the shapes or scalars of its operands, once those before it have succeeded.
  bool may_reject_shapes(int instruction_index) const { return checks_[instruction_index] != Check::None; }
  /// Whether the instruction at `instruction_index` checks that two sizes are equal. Other inferred shapes may then
  /// depend on that equation.
  bool is_assertion(int instruction_index) const { return checks_[instruction_index] == Check::Equality; }

  /// Whether the value is a scalar that is an input or the result of an instruction.
  bool is_computed(ValueId value) const;
  /// Returns the value of an Int that is not computed at run time.
  std::optional<std::int64_t> get_literal(ValueId value) const;
  /// Like `get_literal`, for each item of a list or for a single Int.
  std::optional<std::vector<std::int64_t>> get_literals(ValueId value) const;
  /// Returns the literal argument `parameter` as a nonnegative axis of a tensor of rank `rank`.
  std::optional<int> get_axis(const KernelCall& call, std::string_view parameter, std::size_t rank) const;

  void set_shape(ValueId tensor, SymbolicDims shape) { tensors_[tensor] = std::move(shape); }
  void erase_shape(ValueId tensor) { tensors_.erase(tensor); }
  void set_scalar(ValueId scalar, SymbolicDim value) { scalars_[scalar] = std::move(value); }
  /// A dynamic tensor that no instruction has resized, such as the carry of a scan, has symbols named by its value ID.
  /// This makes them use `original_ids[id]` instead, so that they equal those of the method before renumbering.
  void set_original_ids(IdVector<ValueId, ValueId> original_ids) { original_ids_ = std::move(original_ids); }
  void clear_scalars() { scalars_.clear(); }

 private:
  friend class ShapeContext;
  /// What an instruction validates at run time: nothing, some other condition, or the equality of two sizes.
  enum class Check : std::uint8_t { None, Other, Equality };

  void count_definitions();

  const Method& method_;
  std::shared_ptr<SymbolTable> symbols_;
  IdVector<ValueId, int> definition_counts_;  ///< Per scalar: how many instructions write it, plus 1 if it is an input.
  std::vector<Check> checks_;                 ///< Per instruction.
  IdVector<ValueId, ValueId> original_ids_;   ///< See `set_original_ids`. Empty by default.
  std::unordered_map<ValueId, SymbolicDims> tensors_;  ///< The inferred shape of each tensor that has one.
  std::unordered_map<ValueId, SymbolicDim> scalars_;   ///< The inferred value of each computed scalar that has one.
};

}  // namespace ptescope::ops
