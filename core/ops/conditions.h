#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ops/shape_context.h"

/// The conditions of `Requires`: expressions over the arguments of one call, with C's operators
/// `|| && ! == != < <= > >= + - * / %`, of which `/` rounds down. An operand is a number, a dtype's name, a function
/// call or a parameter.
///
/// A parameter stands for its scalar value. A condition on an Int list or a Double list must hold for each index, and a
/// list of one item repeats it. A constant tensor stands for the list of its least and greatest elements. A value that
/// is None, absent or not known before the method runs is unknown, and a condition whose result is unknown holds.
///
/// | Function | Result |
/// |---|---|
/// | `given(x)` | Whether the argument is not None |
/// | `rank(t)`, `numel(t)`, `size(t, axis)`, `dtype(t)`, `len(list)` | As in PyTorch |
/// | `item(list, index)` | The item of an Int list at a literal index |
/// | `sizes(t)` | The list of its sizes |
/// | `is_contiguous(t)`, `is_channels_last(t)` | Whether it declares that dim order |
/// | `is_on_cpu(t)` | Whether its device is the CPU |
/// | `is_axis(axis, t)`, `distinct_axes(list, t)` | Whether the axis exists; whether no axis is repeated |
/// | `same_dtype(t...)`, `same_shape(t...)` | Whether all tensors agree. None is skipped |
/// | `promote(x...)` | The dtype to which PyTorch promotes the tensors and scalars |
/// | `can_cast(from, to)` | Whether a result of dtype `from` may be stored as `to` |
/// | `is_floating(x...)`, `is_complex(x...)` | Whether `promote(x...)` is such a dtype |
/// | `dtype_min(t)`, `dtype_max(t)` | The finite limits of the tensor's dtype |
/// | `fits(value, t)` | Whether the kernels convert the scalar to the tensor's dtype without reporting an overflow |
/// | `is_finite(value)` | Whether it is neither NaN nor infinite |
///
/// A condition may start with `portable`, `optimized` or `assumes`; see `Enforcement`.
namespace ptescope::ops {

/// Which of an operator's kernels check a precondition.
enum class Enforcement {
  AllKernels,
  PortableKernel,   ///< The prefix `portable`.
  OptimizedKernel,  ///< The prefix `optimized`.
  None,             ///< The prefix `assumes`: a violation gives wrong values or accesses invalid memory.
};

struct Expression {
  /// The evaluator depends on the order: the logical operators come first, and the functions start at `Given`.
  enum class Kind {
    Constant,
    Parameter,
    // clang-format off
    Or, And, Not, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, Add, Subtract, Multiply, Divide, Remainder,
    Given, Rank, Numel, Size, Sizes, DTypeOf, Length, IsAxis, DistinctAxes, SameDType, SameShape, Promote, CanCast, IsFloating,
    IsComplex, DTypeMin, DTypeMax, Fits, IsFinite, IsContiguous, IsChannelsLast, IsOnCpu, Item,
    // clang-format on
  };
  Kind kind = Kind::Constant;
  double constant = 0;
  std::optional<std::size_t> parameter_index = std::nullopt;  ///< Nullopt if the operator lacks the parameter.
  std::vector<Expression> operands = {};
};

struct Condition {
  std::string text;  ///< Without the prefix, and without the function arguments that the operator lacks.
  Enforcement enforcement = Enforcement::AllKernels;
  Expression expression = {};
  std::vector<std::size_t> parameter_indices = {};  ///< The parameters that it mentions, each once.
  bool is_about_dtypes = false;                     ///< Whether it compares or promotes dtypes.
};

/// Throws an Error if `text` is not a condition.
Condition parse_condition(std::string_view text, const OperatorSpec& spec);
/// Returns the dtype that PyTorch calls `name`.
std::optional<DType> find_dtype(std::string_view name);

/// Whether `order` is the channels-last dim order of rank 4 or 5.
bool is_channels_last(const DimOrder& order);

/// Evaluates conditions for the current call of a `ShapeContext`, whose symbol table must be concrete.
class ConditionEvaluator {
 public:
  explicit ConditionEvaluator(const ShapeContext& context) : context_(context) {}

  /// Returns false only if `condition` is known to be false, for at least one index of its lists.
  bool holds(const Condition& condition);
  /// Returns the least and the greatest element of `tensor`, which are both NaN if any element is. Returns nullopt
  /// unless it is a nonempty constant whose data is loaded.
  std::optional<std::pair<double, double>> find_element_range(ValueId tensor);

  bool has_read_dynamic_value = false;  ///< Set when a size of a dynamic tensor or a computed scalar is read.
  bool has_read_elements = false;       ///< Set when the elements of a constant are read.

 private:
  using Result = std::optional<double>;  ///< Nullopt is unknown.

  Result evaluate(const Expression& expression);
  Result evaluate_logical(const Expression& expression);
  Result evaluate_function(const Expression& expression);
  Result evaluate_tensor_function(const Expression& expression, ValueId id, const Tensor& tensor);
  Result read_parameter(ValueId id);
  Result read_scalar(ValueId id);
  Result read_size(const SymbolicDim& size, const Tensor& tensor);
  /// Returns the index of the item that the current element index selects in a list of `length` items.
  std::optional<std::size_t> select_item(std::size_t length);
  /// Returns the argument of the parameter `expression`, or kNoValue.
  ValueId get_argument(const Expression& expression) const;
  /// Returns the arguments of the operands of `expression`, with lists expanded.
  std::vector<ValueId> get_operand_values(const Expression& expression) const;
  Result compare_tensors(const Expression& expression);
  Result are_axes_distinct(ValueId list, std::size_t rank);

  const ShapeContext& context_;
  std::size_t element_index_ = 0;
  std::size_t element_count_ = 1;  ///< The length of the longest list that the current condition has read.
  std::map<ValueId, std::pair<double, double>> element_ranges_;
};

}  // namespace ptescope::ops
