#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "core/ops/axes.h"
#include "core/ops/operator_def.h"
#include "core/ops/shapes.h"
#include "core/support/error.h"

namespace ptescope::ops {

/// Thrown by a shape rule for arguments that it does not model. The results then get opaque sizes.
struct UnsupportedArguments {};

/// Thrown by `ShapeContext::set_result` for a concrete shape to which the runtime cannot resize the result.
class ResultShapeError : public Error {
 public:
  using Error::Error;
};

/// A `ResultShapeError` that no input shape avoids, since the rank of a tensor is fixed.
class ResultRankError : public ResultShapeError {
 public:
  using ResultShapeError::ResultShapeError;
};

/// The first component of the hash that identifies a symbol, so that symbols from different sources differ. The numbers
/// only seed that hash.
enum class SymbolSource { Input = 100, Result, Scalar, ScalarFunction, SliceLength = 200, CeilModePool, ScaledSize };

/// The argument of a `ShapeRule`: reads the arguments of the current call, and records its results and failure
/// conditions in a `SymbolicShapes`. `analysis::infer_shapes` derives from it to visit the instructions of a method.
/// "The kernel" is the ExecuTorch or backend implementation of the call's operator. A getter that needs a tensor, a
/// list or a literal throws `UnsupportedArguments` if the argument is something else.
///
/// `analysis::infer_concrete_shapes` evaluates the same rules for known input shapes. A condition that does not hold
/// for concrete sizes then throws an Error.
class ShapeContext {
 public:
  /// Returns the argument of `call` that is named `parameter`, or kNoValue if the operator has no such parameter.
  ValueId get_argument(std::string_view parameter) const { return method.find_argument(*call, parameter); }
  bool has_trait(Trait trait) const { return get_def(method, *call).has(trait); }
  /// Whether the operator has no such parameter, or its argument is None.
  bool is_absent(std::string_view parameter) const;
  SymbolicDims get_shape(ValueId tensor) const;
  SymbolicDims get_shape(std::string_view parameter) const { return get_shape(get_argument(parameter)); }
  SymbolicDims get_first_operand_shape() const { return get_shape(operands.at(0).value); }
  /// Whether the input shapes are known (see `SymbolTable::is_concrete`) and `dim` is a constant.
  bool is_concrete(const SymbolicDim& dim) const { return symbols.is_concrete() && dim.is_fixed(); }
  /// Throws `UnsupportedArguments` unless each size of the tensor is concrete.
  Shape get_concrete_shape(std::string_view parameter) const;
  /// Returns the symbolic value of a scalar: its literal, its inferred value, or else a new opaque symbol.
  SymbolicDim get_scalar(ValueId value);
  SymbolicDim get_scalar(std::string_view parameter) { return get_scalar(get_argument(parameter)); }
  /// Returns the range of a scalar. Unlike `get_scalar`, also accepts a literal Double or Bool.
  ValueRange get_scalar_range(ValueId value);
  /// Returns `get_scalar` of each item of the IntList argument `parameter`.
  SymbolicDims get_scalars(std::string_view parameter);
  /// Returns a list of literal Ints, each of magnitude below 2^31. If `length` is not 0, the list must have `length`
  /// items, or else a single item, which is repeated `length` times.
  Shape get_literals(std::string_view parameter, std::size_t length = 0) const;
  /// Returns a literal Bool argument, or false if it is absent.
  bool get_flag(std::string_view parameter) const;
  /// These return the literal argument `parameter` as nonnegative axes of a tensor of rank `rank`.
  int get_axis(std::string_view parameter, std::size_t rank) const;
  std::set<int> get_axes(std::string_view parameter, std::size_t rank) const;
  /// Returns the tensor `results[index]` as the file declares it.
  const Tensor& get_declared_result(std::size_t index = 0) const { return *method.get_tensor(results.at(index)); }
  /// Creates an opaque symbol, which no rule relates to other sizes, for `axis` of a result.
  SymbolicDim define_opaque_size(std::size_t result_index, std::size_t axis);
  /// Returns a hash that identifies the elements of `tensor`, if they are a known part of a method input. Tensors with
  /// equal hashes hold equal elements. Returns nullopt for any other tensor.
  virtual std::optional<Hash64> find_content_hash(ValueId tensor) = 0;

