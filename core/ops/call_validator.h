#pragma once

#include <optional>
#include <string>
#include <unordered_set>

#include "core/ops/conditions.h"
#include "core/ops/preconditions.h"

namespace ptescope::ops {

/// A precondition of a kernel that a call violates.
struct Violation {
  enum class Kind {
    ArgumentType,
    DTypeRelation,  ///< Each dtype is supported, but their combination is not.
    OperandValue,   ///< The sizes or literals of the arguments are invalid, or contradict each other.
    ResultShape,    ///< The result cannot be resized to the shape that the kernel computes.
    Rank,
  };
  Kind kind{};
  std::string description;  ///< A clause that names the arguments at fault.
  Enforcement enforcement = Enforcement::AllKernels;
  /// True if it was found for the maximum shapes of the method's inputs, and may not occur for other shapes.
  bool depends_on_input_shapes = false;
};

/// Checks kernel calls against the preconditions and the shape rules of their operators, except for what
/// `find_unsupported_dtype` and `find_dim_order_fault` check. Valid calls that differ only in their value IDs and in
/// the addresses of their tensors are checked once, unless an argument is dynamic or a check reads a constant's data.
class CallValidator final : public ShapeContext {
 public:
  /// `max_shapes` is the result of `analysis::infer_max_shapes`.
  explicit CallValidator(SymbolicShapes& max_shapes);

  /// Returns the first violation by the kernel call at `instruction_index`. Returns nullopt if there is none, or if the
  /// operator states no preconditions. Pass the instructions in order, since they can change `value_types`.
  std::optional<Violation> validate(int instruction_index);
  /// The number of arguments of the last validated call that are read, and are dynamic tensors or computed scalars.
  int count_dynamic_inputs() const;

  /// The type of each value before the current instruction. A scalar operator or a move replaces its destination.
  IdVector<ValueId, ValueTypeSet> value_types;
  ConditionEvaluator evaluator{*this};

 private:
  std::optional<Hash64> find_content_hash(ValueId /*tensor*/) override { return std::nullopt; }

  bool is_dynamic(ValueId value) const;
  /// Returns a hash of everything about the call that the checks read, except the elements of constants. Returns
  /// nullopt if the call has a dynamic argument.
  std::optional<Hash64> hash_signature() const;
  std::optional<Violation> find_violation(const Preconditions& preconditions);
  std::optional<Violation> check_declaration(std::size_t index, const ParameterConstraint& constraint) const;
  std::optional<Violation> check_condition(const Condition& condition);
  /// Applies the operator's `ValidationRule` and its shape rule.
  std::optional<Violation> check_rules();
  ValueTypeSet infer_scalar_result_type(const Preconditions& preconditions) const;

  std::unordered_set<Hash64> valid_signatures_;
};

/// "self is float32[2, 3]". A tensor's sizes are those in `shapes`, if they are concrete.
std::string describe_argument(const SymbolicShapes& shapes, std::string_view parameter, ValueId value);

/// An argument whose dtype the operator's kernels do not implement.
struct UnsupportedDType {
  std::string_view parameter;
  DType dtype{};
  std::vector<DType> supported_dtypes;
};
std::optional<UnsupportedDType> find_unsupported_dtype(const Method& method, const KernelCall& call);

/// For `index` and `index_put`: checks the list `indices` against `self`.
ValidationRule validate_index_list;
/// Like `validate_index_list`, for `index_put_`, whose kernel accepts only one index tensor and does not broadcast.
ValidationRule validate_single_index;
/// Checks that the list `dim_order`, or else the dim order of `self`, is the dim order of `out`.
ValidationRule validate_dim_order_argument;
/// For `cat`: checks that each of `tensors` has the rank of `out`, unless its shape is [0].
ValidationRule validate_concatenated_ranks;
/// For `arange`: checks the length of `out` if the limits are literals, of any type.
ValidationRule validate_range_length;
/// For `convolution_backward`: checks the dtypes and shapes of the gradients that `output_mask` selects.
ValidationRule validate_convolution_gradients;
/// For `et_copy_index`: checks that a row of `self` has the shape of `src`.
ValidationRule validate_stacked_rows;
/// For a comparison of scalars: checks that both are Bools or neither is.
ValidationRule validate_comparable_scalars;

}  // namespace ptescope::ops