  /// Sets the shape of `results[index]`. For a result that is declared static, instead requires that `shape` equals the
  /// declared sizes. Throws an Error if `shape` is concrete and its element count does not fit the result.
  void set_result(SymbolicDims shape, std::size_t index = 0);
  /// Sets the result of an operator of kind Scalar, which is otherwise opaque.
  void set_scalar_result(SymbolicDim value) { scalar_result_ = std::move(value); }
  /// Records that the kernel fails unless `a == b`.
  void require_equal(const SymbolicDim& a, const SymbolicDim& b);
  /// Records that the kernel fails unless the argument `parameter` has the sizes `expected`. Does not compare ranks.
  void require_shape(std::string_view parameter, const SymbolicDims& expected);
  /// Records that the kernel fails unless `dim >= min`.
  void require_at_least(const SymbolicDim& dim, std::int64_t min);
  /// Throws an Error if both dims are concrete and `dim > limit`. Unlike `require_at_least`, it records nothing.
  void check_at_most(const SymbolicDim& dim, const SymbolicDim& limit, std::string_view description) const;
  /// Throws an Error if both dims are concrete and `source` is neither 1 nor `target`. Records nothing.
  void check_broadcastable(const SymbolicDim& source, const SymbolicDim& target) const;
  /// Records that the kernel may fail for a reason that is not modeled.
  void mark_may_reject();
  /// Returns the broadcast shape of `a` and `b`, and records that the kernel may fail unless they are compatible.
  SymbolicDims broadcast(SymbolicDims a, SymbolicDims b);
  /// Records that the kernel fails unless each size of `source` is 1 or equals the corresponding size of `target`. The
  /// shapes are aligned at their last axes.
  void require_broadcastable(const SymbolicDims& source, const SymbolicDims& target);

  const SymbolicShapes& shapes;
  const Method& method;
  SymbolTable& symbols;
  const KernelCall* call = nullptr;  ///< Null if the current instruction is not a kernel call.
  std::vector<Operand> operands;     ///< Not set for an operator of kind Scalar.
  std::vector<ValueId> results;      ///< The tensors whose shapes the current instruction determines.

 protected:
  explicit ShapeContext(SymbolicShapes& output);
  ~ShapeContext() = default;

  /// Resets the per-instruction state. `instruction_hash` makes the instruction's opaque symbols unique.
  void begin_instruction(int instruction_index, Hash64 instruction_hash);
  /// Sets `operands` and `results` for `call`, whose operator is not of kind Scalar.
  void collect_operands();
  /// Applies the shape rule of `call` to `operands` and `results`.
  void apply_tensor_rule();
  /// Applies the shape rule of `call`, an operator of kind Scalar.
  void apply_scalar_rule();
  /// Gives opaque sizes to the dynamic `results` that have not been set.
  void end_instruction();

  SymbolicShapes& output_;  ///< The same object as `shapes`, but mutable.
  /// Whether every instruction runs and validates its operands as ExecuTorch's CPU kernels do. If so, later
  /// instructions may assume each validated condition, and it is recorded in `symbols` as an equation or a range.
  bool records_constraints_ = false;
  /// Whether tensors are resized regardless of their declared sizes, as inside XNNPACK and Vulkan payloads.
  bool ignores_declared_sizes_ = false;
  /// Whether `set_result` compares a concrete shape with the declared one as the runtime does when it resizes a tensor.
  /// Otherwise only their element counts are compared.
  bool checks_declared_shapes_ = false;
  bool is_first_pass_ = true;  ///< Inference iterates to a fixed point; only the first pass records failure conditions.
  Hash64 instruction_hash_ = 0;
  /// How often `require_at_least` has narrowed a range. Inference repeats while this count or the equation count grows.
  std::size_t narrowed_range_count_ = 0;

 private:
  void apply_rule();
  /// Throws an Error if `shape` is concrete and `results[index]` cannot be resized to its element count.
  void check_result_fits(const SymbolicDims& shape, std::size_t index) const;
  /// Throws a ResultShapeError unless `results[index]` has the rank of `shape` and can hold its concrete sizes.
  void check_result_resizable(const SymbolicDims& shape, std::size_t index) const;
  /// Adds `check_hash` to `passed_checks_` and calls `mark_may_reject`, unless the hash was already in that set. If
  /// `records_constraints_` is false, only calls `mark_may_reject`.
  void mark_may_reject_if_new_check(Hash64 check_hash);
  SymbolicDim define_opaque_scalar();

  int instruction_index_ = 0;
  int opaque_scalar_count_ = 0;            ///< The number of opaque scalars that the current instruction has defined.
  std::vector<bool> is_result_shape_set_;  ///< Per result: whether `set_result` has set its shape.
  std::optional<SymbolicDim> scalar_result_;
  std::unordered_set<Hash64> passed_checks_;  ///< Hashes of the broadcast checks that have already been made.
};

}  // namespace ptescope::ops
